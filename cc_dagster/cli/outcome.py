"""Turning a command's end into words and an exit status."""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import click

from cc_dagster.cli.display import Display
from cc_dagster.core.errors import BlockedError, CommonCrawlError, IncompleteError, InputError
from cc_dagster.core.reports.download import Report
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.wording import human_duration, human_size, plural

_MOST_KEYS_SHOWN = 20


def print_json(values: Mapping[str, Any]) -> None:
    click.echo(json.dumps(values))


def interrupt_on_signals(*names: str) -> None:
    """Also undoes a shell's habit of making background commands ignore Ctrl-C."""
    for name in ("SIGINT", "SIGTERM", *names):
        with contextlib.suppress(AttributeError, ValueError):  # not on this system, or not the main thread
            signal.signal(getattr(signal, name), signal.default_int_handler)


@contextlib.contextmanager
def reporting(options: Mapping[str, Any]) -> Iterator[Display]:
    """Gives the event hook. An error leaves as one message and its exit status, never a traceback."""
    display, as_json = Display(frequent=options.get("progress", False)), options.get("as_json")
    interrupt_on_signals()
    try:
        with contextlib.closing(display):
            yield display
    except CommonCrawlError as error:
        report = error.report if isinstance(error, IncompleteError) else None
        if as_json:
            print_json({**(report.as_dict() if report else {}), "error": str(error)})
        elif report:
            click.echo(summarize(report))
        click.echo(f"Error: {error}", err=True)
        sys.exit(3 if isinstance(error, BlockedError) else 2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if as_json:
            so_far = display.last_progress.report.as_dict() if display.last_progress else {}
            print_json({**so_far, "error": "interrupted"})
        click.echo("Interrupted. Run the same command again to continue.", err=True)
        os._exit(130)  # all is saved; do not wait for a thread that is stuck on the network


def show(result: Report | Extraction, options: Mapping[str, Any]) -> None:
    if options["as_json"]:
        print_json(result.as_dict())
    elif options["dry_run"]:
        click.echo(_preview(result))
    else:
        click.echo(summarize(result))


def _counts(counts: Mapping[str, int]) -> str:
    shown = [f"{name} {count:,}" for name, count in list(counts.items())[:8]]
    return f" ({', '.join(shown)}{', ...' if len(counts) > 8 else ''})" if counts else ""


def summarize(result: Report | Extraction) -> str:
    if isinstance(result, Report):
        lines = [
            f"{result.files_selected:,} of {plural(result.files_listed, 'file')} selected: "
            f"{result.files_downloaded:,} downloaded, {result.files_skipped:,} already there, "
            f"{result.files_adopted:,} adopted, {result.files_failed:,} failed.",
            f"{human_size(result.bytes_downloaded)} in {human_duration(result.seconds)}; "
            f"requests: {result.requests:,}, retries: {result.retries:,}{_counts(result.retries_by_reason)}.",
        ]
    else:
        lines = [
            *([summarize(result.download)] if result.download else []),
            f"{plural(result.sources_selected, 'source')}: {result.sources_extracted:,} extracted, "
            f"{result.sources_skipped:,} already done, {result.sources_failed:,} failed.",
            f"{plural(result.documents_kept, 'document')} kept{_counts(result.languages)}, "
            f"{result.documents_dropped:,} dropped{_counts(result.dropped_by_reason)}.",
            f"{human_size(result.bytes_stored)} in {result.location}",
        ]
    noun = "Data version" if isinstance(result, Report) else "Data version of the documents"
    return "\n".join([*lines, f"{noun}: {result.data_version}"] if result.data_version else lines)


def _preview(result: Report | Extraction) -> str:
    if isinstance(result, Extraction):
        if result.download:
            return f"{_preview(result.download)}\nWould then extract into {result.location}"
        lacking = result.sources_selected - result.sources_skipped
        return (
            f"Would extract {lacking:,} of {plural(result.sources_selected, 'source')} into {result.location}"
        )
    keys = result.would_fetch or ()
    size = "size unknown" if result.estimated_bytes is None else f"about {human_size(result.estimated_bytes)}"
    more = [f"... and {len(keys) - _MOST_KEYS_SHOWN:,} more (--json has them all)"]
    return "\n".join(
        [
            *keys[:_MOST_KEYS_SHOWN],
            *(more if len(keys) > _MOST_KEYS_SHOWN else []),
            f"Would fetch or check {plural(len(keys), 'file')}, {size}. {result.files_selected:,} of "
            f"{result.files_listed:,} are selected, and {result.files_skipped:,} of those are already there.",
        ]
    )
