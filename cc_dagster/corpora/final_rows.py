"""Reading documents by their numbers, with the texts that a corpus gives them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cc_dagster.corpora.packs import Pack, Shelf, read_pack
from cc_dagster.corpora.reading import (
    Input,
    Numbers,
    first_numbers,
    in_batches,
    open_files,
    read_row_group,
    with_texts,
)
from cc_dagster.corpora.stripping import with_cuts
from cc_dagster.crawls.exclusions import hosts_of
from cc_dagster.store.base import Store

_TABLES_AT_ONCE = 500


class Changes(NamedTuple):
    """Where the cuts and the filters' new texts are, if there are any."""

    cuts: Shelf | None
    edits: Shelf | None


class _ChangedColumn:
    """One column of the cuts or of the edits. It keeps the last pack, which the next call may need."""

    def __init__(self, store: Store, shelf: Shelf | None, column: str) -> None:
        self._store = store
        self._shelf = shelf
        self._column = column
        self._last: dict[Pack, pa.Table] = {}

    def of(self, source: Input, wanted: Numbers) -> pa.ChunkedArray | None:
        """A value or null for each of these rows of the file."""
        if not self._shelf:
            return None
        slot = self._shelf.covering(self._store, [source])[source.sha256]
        if slot.pack not in self._last:
            self._last = {slot.pack: read_pack(self._store, slot.pack, ["slot", "row", self._column])}
        own = self._last[slot.pack].filter(pc.field("slot") == slot.number)
        return own[self._column].take(pc.index_in(wanted.astype(np.int32), own["row"]))


class RowReader:
    """Documents by their numbers. It keeps the last file, which the next call may need."""

    def __init__(
        self, store: Store, inputs: Sequence[Input], changes: Changes, details: bool = False
    ) -> None:
        self._store = store
        self._inputs = inputs
        self._cuts = _ChangedColumn(store, changes.cuts, "cut")
        self._edits = _ChangedColumn(store, changes.edits, "text")
        self._details = details
        self._firsts = first_numbers(inputs)
        self._last_file: dict[Input, pq.ParquetFile] = {}

    def take(self, numbers: Numbers) -> pa.Table:
        ascending = np.sort(numbers)
        bounds = np.searchsorted(ascending, self._firsts)
        wanted = {
            self._inputs[at]: ascending[bounds[at] : bounds[at + 1]] - self._firsts[at]
            for at in np.flatnonzero(np.diff(bounds)).tolist()
        }
        pieces = (self._rows(source, file, wanted[source]) for source, file in self._open([*wanted]))
        # A table of a few rows takes far more memory than its values do, so they are joined as they come.
        bundles = iter(lambda: list(itertools.islice(pieces, _TABLES_AT_ONCE)), [])
        rows = pa.concat_tables([pa.concat_tables(bundle).combine_chunks() for bundle in bundles])
        if not np.array_equal(ascending, numbers):  # single pages are stored in the order of their arrival
            rows = rows.take(np.searchsorted(ascending, numbers))
        return rows.append_column("host", hosts_of(rows["url"].to_pylist()))

    def _open(self, inputs: list[Input]) -> Iterator[tuple[Input, pq.ParquetFile]]:
        if inputs[0] in self._last_file:
            yield inputs[0], self._last_file[inputs.pop(0)]
        for batch in in_batches(inputs):
            for source, file in zip(batch, open_files(self._store, batch), strict=True):
                self._last_file = {source: file}
                yield source, file

    def _rows(self, source: Input, file: pq.ParquetFile, wanted: Numbers) -> pa.Table:
        pieces = []
        first = 0
        for index in range(file.num_row_groups):
            end = first + file.metadata.row_group(index).num_rows
            here = wanted[wanted.searchsorted(first) : wanted.searchsorted(end)]
            if len(here):
                group = read_row_group(file, index, self._details)
                pieces.append(group if len(here) == end - first else group.take(here - first))
            first = end
        rows = pa.concat_tables(pieces)
        cuts = self._cuts.of(source, wanted)
        if cuts is not None:
            rows = with_cuts(rows, cuts)
        edits = self._edits.of(source, wanted)
        if edits is not None:
            rows = with_texts(rows, pc.coalesce(edits, rows["text"]))
        return rows.append_column("crawl", pa.repeat(source.crawl, rows.num_rows))
