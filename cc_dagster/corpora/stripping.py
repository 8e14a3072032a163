"""Cutting the lines that the rules of boilerplate choose.

A stripped text is never stored. Whoever needs it applies the cut to the document.
"""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.corpora.boilerplate import Sharing, distinct_lines, lines_to_cut, without_lines
from cc_dagster.corpora.exchange import Slice, receive
from cc_dagster.corpora.line_counts import SHARINGS
from cc_dagster.corpora.minhash import ALGORITHM
from cc_dagster.corpora.names import EMPTIED
from cc_dagster.corpora.packs import DamagedPack, Pack, Shelf, read_pack, write_pack
from cc_dagster.corpora.reading import Input, first_numbers, numbers_of, read_numbered, with_texts
from cc_dagster.corpora.signatures import BAND_COLUMNS, BAND_FIELDS, MEASURES, bands_of, measures_of
from cc_dagster.corpora.table import DocumentTable
from cc_dagster.store.base import PRIVATE, Store

_PLACE = pa.schema({"slot": pa.int32(), "row": pa.int32()})
_CUTS = pa.schema([*_PLACE, ("cut", pa.list_(pa.int32())), *MEASURES, *BAND_FIELDS])
_KNOWN_BANDS = pa.schema([MEASURES.field("text_hash"), *BAND_FIELDS])
_OF_ANOTHER_OWNER = Sharing(0, 0, is_owner=False)  # the rules ask no more of most lines


def stripped_bands_folder(documents_folder: str) -> str:
    return f"{PRIVATE}/{documents_folder}/signatures/{ALGORITHM}-stripped"


def cut_lines(
    store: Store,
    batch: Sequence[Input],
    first_document: int,
    slices: Sequence[Slice],
    remembered: Collection[Pack],
    folder: str,
) -> None:
    """Store the cut and the new signature of each document that loses a line. This runs in a worker.

    `remembered` has the bands of the stripped texts that earlier builds made of these files.
    """
    firsts = first_document + first_numbers(batch)
    sharings = pa.concat_tables(receive(store, slices, SHARINGS)).sort_by("number")
    sharing_numbers = sharings["number"].to_numpy()
    memory = _BandMemory(store, remembered)

    def cuts(rows: pa.Table) -> pa.Table:
        numbers = numbers_of(rows, firsts)
        start = sharing_numbers.searchsorted(numbers[0]) if len(numbers) else 0
        bounds = (sharing_numbers.searchsorted(numbers, side="right") - start).tolist()
        some = sharings.slice(start, bounds[-1] if bounds else 0).drop_columns("number")
        values = list(zip(*(column.to_numpy().tolist() for column in some.columns), strict=True))
        texts = rows["text"].to_pylist()
        spans = itertools.pairwise([0, *bounds])
        found = [_cut_of(text, values[first:end]) for text, (first, end) in zip(texts, spans, strict=True)]
        texts = [without_lines(text, cut) for text, cut in zip(texts, found, strict=True) if cut]
        places = rows.select(_PLACE.names).filter(pa.array(map(bool, found), pa.bool_()))
        measures = measures_of(texts)
        bands = memory.bands(texts, measures["text_hash"])
        return pa.table([*places.columns, list(filter(None, found)), *measures.values(), *bands], _CUTS)

    def all_cuts() -> Iterator[pa.Table]:
        yield from map(cuts, read_numbered(store, batch))
        memory.save(batch)

    write_pack(store, folder, batch, _CUTS, all_cuts(), {})


class _BandMemory:
    """Bands by the hash of their text, so that no later build hashes a stripped text again."""

    def __init__(self, store: Store, packs: Collection[Pack]) -> None:
        self._store = store
        self._known = _KNOWN_BANDS.empty_table()
        self._new = _KNOWN_BANDS.empty_table()
        for pack in packs:
            with contextlib.suppress(DamagedPack):
                self._known = pa.concat_tables([self._known, read_pack(store, pack)])

    def bands(self, texts: Sequence[str], hashes: pa.Array) -> list[pa.ChunkedArray]:
        found = self._known.filter(pc.is_in(self._known["text_hash"], hashes))
        is_new = pc.invert(pc.is_in(hashes, found["text_hash"].combine_chunks()))
        bands = bands_of(list(itertools.compress(texts, is_new.to_pylist())))
        new = pa.table([hashes.filter(is_new), *bands.values()], _KNOWN_BANDS)
        self._new = pa.concat_tables([self._new, new])
        both = pa.concat_tables([found, new])
        places = pc.index_in(hashes, both["text_hash"].combine_chunks())
        return list(both.select(BAND_COLUMNS).take(places).columns)

    def save(self, batch: Sequence[Input]) -> None:
        if self._new.num_rows:
            folder = stripped_bands_folder(batch[0].folder)
            write_pack(self._store, folder, batch, _KNOWN_BANDS, [self._new], {})


def _cut_of(text: str, sharings: Sequence[tuple[Any, ...]]) -> list[int]:
    """`sharings` are the document's rows of `SHARINGS`, without the number."""
    if not sharings:
        return []
    lines = distinct_lines(text)
    shared = {
        lines[position]: Sharing(pages, group, is_owner) if is_owner else _OF_ANOTHER_OWNER
        for position, _, pages, group, is_owner in sharings
    }
    return lines_to_cut(text, shared, host_pages=sharings[0][1])


def with_cuts(rows: pa.Table, cuts: pa.ChunkedArray) -> pa.Table:
    """`cuts` has a list of line numbers, or null, for each row."""
    if cuts.null_count == len(cuts):
        return rows
    pairs = zip(rows["text"].to_pylist(), cuts.to_pylist(), strict=True)
    return with_texts(rows, [without_lines(text, cut) if cut else text for text, cut in pairs])


def take_new_measures(table: DocumentTable, cuts: Shelf) -> None:
    """The table `unstripped` keeps what the search for copies needs of the old ones."""
    table.create("stripped", table.numbered(cuts, MEASURES.names))
    table.execute(
        """INSERT INTO unstripped SELECT number, documents.characters, documents.text_hash
           FROM documents JOIN stripped USING (number)"""
    )
    table.replace_columns(MEASURES.names, "stripped")
    table.execute("DROP TABLE stripped")


def drop_emptied(table: DocumentTable) -> dict[str, float]:
    """Returns fields of the report, which tell of the documents that reached this step."""
    ((characters, alone, documents),) = table.execute(
        """SELECT coalesce(sum(unstripped.characters - documents.characters), 0),
                  count(*) FILTER (coalesce(host_pages, 1) = 1), count(*)
           FROM documents LEFT JOIN unstripped USING (number) LEFT JOIN pages USING (number)"""
    )
    table.drop(
        EMPTIED,
        """SELECT number, 'other pages of its host have every line', NULL
           FROM documents SEMI JOIN unstripped USING (number) WHERE size = 0""",
    )
    return {
        "boilerplate_characters": characters,
        "documents_alone_on_host": alone,
        "share_alone_on_host": alone / max(documents, 1),
    }
