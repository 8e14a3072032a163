"""Adding up reports, by the names of their fields: those of several crawls, and those of shards."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar

from cc_dagster.core.reports.download import Report
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.reports.scan import ScanReport

T = TypeVar("T")

# What a step did itself. The other fields tell what the destination holds, which the last step knows.
_EFFORT = frozenset(
    """files_downloaded files_adopted bytes_downloaded bytes_resumed requests index_requests retries
    retries_by_reason max_attempts backoff_seconds sources_extracted sources_scanned
    documents_hashed documents_new new_by_domain""".split()
)
_LARGEST = ("max_attempts", "hosts", "domains_selected")
_JOINED = {"recipe": ",", "extractor": ", ", "filters": "; "}
_MOST_TOP_HOSTS = 20


def add_up_crawls(reports: Sequence[T]) -> T:
    """One report for jobs that ran one after another. The last has the versions."""
    last: Any = reports[-1]
    if len(reports) == 1:
        return reports[-1]
    totals: dict[str, Any] = {}
    for name in (field.name for field in fields(last)):
        values = [getattr(report, name) for report in reports]
        known = [value for value in values if value is not None]
        if name == "estimated_bytes" and None in values:
            totals[name] = None
        elif known:
            totals[name] = _total(name, known)
    total: T = _with_derived(replace(last, **totals))
    return total


def add_up_shards(last_step: T, earlier_steps: Sequence[Mapping[str, Any]]) -> T:
    """One report for a sharded run. The earlier steps' reports are as `as_dict` gives them."""
    last: Any = last_step
    own = {field.name for field in fields(last)}
    totals = {
        name: _total(name, [getattr(last, name), *(step[name] for step in earlier_steps)])
        for name in own & _EFFORT
    }
    longest = max((step["seconds"] for step in earlier_steps), default=0)
    whole = replace(last, **totals, seconds=round(last.seconds + longest, 3))
    if isinstance(whole, Report):
        not_skipped = whole.files_downloaded + whole.files_adopted + whole.files_missing
        whole = replace(
            whole,
            files_skipped=max(0, whole.files_selected - not_skipped),
            blocked_seconds=max(
                [whole.blocked_seconds, *(step["blocked_seconds"] for step in earlier_steps)]
            ),
        )
    if isinstance(whole, Extraction | ScanReport):
        read = "sources_extracted" if isinstance(whole, Extraction) else "sources_scanned"
        done = getattr(last, read) + last.sources_skipped
        counts: dict[str, Any] = {read: min(done, getattr(whole, read))}
        downloads = [step["download"] for step in earlier_steps if step["download"]]
        whole = replace(
            whole,
            **counts,
            sources_skipped=done - counts[read],
            download=whole.download and add_up_shards(whole.download, downloads),
        )
    total: T = _with_derived(whole)
    return total


def _total(name: str, values: Sequence[Any]) -> Any:
    if name in _LARGEST:
        return max(values)
    if name in _JOINED:
        return _JOINED[name].join(dict.fromkeys(values))
    if name == "domains_without_new":
        return values[-1]
    if name == "location":
        return values[0].rpartition("crawl=")[0][:-1]
    if name == "download":  # each crawl's files have a snapshot of their own
        return replace(add_up_crawls(values), data_version=None)
    if name in ("failures", "missing", "columns"):
        return {key: reason for reasons in values for key, reason in reasons.items()}
    if isinstance(values[0], Mapping):
        counts = sum(map(Counter, values), Counter[str]())
        return dict(counts.most_common(_MOST_TOP_HOSTS if name == "top_hosts" else None))
    if isinstance(values[0], tuple):
        return sum(values, ())
    return round(sum(values), 3) if isinstance(values[0], int | float) else values[-1]


def _with_derived(report: Any) -> Any:
    """Correct the fields that follow from the sums."""
    if isinstance(report, Extraction):
        silent = tuple(name for name in report.domains_without_new if name not in report.new_by_domain)
        return replace(report, domains_without_new=silent)
    if not isinstance(report, Report):
        return report
    return replace(
        report, throughput_mb_s=round(report.bytes_downloaded / 1e6 / max(report.seconds, 1e-3), 3)
    )
