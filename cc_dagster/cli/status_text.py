"""The tables and sentences that `status` prints."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from cc_dagster.core.wording import human_duration, human_size, plural, printable

if TYPE_CHECKING:
    from cc_dagster.inventory.status import HoldingStatus, ManifestStatus, RunStatus, SnapshotStatus, Status

_DIGITS_TO_TYPE = 12  # every command takes the start of a version


def describe_status(status: "Status") -> str:
    sections = [
        f"{status.destination} ({status.layout} layout)",
        _manifests(status.manifests),
        _holdings("CRAWL SUBSET RECIPE SOURCES DOCUMENTS SIZE FILTERS", status.documents),
        _holdings("CRAWL QUERY FILES PAGES SIZE SELECTS", status.pages),
        _holdings("CRAWL SUBSET TABLE SOURCES ROWS SIZE HOLDS", status.tables),
        _holdings("CORPUS VERSION FILES DOCUMENTS SIZE STEPS", status.corpora),
        _snapshots(status.snapshots),
        _table(
            "CONSUMER BACKLOG READS",
            [(one.name, plural(one.unread_documents, "document"), one.reads) for one in status.consumers],
        ),
        *map(_run, status.runs),
        "\n".join(f"Problem: {printable(problem, 1000)}" for problem in status.problems),
    ]
    return "\n\n".join(filter(None, sections))


def _table(header: str, rows: Sequence[Sequence[object]]) -> str:
    lines = [header.split(), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines) if rows else ""


def _manifests(manifests: Sequence["ManifestStatus"]) -> str:
    rare = [name for name in ("missing", "unavailable") if any(getattr(one, name) for one in manifests)]
    counts = ["complete", "failed", "pending", "discarded", *rare]
    return _table(
        f"CRAWL SUBSET {' '.join(counts).upper()} SIZE",
        [
            (one.crawl, one.subset, *(getattr(one, name) for name in counts), human_size(one.bytes))
            for one in manifests
        ],
    )


def _holdings(header: str, holdings: Sequence["HoldingStatus"]) -> str:
    def row(one: "HoldingStatus") -> list[object]:
        cells = {"CRAWL": one.crawl, "SUBSET": one.subset, "VERSION": (one.version or "")[:_DIGITS_TO_TYPE]}
        names = [cells.get(column, one.name) or "-" for column in header.split()[:-4]]
        return [*names, f"{one.files:,}", f"{one.rows:,}", human_size(one.bytes), one.description]

    return _table(header, [row(one) for one in holdings])


def _snapshots(snapshots: Sequence["SnapshotStatus"]) -> str:
    return _table(
        "SNAPSHOT CREATED CRAWL HOLDS FILES SIZE",
        [
            (
                one.data_version[:_DIGITS_TO_TYPE],
                one.created_at[:16],
                one.crawl or "(a list)",
                _content(one),
                f"{one.files:,} of {one.files_listed:,}",
                human_size(one.bytes) + (f" ({one.files_lacking:,} not here)" if one.files_lacking else ""),
            )
            for one in snapshots
        ],
    )


def _content(snapshot: "SnapshotStatus") -> str:
    if snapshot.table:
        return f"table {snapshot.table}"
    return f"documents {snapshot.recipe}" if snapshot.recipe else snapshot.subset or "files"


def _run(run: "RunStatus") -> str:
    facts = {
        "process": f"{run.pid} on {run.host}, started {_ago(run.started_at)}",
        "progress": f"{run.progress or 'starting'}, last made {_ago(run.last_progress_at)}",
        "last seen": _ago(run.heartbeat_at) if run.state in ("dead", "failed") else None,
        "waiting": run.waiting
        and run.waiting + (f", until {run.waiting_until}" if run.waiting_until else ""),
        "last error": run.last_error,
    }
    lines = [f"  {name + ':':12}{printable(fact, 1000)}" for name, fact in facts.items() if fact]
    return "\n".join([f"{run.state.upper()}: {printable(run.description)}", *lines])


def _ago(moment: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()
    return f"{human_duration(max(0, seconds))} ago"
