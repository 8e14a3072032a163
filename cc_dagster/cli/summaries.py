"""Reports in words. Each command registers its own kind of report with these functions."""

from collections.abc import Mapping, Sequence
from functools import singledispatch
from typing import Protocol

from cc_dagster.core.reports.download import Report
from cc_dagster.core.wording import human_duration, human_size, plural

_MOST_KEYS_SHOWN = 20
_MOST_COUNTS_SHOWN = 8
_MOST_UNMATCHED = 50


@singledispatch
def summarize(result: object) -> str:
    """What a run did, whether or not it completed."""
    return str(result)


@singledispatch
def preview(result: object) -> str:
    """What a dry run found."""
    return summarize(result)


@singledispatch
def planned(result: object) -> Mapping[str, int | None]:
    """A dry run's amounts by singular noun, to be added up over crawls. None is an unknown amount."""
    return {}


def in_brackets(counts: Mapping[str, int]) -> str:
    shown = [f"{name} {count:,}" for name, count in list(counts.items())[:_MOST_COUNTS_SHOWN]]
    return f" ({', '.join(shown)}{', ...' if len(counts) > len(shown) else ''})" if counts else ""


def add_up_previews(results: Sequence[object]) -> str:
    amounts = [planned(result) for result in results]
    parts = []
    for noun in dict.fromkeys(noun for amount in amounts for noun in amount):
        values = [amount.get(noun, 0) for amount in amounts]
        total = None if None in values else sum(filter(None, values))
        parts.append(_size(total) if noun == "byte" else plural(total or 0, noun))
    return f"In all, for {plural(len(results), 'crawl')}: {', '.join(parts)}."


def first_few(lines: Sequence[str]) -> list[str]:
    more = len(lines) - _MOST_KEYS_SHOWN
    return [*lines[:_MOST_KEYS_SHOWN], *[f"... and {more:,} more (--json has them all)"] * (more > 0)]


def _size(estimate: int | None) -> str:
    return "size unknown" if estimate is None else f"about {human_size(estimate)}"


@summarize.register
def _summarize_download(result: Report) -> str:
    adopted = f"{result.files_adopted:,} found and checked, " if result.files_adopted else ""
    lines = [
        f"{result.files_selected:,} of {plural(result.files_listed, 'file')} selected: "
        f"{result.files_downloaded:,} downloaded, {result.files_skipped:,} already there, "
        f"{adopted}{result.files_failed:,} failed.",
        f"{human_size(result.bytes_downloaded)} in {human_duration(result.seconds)}; "
        f"requests: {result.requests:,}, retries: {result.retries:,}{in_brackets(result.retries_by_reason)}.",
    ]
    if result.missing:
        lines.append(
            f"Left out, because the origin lacks or damages them: {plural(result.files_missing, 'file')}."
        )
        lines += first_few([f"  {key}: {reason}" for key, reason in result.missing.items()])
    return "\n".join(lines)


@preview.register
def _preview_download(result: Report) -> str:
    keys = result.would_fetch or ()
    unrecorded = f"{plural(result.files_adopted, 'file')} {'is' if result.files_adopted == 1 else 'are'}"
    return "\n".join(
        [
            *first_few(keys),
            f"Would fetch or check {plural(len(keys), 'file')}, {_size(result.estimated_bytes)}. "
            f"{result.files_selected:,} of {result.files_listed:,} are selected, and "
            f"{result.files_skipped:,} of those are already there.",
            *[f"{unrecorded} there without a record, and would be checked."] * bool(result.files_adopted),
        ]
    )


@planned.register
def _planned_download(result: Report) -> Mapping[str, int | None]:
    return {"file": len(result.would_fetch or ()), "byte": result.estimated_bytes}


class _HasExclusions(Protocol):
    @property
    def exclusion_lines(self) -> int: ...
    @property
    def exclusion_lines_matched(self) -> int: ...
    @property
    def exclusions_unmatched(self) -> Sequence[str]: ...


def exclusion_lines(result: _HasExclusions) -> list[str]:
    """A line that matched nothing may be mistyped, so each is named."""
    if not result.exclusion_lines:
        return []
    lines = [
        f"Exclusions: {result.exclusion_lines_matched:,} of {plural(result.exclusion_lines, 'line')} matched."
    ]
    unmatched = result.exclusions_unmatched
    if unmatched:
        lines.append("Among the pages that were read, these URLs and record ids matched nothing:")
        lines += [f"  {text}" for text in unmatched[:_MOST_UNMATCHED]]
    if len(unmatched) > _MOST_UNMATCHED:
        lines.append(f"  and {len(unmatched) - _MOST_UNMATCHED:,} more, which --json lists")
    return lines
