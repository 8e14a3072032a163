"""Reading documents by their numbers, with the texts that the steps have given them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cc_dagster.corpora.reading import (
    Input,
    Numbers,
    damaged_documents,
    first_numbers,
    in_batches,
    open_files,
)
from cc_dagster.corpora.work.cache import Pack, Shelf, read_pack
from cc_dagster.crawls.exclusions import hosts_of
from cc_dagster.documents.schema import DETAILED_SCHEMA
from cc_dagster.store.base import Store

POSITION = pa.schema({"slot": pa.int32(), "row": pa.int32()})
"""Where a document is: the position of its file in a batch, and its row in that file."""

_TABLE_BYTES = 8 << 20  # of rows in memory
_BYTES_OF_ANY_TABLE = 8 << 10  # a table of a few rows takes far more memory than its values do


class Edit(NamedTuple):
    """How a step changes texts: `apply(text, value)`, wherever this column of its pass has a value."""

    pass_name: str
    column: str
    apply: Callable[[str, Any], str]


class StoredEdit(NamedTuple):
    edit: Edit
    shelf: Shelf


class _Piece(NamedTuple):
    """Rows of one file."""

    slot: int
    numbers: Numbers  # within the file
    rows: pa.Table


class RowReader:
    """These columns of the files' documents, with their `POSITION` and `crawl`. Lacking details are null.

    It keeps the last file and the last packs of edits, which the next call may need.
    """

    def __init__(
        self, store: Store, files: Sequence[Input], columns: Sequence[str], edits: Sequence[StoredEdit] = ()
    ) -> None:
        self._store = store
        self._files = files
        self._schema = pa.schema(map(DETAILED_SCHEMA.field, columns))
        self._edits = edits
        self._firsts = first_numbers(files)
        self._last_file: dict[Input, pq.ParquetFile] = {}
        self._last_edits: dict[Edit, tuple[Pack, pa.Table]] = {}

    def tables(self, ascending: Numbers | None = None) -> Iterator[pa.Table]:
        """The documents with these numbers, or else all, in tables of some megabytes."""
        held = []
        size = 0
        for piece in self._pieces(np.arange(self._firsts[-1]) if ascending is None else ascending):
            held.append(piece)
            size += piece.rows.nbytes + _BYTES_OF_ANY_TABLE
            if size >= _TABLE_BYTES:
                yield self._joined(held)
                held = []
                size = 0
        if held:
            yield self._joined(held)

    def take(self, numbers: Numbers) -> pa.Table:
        """The documents with these numbers, in this order."""
        ascending = np.sort(numbers)
        rows = pa.concat_tables(self.tables(ascending))
        # Single pages are stored in the order of their arrival.
        return rows if np.array_equal(ascending, numbers) else rows.take(np.searchsorted(ascending, numbers))

    def _pieces(self, ascending: Numbers) -> Iterator[_Piece]:
        bounds = np.searchsorted(ascending, self._firsts)
        slots = np.flatnonzero(np.diff(bounds)).tolist()
        for slot, file in zip(slots, self._open([self._files[slot] for slot in slots]), strict=True):
            wanted = ascending[bounds[slot] : bounds[slot + 1]] - self._firsts[slot]
            present = [name for name in self._schema.names if name in file.schema_arrow.names]
            first = 0
            for position in range(file.num_row_groups):
                end = first + file.metadata.row_group(position).num_rows
                here = wanted[wanted.searchsorted(first) : wanted.searchsorted(end)]
                if len(here):
                    rows = file.read_row_group(position, present, use_threads=False)
                    yield _Piece(slot, here, rows if len(here) == end - first else rows.take(here - first))
                first = end

    def _open(self, sources: list[Input]) -> Iterator[pq.ParquetFile]:
        if sources and sources[0] in self._last_file:
            yield self._last_file[sources.pop(0)]
        for batch in in_batches(sources):
            for source, file in zip(batch, open_files(self._store, batch), strict=True):
                if file.metadata.num_rows != source.rows:
                    raise damaged_documents(
                        self._store, source.path, "has another number of rows than was recorded"
                    )
                self._last_file = {source: file}
                yield file

    def _joined(self, pieces: Sequence[_Piece]) -> pa.Table:
        tables = [self._schema.empty_table(), *(piece.rows for piece in pieces)]
        rows = pa.concat_tables(tables, promote_options="default").combine_chunks()
        for stored in self._edits:
            values = [value for piece in pieces for value in self._values_of(stored, piece)]
            if any(value is not None for value in values):
                pairs = zip(rows["text"].to_pylist(), values, strict=True)
                texts = [text if value is None else stored.edit.apply(text, value) for text, value in pairs]
                rows = rows.set_column(rows.column_names.index("text"), "text", pa.array(texts, pa.string()))
        owners = np.repeat(np.arange(len(pieces)), [len(piece.numbers) for piece in pieces])
        return (
            rows.append_column(
                "crawl", pa.array([self._files[each.slot].crawl for each in pieces]).take(owners)
            )
            .append_column("slot", [np.array([each.slot for each in pieces], np.int32)[owners]])
            .append_column("row", [np.concatenate([each.numbers for each in pieces]).astype(np.int32)])
        )

    def _values_of(self, stored: StoredEdit, piece: _Piece) -> list[Any]:
        edit, shelf = stored
        source = self._files[piece.slot]
        slot = shelf.covering(self._store, [source])[source.sha256]
        if edit not in self._last_edits or self._last_edits[edit][0] != slot.pack:
            self._last_edits[edit] = (
                slot.pack,
                read_pack(self._store, slot.pack, [*POSITION.names, edit.column]),
            )
        own = self._last_edits[edit][1].filter(pc.field("slot") == slot.number)
        values: list[Any] = (
            own[edit.column].take(pc.index_in(piece.numbers.astype(np.int32), own["row"])).to_pylist()
        )
        return values


def with_hosts(rows: pa.Table) -> pa.Table:
    return rows.append_column("host", hosts_of(rows["url"].to_pylist()))


def spans_of(groups: Numbers) -> list[slice]:
    """The runs of equal values."""
    bounds = [0, *(np.flatnonzero(np.diff(groups)) + 1), len(groups)]
    return [slice(start, end) for start, end in itertools.pairwise(bounds) if end > start]
