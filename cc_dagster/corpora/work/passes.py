"""A step's pass over the texts of some documents, which shards and worker processes divide."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from cc_dagster.corpora.reading import Input, first_numbers, numbers_of
from cc_dagster.corpora.work.cache import (
    Coverage,
    DamagedPack,
    Pack,
    Shelf,
    read_pack,
    rows_by_pack,
    write_pack,
)
from cc_dagster.corpora.work.row_reader import POSITION, Edit, RowReader, StoredEdit
from cc_dagster.corpora.work.share import Share
from cc_dagster.corpora.work.table import DocumentTable
from cc_dagster.store.base import Store


@dataclass(frozen=True)
class Pass:
    """`function` runs in a worker for each batch of files. Its rows have `schema`, which has `POSITION`."""

    name: str  # under which the run keeps its results
    stage: str  # as the progress shows it
    function: Callable[["Batch"], Iterable[pa.Table]]
    schema: pa.Schema
    edits: Sequence[Edit] = ()
    columns: Sequence[str] | None = None  # those of the documents that it needs, if not all
    memories: Mapping[str, Shelf] = field(default_factory=dict)
    has_user_code: bool = False


@dataclass(frozen=True)
class Batch:
    """A pass's view of a few documents files."""

    store: Store
    files: Sequence[Input]
    _handed_out: Coverage
    _columns: Sequence[str]
    _edits: Sequence[StoredEdit]
    _memories: Mapping[str, Collection[Pack]]

    @cached_property
    def given(self) -> pa.Table:
        """The rows that the step has handed out, in the order of their documents."""
        rows = pa.concat_tables(rows_by_pack(self.store, self._handed_out, self.files))
        return rows.sort_by([(name, "ascending") for name in POSITION.names])

    def documents(self) -> Iterator[pa.Table]:
        """The documents that have such a row, with their `POSITION` and as earlier steps have edited them."""
        wanted = np.unique(numbers_of(self.given, first_numbers(self.files)))
        return RowReader(self.store, self.files, self._columns, self._edits).tables(wanted)

    def remembered(self, memory: str) -> Iterator[pa.Table]:
        """What earlier builds have stored about these files, unless it is damaged."""
        for pack in self._memories[memory]:
            with contextlib.suppress(DamagedPack):
                yield read_pack(self.store, pack)


def hand_out(table: DocumentTable, share: Share, reading: Pass, query: str) -> None:
    """Store the query's rows, which have a `number`, for those who run the pass. This blocks."""
    shelf = _handouts(share, reading)
    if any(shelf.lacking(share.store, table.files)):
        table.export(query, shelf, share.blocks)


async def run_pass(share: Share, reading: Pass) -> Shelf:
    """Do what this share still lacks of the pass. Raises DamagedPack if nothing was handed out."""
    store = share.store
    handouts = _handouts(share, reading)
    results = share.work.shelf(reading.name)
    edits = share.stored(reading.edits)
    columns = reading.columns or share.inputs.schema.names
    # Each run of a pass starts with new shelves, as one remembers the labels that it has seen.
    memories = {name: Shelf(shelf.folder_for) for name, shelf in reading.memories.items()}

    def arguments(files: Sequence[Input]) -> tuple[object, ...]:
        view = (
            handouts.covering(store, files),
            columns,
            [each._replace(shelf=each.shelf.narrowed(store, files)) for each in edits],
            {name: shelf.every_pack(store, files) for name, shelf in memories.items()},
        )
        return reading.function, reading.schema, results.folder_for(files[0].folder), view

    await share.cover(reading.stage, results, share.own_files(), _run, arguments, reading.has_user_code)
    return results


def _handouts(share: Share, reading: Pass) -> Shelf:
    return share.work.shelf(f"{reading.name}-handouts")


def _run(
    store: Store,
    files: Sequence[Input],
    function: Callable[[Batch], Iterable[pa.Table]],
    schema: pa.Schema,
    folder: str,
    view: tuple[Coverage, Sequence[str], Sequence[StoredEdit], Mapping[str, Collection[Pack]]],
) -> None:
    write_pack(store, folder, files, schema, function(Batch(store, files, *view)), {})
