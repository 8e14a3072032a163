"""Reading a stored output, to learn what it holds and whether it is still as it was written."""

import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cc_dagster.core.concurrency import stop_check
from cc_dagster.core.files import file_sha256
from cc_dagster.core.wording import printable
from cc_dagster.sources.manifest import Output, Source
from cc_dagster.sources.outputs import FORMAT, Outputs, later_than
from cc_dagster.store.row_digest import RowDigest
from cc_dagster.store.snapshot_files import kind_of_snapshot, readable_snapshots

_ROWS_AT_ONCE = 1000
UNREADABLE = (pa.ArrowException, OSError, ValueError, LookupError, TypeError)


class DamagedOutput(Exception):
    """Its message says what is wrong with the file."""


def read_footer(file: Path, where: str) -> dict[str, Any]:
    """What the file says of itself. Raises one of UNREADABLE."""
    return FORMAT.read_metadata(pq.read_metadata(file).metadata, where)


def describe_new(file: Path, path: str, previous: Output | None) -> Output:
    """The manifest's row for a file that was just written."""
    size = file.stat().st_size
    return Output.of(path, size, file_sha256(file), later_than(previous), read_footer(file, path))


def read_whole(file: Path, where: str) -> dict[str, Any]:
    """Decode every row. Returns the file's metadata, with the digest of the rows that it really holds."""
    digest = RowDigest()
    check = stop_check()
    with file.open("rb") as stream:  # an error in opening it says nothing about the file's content
        try:
            parquet = pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=False)
            facts = FORMAT.read_metadata(parquet.metadata.metadata, where)
            for batch in parquet.iter_batches(_ROWS_AT_ONCE, use_threads=False):
                check()
                digest.update(batch)
            if Output.of(where, 0, "", 0, dict(facts)).rows != parquet.metadata.num_rows:
                raise ValueError("it has another number of rows than it states")
        except UNREADABLE as error:
            raise DamagedOutput(f"the file cannot be read ({printable(error, 100)})") from None
    if facts.setdefault("row_digest", digest.hexdigest()) != digest.hexdigest():
        raise DamagedOutput("the file's rows differ from those that were written")
    return facts


class Examiner:
    """Makes the rows of files that the manifest lacks. It can be used in threads."""

    def __init__(self, outputs: Outputs) -> None:
        self._outputs = outputs
        self._lock = threading.Lock()
        self._in_snapshots: dict[str, list[Output]] | None = None

    def examine(self, path: str) -> Output:
        """The file's row, which has `damage` if it is not sound."""
        store = self._outputs.store
        with store.local_copy(path) as file:
            row = Output(path, file.stat().st_size, file_sha256(file), later_than(None))
            try:
                # Not every file has checksums inside, and then only a recorded hash shows damage.
                known = [other.sha256 for other in self._recorded(path)]
                if known and row.sha256 not in known:
                    raise DamagedOutput("the file's sha256 differs")
                sound = Output.of(*row[:4], read_whole(file, store.location(path)))
                if not sound.source or self._outputs.path(sound.source) != path:
                    raise DamagedOutput("the file holds the rows of another source")
            except DamagedOutput as damage:
                return (self.witnessed(path, row.size) or row).amended(damage=str(damage))
        return sound

    def witnessed(self, path: str, size: int) -> Output | None:
        """What a snapshot records of a file that the manifest lacks."""
        return max(self._recorded(path), key=lambda row: row.size == size, default=None)

    def _recorded(self, path: str) -> list[Output]:
        with self._lock:
            if self._in_snapshots is None:
                self._in_snapshots = self._read_snapshots()
        return self._in_snapshots.get(path, [])

    def _read_snapshots(self) -> dict[str, list[Output]]:
        outputs = self._outputs
        found = defaultdict[str, list[Output]](list)
        for _, files, _ in readable_snapshots(outputs.store, "tree", {}):
            if kind_of_snapshot(files.column_names) != outputs.target.kind:
                continue
            for batch in files.filter(pc.starts_with(files["path"], outputs.folder)).to_batches(1000):
                for file in batch.to_pylist():
                    source = Source(file["sources"][0]["path"], file["sources"][0]["sha256"])
                    row = Output(file["path"], file["size"], file["sha256"], 0, source)
                    if row not in found[row.path]:
                        found[row.path].append(row)
        return found
