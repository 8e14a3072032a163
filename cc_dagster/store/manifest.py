"""The manifest: one row for each key of one crawl and subset."""

import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.store.base import Store
from cc_dagster.store.formats import BATCH_ROWS, Format
from cc_dagster.store.journaled import JournaledTable, journal_folder
from cc_dagster.store.layout import Layout, records_folder
from cc_dagster.store.snapshot_files import FILE_COLUMNS

ALLOWED_MISSING = "allowed to be missing: "  # begins the error of a key that `allow_missing` left out

_FORMAT = Format(version=1)
_TIME = pa.timestamp("us", tz="UTC")
SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "local_path": pa.string(),
        "status": pa.string(),
        "size": pa.int64(),
        "sha256": pa.string(),
        "etag": pa.string(),
        "last_modified": _TIME,
        "verified": pa.string(),
        "attempts": pa.int64(),
        "backoff_seconds": pa.float64(),
        "error": pa.string(),
        "finished_at": _TIME,
        "run_id": pa.string(),
    }
)
_PLAIN_SCHEMA = pa.schema([item.with_type(pa.int64()) if item.type == _TIME else item for item in SCHEMA])


class Row(NamedTuple):
    """Times are microseconds since the epoch.

    A `failed` or `pending` row with a `sha256` records damage to a file that once had that hash.
    Without one it says only that some run lacks the file, and so never displaces a row that has one.
    """

    path: str
    local_path: str
    status: Literal["complete", "failed", "pending", "discarded"]
    size: int | None = None
    sha256: str | None = None
    etag: str | None = None
    last_modified: int | None = None
    verified: str | None = None
    attempts: int = 0
    backoff_seconds: float = 0.0
    error: str | None = None
    finished_at: int | None = None
    run_id: str | None = None

    def damaged(self, problem: str) -> "Row":
        """Dated just after this row, so that a repair by another process meanwhile still wins."""
        return self._replace(
            status="failed", verified=None, error=problem, finished_at=(self.finished_at or 0) + 1
        )

    def with_status(self, status: Literal["complete", "discarded"]) -> "Row":
        """Dated just after this row, for the same reason."""
        return self._replace(status=status, error=None, finished_at=(self.finished_at or 0) + 1)


def time_after(previous: Row | None) -> int:
    """Now, but later than the row to be replaced even if its writer's clock ran ahead."""
    return max(time.time_ns() // 1000, ((previous and previous.finished_at) or 0) + 2)


class Manifest(JournaledTable):
    def __init__(self, store: Store, layout: Layout | None, crawl_subset: object) -> None:
        path = f"{records_folder(layout, 'manifests')}/{crawl_subset}/manifest.parquet"
        super().__init__(store, path, _FORMAT, SCHEMA, _precedence)

    def row(self, key: str) -> Row | None:
        return next(rows_of(self.look_up(key)), None)

    def batches_of(self, keys: Iterable[str]) -> Iterator[pa.Table]:
        """The rows that these keys have at the time of the call."""
        wanted = sorted(keys)
        return (batch.filter(is_among(batch, wanted)) for batch in self.batches())

    def held_files(self, keys: Iterable[str], *, with_discarded: bool = True) -> pa.Table:
        """The path, size and sha256 of those of the keys that were downloaded."""
        held = pa.array(["complete", "discarded"] if with_discarded else ["complete"])
        batches = (batch.filter(pc.is_in(batch["status"], held)) for batch in self.batches_of(keys))
        return pa.concat_tables(rows.select(FILE_COLUMNS) for rows in chain([SCHEMA.empty_table()], batches))

    def drop(self, rows: Sequence[Row], *, patience: float) -> None:
        """Forget these rows, except any that another writer has replaced meanwhile."""
        times = {row.path: row.finished_at for row in rows}

        def keep(batch: pa.Table) -> pa.Table:
            is_kept = [times.get(row.path, -1) != row.finished_at for row in rows_of(batch)]
            return batch.filter(pa.array(is_kept, pa.bool_()))

        if rows:
            self.compact(keep=keep, patience=patience)


def is_among(batch: pa.Table, sorted_keys: Sequence[str]) -> pa.ChunkedArray:
    """For each row of a batch, which is sorted too."""
    paths = batch["path"]
    start = bisect_left(sorted_keys, paths[0].as_py())
    end = bisect_right(sorted_keys, paths[-1].as_py())
    return pc.is_in(paths, pa.array(sorted_keys[start:end], pa.string()))


def _precedence(table: pa.Table) -> Sequence[pa.ChunkedArray]:
    return pc.is_valid(table["sha256"]), table["finished_at"]


def rows_of(table: pa.Table) -> Iterator[Row]:
    for batch in table.cast(_PLAIN_SCHEMA).to_batches(BATCH_ROWS):
        yield from map(Row._make, zip(*(column.to_pylist() for column in batch.columns), strict=True))


def all_manifests(store: Store, layout: Layout | None) -> dict[tuple[str, str], Manifest]:
    """By crawl and subset."""
    folder = records_folder(layout, "manifests")
    paths = [*store.list(folder), *store.list(journal_folder(f"{folder}/"))]
    found = {}
    for parts in sorted({tuple(path.split("/")[-3:-1]) for path in paths}):
        if len(parts) == 2 and parts[0].startswith("crawl=") and parts[1].startswith("subset="):
            name = parts[0].removeprefix("crawl="), parts[1].removeprefix("subset=")
            found[name] = Manifest(store, layout, "/".join(parts))
    return found
