"""Erasing taken-down pages from what belongs to no one holding: snapshots, records of runs, and caches."""

import contextlib
import json
import shutil
from typing import Any

import pyarrow as pa

from cc_dagster.inventory.erasure import Erasure
from cc_dagster.jobs.heartbeats import read_heartbeats, write_heartbeat
from cc_dagster.jobs.run_table import scrub_runs
from cc_dagster.queries.erasing import rows_without_pages
from cc_dagster.queries.lookups.cache import StateCache
from cc_dagster.queries.lookups.unfinished import searches_folder
from cc_dagster.store.base import PRIVATE
from cc_dagster.store.snapshot_files import kind_of_snapshot, readable_snapshots, replace_snapshot


def erase_from_snapshots(erasure: Erasure) -> dict[str, str]:
    """Put the rewritten files in the place of the old ones. Returns the snapshots that cannot be read."""
    unreadable: dict[str, str] = {}
    for version, files, about in readable_snapshots(erasure.store, "tree", unreadable):
        if kind_of_snapshot(files.column_names) == "download":
            continue
        rows = files.to_pylist()
        new_rows = list(filter(None, (_updated(row, erasure) for row in rows)))
        new_about = erasure.takedowns.scrub(
            {name: about[name] for name in ("query", "missing") if name in about}
        )
        if new_rows != rows or about | new_about != about:
            schema = files.schema
            if "sources" in schema.names and "withheld" not in schema.names:
                schema = schema.append(pa.field("withheld", pa.string()))
            replace_snapshot(
                erasure.store, version, pa.Table.from_pylist(new_rows, schema), about | new_about
            )
    return unreadable


def erase_from_runs(erasure: Erasure) -> None:
    """Blank the URLs in the table of runs, in the last words of failed runs, and in the plans of shards."""
    store = erasure.store
    takedowns = erasure.takedowns
    scrub_runs(store, "tree", takedowns)
    for name, heartbeat in read_heartbeats(store).items():
        if heartbeat.has_ended and takedowns.scrub(heartbeat.last_error) != heartbeat.last_error:
            write_heartbeat(store, name, heartbeat)
    for path in store.list(f"{PRIVATE}/runs"):
        with contextlib.suppress(ValueError):
            values = json.loads(store.read(path) or b"") if path.endswith(".json") else None
            if takedowns.scrub(values) != values:
                store.write(path, json.dumps(takedowns.scrub(values)).encode())


def delete_index_caches(erasure: Erasure) -> None:
    """They are compressed pieces of Common Crawl's indexes, in the destination and on this machine."""
    erasure.store.delete(erasure.store.list(f"{PRIVATE}/index-cache"))
    for folder in (StateCache().root, searches_folder()):
        shutil.rmtree(folder, ignore_errors=True)


def delete_leftovers(erasure: Erasure) -> None:
    """Delete the half-written files of killed runs. Call it only while nothing else is running."""
    store = erasure.store
    for path in [*store.partials.glob("*-*.parquet"), *store.scratch.glob("tmp/*")]:
        path.unlink(missing_ok=True)


def _updated(row: dict[str, Any], erasure: Erasure) -> dict[str, Any] | None:
    replaced = erasure.replaced(row["path"], row["sha256"])
    if replaced and not replaced.row:
        return None
    if replaced and replaced.row:
        row = {**row, **replaced.row}
    if "records" in row:
        records = rows_without_pages(row["records"], erasure.takedowns, have_left=bool(replaced))
        row = {**row, "records": records}
    return row
