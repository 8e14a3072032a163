"""The table `runs/*.parquet`: a file for each run, with a row for each of its crawls."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from cc_dagster.core.errors import InputError
from cc_dagster.jobs.takedowns import Takedowns, read_takedowns
from cc_dagster.store.base import Store
from cc_dagster.store.formats import Format
from cc_dagster.store.layout import Layout, records_folder

_FORMAT = Format(version=1)

_TRAFFIC = {
    **dict.fromkeys(("bytes_downloaded", "bytes_resumed", "requests", "retries", "max_attempts"), pa.int64()),
    "retries_by_reason": pa.map_(pa.string(), pa.int64()),
    **dict.fromkeys(("backoff_seconds", "blocked_seconds", "throughput_mb_s"), pa.float64()),
}
_COUNTS = (
    *(f"files_{name}" for name in ("listed", "selected", "downloaded", "skipped", "adopted", "failed")),
    "files_missing",
    *(f"sources_{name}" for name in ("selected", "extracted", "skipped", "failed")),
    "documents_kept",
    "documents_dropped",
)
# Users read all files with one glob, so every kind of job writes the same columns.
_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("run_id", "kind", "crawl", "subset", "name", "shard", "host"), pa.string()),
        **dict.fromkeys(("started_at", "heartbeat_at", "finished_at"), pa.timestamp("us", tz="UTC")),
        **dict.fromkeys(("outcome", "failure_kind", "error", "last_error", "data_version"), pa.string()),
        "seconds": pa.float64(),
        **_TRAFFIC,
        "list_requests": pa.int64(),
        **dict.fromkeys(_COUNTS, pa.int64()),
        "report": pa.string(),
    }
)
NO_TRAFFIC: Mapping[str, object] = dict.fromkeys(_TRAFFIC, 0) | {"retries_by_reason": {}, "list_requests": 0}


def write_rows(store: Store, layout: Layout, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """Store a run's rows, less the values that have no column. A torn file would fail every query."""
    table = pa.Table.from_pylist(_scrubbed(rows, read_takedowns(store)), _SCHEMA)
    store.write(f"{records_folder(layout, 'runs')}/{name}.parquet", _FORMAT.to_parquet(_SCHEMA, [table], {}))


def scrub_runs(store: Store, layout: Layout, takedowns: Takedowns) -> None:
    """Blank the taken-down URLs in the rows of earlier runs."""
    for path in store.list(records_folder(layout, "runs")):
        with contextlib.suppress(InputError):  # a file that is not ours, or that nobody can read
            rows = pa.concat_tables(_FORMAT.from_parquet(store.read(path) or b"", path, "")[0])
            scrubbed = _scrubbed(rows.to_pylist(), takedowns)
            if scrubbed != rows.to_pylist():
                table = pa.Table.from_pylist(scrubbed, rows.schema)
                store.write(path, _FORMAT.to_parquet(rows.schema, [table], {}))


def _scrubbed(rows: Sequence[Mapping[str, Any]], takedowns: Takedowns) -> list[Mapping[str, Any]]:
    def scrub(row: Mapping[str, Any]) -> Mapping[str, Any]:
        errors = {name: takedowns.scrub(row.get(name)) for name in ("error", "last_error")}
        return {**row, **errors, "report": json.dumps(takedowns.scrub(json.loads(row["report"])))}

    return list(map(scrub, rows) if takedowns else rows)
