"""Comparing the pairs of documents that MinHash has made candidates."""

import tempfile
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from cc_dagster.corpora.texts.copies import Wording, are_copies, wordings_of
from cc_dagster.corpora.work.cache import Shelf
from cc_dagster.corpora.work.passes import Batch, Pass
from cc_dagster.corpora.work.row_reader import POSITION, Edit, spans_of
from cc_dagster.corpora.work.table import DocumentTable

_WORDINGS = pa.schema([*POSITION, ("wording", pa.binary())])
_LOCATED_PAIRS = pa.schema(
    dict.fromkeys(["number", "original", "start", "size", "original_start", "original_size"], pa.int64())
)
_BYTES_AT_ONCE = 8 << 20


def wordings_pass(name: str, stage: str, edits: Sequence[Edit]) -> Pass:
    """The pass that turns the candidates' texts into the form in which they are compared."""
    return Pass(name, stage, _wordings, _WORDINGS, edits, columns=["text"])


def _wordings(batch: Batch) -> Iterator[pa.Table]:
    for rows in batch.documents():
        wordings = pa.array(wordings_of(rows["text"].to_pylist()), pa.binary())
        yield rows.select(POSITION.names).append_column("wording", wordings)


class Wordings:
    """The candidates' wordings in a local file, so that DuckDB joins only where they lie. Methods block."""

    def __init__(self, table: DocumentTable) -> None:
        self._table = table

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile(dir=self._table.spill.parent)
        self._table.execute("CREATE OR REPLACE TABLE wordings (number BIGINT, start BIGINT, size BIGINT)")
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, numbers: pa.ChunkedArray, wordings: Sequence[Wording]) -> None:
        sizes = np.array([len(wording) for wording in wordings], np.int64)
        starts = self._file.tell() + np.cumsum(sizes) - sizes
        self._file.writelines(wordings)
        self._table.insert("wordings", [pa.table({"number": numbers, "start": starts, "size": sizes})])

    def add_results(self, results: Shelf) -> None:
        """Add what a `wordings_pass` has made."""
        for rows in self._table.numbered(results):
            self.add(rows["number"], rows["wording"].to_pylist())

    def compare(self, pairs: str, into: str) -> None:
        """Make a table of those pairs in which the document `number` is a copy of the `original`."""
        self._table.execute(f"CREATE TABLE {into} (number BIGINT, original BIGINT)")
        located = self._table.stream(
            f"""SELECT pair.number, original, own.start, own.size,
                       other.start AS original_start, other.size AS original_size
                FROM {pairs} AS pair JOIN wordings AS own ON own.number = pair.number
                JOIN wordings AS other ON other.number = original ORDER BY original_start""",
            _LOCATED_PAIRS,
        )
        self._table.insert(into, (copies for rows in located for copies in self._copies_among(rows)))

    def _copies_among(self, pairs: pa.Table) -> Iterator[pa.Table]:
        ends = np.cumsum(pairs["size"].to_numpy() + pairs["original_size"].to_numpy())
        for span in spans_of(ends // _BYTES_AT_ONCE):
            some = pairs[span]
            pages = self._read(some["start"], some["size"])
            originals = self._read(some["original_start"], some["original_size"])
            yield some.select(["number", "original"]).filter(are_copies(pages, originals))

    def _read(self, starts: pa.ChunkedArray, sizes: pa.ChunkedArray) -> list[Wording]:
        wordings = []
        for start, size in zip(starts.to_pylist(), sizes.to_pylist(), strict=True):
            self._file.seek(start)
            wordings.append(self._file.read(size))
        return wordings
