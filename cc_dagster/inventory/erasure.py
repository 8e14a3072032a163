"""What a takedown gives to each holding: a search for its pages, and then the means to erase them."""

import contextlib
import hashlib
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.core.concurrency import stop_check
from cc_dagster.crawls.exclusions import Mask
from cc_dagster.jobs.takedowns import Takedowns
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format

SIGHTED = pa.schema(
    {
        **dict.fromkeys(("url", "id", "refers_to", "text", "content_digest", "file_path"), pa.string()),
        "offset": pa.int64(),
        "is_near_copy": pa.bool_(),
    }
)
UNREADABLE_FILE = "the file cannot be read"

_FORMAT = Format(version=1)
_JOURNAL = f"{PRIVATE}/erasing"


class Sighting(NamedTuple):
    """The rows of one file that are taken down, with the columns `SIGHTED`, or why it cannot be searched."""

    path: str
    rows: pa.Table
    damage: str | None = None

    @classmethod
    def of(cls, path: str, rows: pa.Table) -> "Sighting":
        """The columns that `rows` lacks become null."""
        columns = [
            rows[one.name] if one.name in rows.column_names else pa.nulls(rows.num_rows, one.type)
            for one in SIGHTED
        ]
        return cls(path, pa.table(columns, SIGHTED))

    @classmethod
    def of_damaged(cls, path: str, damage: str = UNREADABLE_FILE) -> "Sighting":
        return cls(path, SIGHTED.empty_table(), damage)


@dataclass(frozen=True)
class Search:
    """One pass over the destination. Only with `near_copies` does it compare texts, which takes longer."""

    takedowns: Takedowns
    near_copies: Callable[[list[str]], Mask] | None = None

    def in_file(self, store: Store, path: str) -> Iterator[Sighting]:
        """Search a Parquet file that has a row for each page. A file that is gone holds nothing."""
        check = stop_check()
        try:
            with store.local_copy(path) as file, file.open("rb") as stream:
                parquet = pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=False)
                for group in range(parquet.num_row_groups):
                    check()
                    found = self._in_group(parquet, group)
                    if found:
                        yield Sighting.of(path, found)
        except FileNotFoundError:
            return
        except (pa.ArrowException, ValueError, LookupError):
            yield Sighting.of_damaged(path)
        except OSError as error:
            if (
                error.errno
            ):  # the storage failed, which says nothing of the file. Arrow's errors have no number
                raise
            yield Sighting.of_damaged(path)

    def _in_group(self, parquet: pq.ParquetFile, group: int) -> pa.Table | None:
        rows = read_naming_columns(parquet, group, with_text=bool(self.near_copies))
        covered = self.takedowns.covers(rows)
        near = np.zeros_like(covered)
        if self.near_copies and "text" in rows.column_names:
            near = self.near_copies(rows["text"].fill_null("").to_pylist()) & ~covered
        if not (covered | near).any():
            return None
        if not self.near_copies:
            rows = read_naming_columns(parquet, group, with_text=True)
        return rows.append_column("is_near_copy", pa.array(near)).filter(covered | near)


def read_naming_columns(parquet: pq.ParquetFile, group: int, *, with_text: bool) -> pa.Table:
    """The columns of a row group by which a takedown knows a page, named as in `SIGHTED`."""
    names = parquet.schema_arrow.names
    if "record_id" in names:  # a table, whose other columns are the user's
        rows = parquet.read_row_group(group, ["url", "record_id", "file_path", "offset"], use_threads=False)
        return rows.rename_columns({"record_id": "id"})
    columns = [name for name in SIGHTED.names if name in names and (with_text or name != "text")]
    return parquet.read_row_group(group, columns, use_threads=False)


class Replaced(NamedTuple):
    """What became of a file: its row in a snapshot from now on, or None if nothing is left of it."""

    row: Mapping[str, Any] | None


class Erasure:
    """One erasing of a destination.

    A holding notes each replacement before it makes it. So after a kill, the next erasing still knows what
    became of a file, and can bring the snapshots and the files that were made from it up to date.
    """

    def __init__(self, store: Store, takedowns: Takedowns) -> None:
        self.store = store
        self.takedowns = takedowns
        self._replaced: dict[tuple[str, str], Mapping[str, Any] | None] = {}
        for path in store.list(_JOURNAL):
            noted = _FORMAT.from_checked_json(store.read(path), store.location(path))
            if noted:
                self._replaced[noted["path"], noted["sha256"]] = noted["row"]

    def note(self, path: str, sha256: str, row: Mapping[str, Any] | None) -> None:
        """`row` has `path`, `size`, `sha256` and any other columns of a snapshot that change."""
        name = hashlib.sha256(f"{path} {sha256}".encode()).hexdigest()[:32]
        noted = {"path": path, "sha256": sha256, "row": row}
        self.store.write(f"{_JOURNAL}/{name}.json", _FORMAT.to_checked_json(noted))
        self._replaced[path, sha256] = row

    def replaced(self, path: str, sha256: str) -> Replaced | None:
        """None if that file stays as it is."""
        if (path, sha256) not in self._replaced:
            return None
        row = self._replaced[path, sha256]
        return (row and self.replaced(row["path"], row["sha256"])) or Replaced(row)

    @property
    def is_under_way(self) -> bool:
        return bool(self._replaced)

    @contextlib.contextmanager
    def temporary_file(self) -> Iterator[Path]:
        """A name on the local disk, for a file that is to be published."""
        path = self.store.scratch / "tmp" / uuid.uuid4().hex
        path.parent.mkdir(exist_ok=True)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def delete_derived(self, paths: Sequence[str], present: Collection[str]) -> None:
        """Delete each cache that names a page, or has no URLs and was made from a file that is gone.

        `present` has the sha256 of each file that the caches can be of.
        """
        up_to_date = set()
        for path in paths:
            label = _FORMAT.from_json(self.store.read(path), path) if path.endswith(".json") else None
            if label and all(sha256 in present for sha256 in label.get("files", [None])):
                up_to_date.add(f"{path.rpartition('/')[0]}/{label['pack']}.parquet")
        search = Search(self.takedowns)
        for path in (path for path in paths if path.endswith(".parquet")):
            if any(search.in_file(self.store, path)) if self._has_urls(path) else path not in up_to_date:
                self.store.delete([path])

    def finish(self) -> None:
        self.store.delete(self.store.list(_JOURNAL))

    def _has_urls(self, path: str) -> bool:
        with contextlib.suppress(pa.ArrowException, OSError), self.store.local_copy(path) as file:
            return "url" in pq.read_schema(file).names
        return False
