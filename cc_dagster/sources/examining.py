"""Reading a stored documents file, to learn what it holds and whether it is still as it was written."""

import json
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
from cc_dagster.store.snapshot_files import (
    kind_of_snapshot,
    readable_snapshots,
)

_ROWS_AT_ONCE = 1000
UNREADABLE = (pa.ArrowException, OSError, ValueError, LookupError, TypeError)


class DamagedDocuments(Exception):
    """Its message says what is wrong with the file."""


def describe_new(file: Path, path: str, previous: Output | None) -> Output:
    """The index row of a file that was just written."""
    facts = FORMAT.read_metadata(pq.read_metadata(file).metadata, path)
    return Output(path, file.stat().st_size, file_sha256(file), json.dumps(facts), later_than(previous))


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
            if sum(facts["languages"].values()) != parquet.metadata.num_rows:
                raise ValueError("it has another number of rows than it states")
        except UNREADABLE as error:
            raise DamagedDocuments(f"the file cannot be read ({printable(error, 100)})") from None
    if facts.setdefault("row_digest", digest.hexdigest()) != digest.hexdigest():
        raise DamagedDocuments("the file's rows differ from those that were written")
    return facts


class Examiner:
    """Makes the index rows of files that lack one, or whose row has no digest. It can be used in threads."""

    def __init__(self, outputs: Outputs) -> None:
        self._outputs = outputs
        self._lock = threading.Lock()
        self._in_snapshots: dict[str, list[Output]] | None = None

    def examine(self, path: str, previous: Output | None) -> Output:
        """The file's new row, which is marked if the file is damaged."""
        store = self._outputs.store
        with store.local_copy(path) as file:
            at = previous.at + 1 if previous else later_than(None)  # it still tells when the file was written
            row = Output(path, file.stat().st_size, file_sha256(file), "{}", at)
            try:
                # The first release's files have no checksums inside, so only a recorded hash shows damage.
                known = [previous.sha256] if previous else [other.sha256 for other in self._recorded(path)]
                if known and row.sha256 not in known:
                    raise DamagedDocuments("the file's sha256 differs")
                row = row._replace(counts=json.dumps(read_whole(file, store.location(path))))
                if not row.source or self._outputs.path(row.source) != path:
                    raise DamagedDocuments("the file holds another source's documents")
            except DamagedDocuments as damage:
                recorded = previous or self.witnessed(path, row.size) or row._replace(counts="{}")
                return self.marked(recorded, str(damage))
        return row

    def marked(self, row: Output, damage: str) -> Output:
        """The row marked as damaged, and naming its source if that can be found."""
        source = row.source or self.source_in_snapshots(row.path)
        named = {"source": {"path": source.key, "sha256": source.sha256}} if source else {}
        return row.amended({"damage": damage, **named})

    def witnessed(self, path: str, size: int) -> Output | None:
        """What a snapshot records of a file that the index lacks."""
        return max(self._recorded(path), key=lambda row: row.size == size, default=None)

    def source_in_snapshots(self, path: str) -> Source | None:
        return next((row.source for row in self._recorded(path)), None)

    def _recorded(self, path: str) -> list[Output]:
        with self._lock:
            if self._in_snapshots is None:
                self._in_snapshots = self._read_snapshots()
        return self._in_snapshots.get(path, [])

    def _read_snapshots(self) -> dict[str, list[Output]]:
        found = defaultdict[str, list[Output]](list)
        for _, files, _ in readable_snapshots(self._outputs.store, "tree", {}):
            if kind_of_snapshot(files.column_names) != "extract":
                continue
            for batch in files.filter(pc.starts_with(files["path"], self._outputs.folder)).to_batches(1000):
                for file in batch.to_pylist():
                    facts = json.dumps({"source": file["sources"][0]})
                    row = Output(file["path"], file["size"], file["sha256"], facts, 0)
                    if row not in found[row.path]:
                        found[row.path].append(row)
        return found
