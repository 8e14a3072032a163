"""The signatures of the texts that a step has edited, by which later steps see the new texts."""

import itertools
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.corpora.texts.minhash import ALGORITHM
from cc_dagster.corpora.work.cache import Shelf, write_pack
from cc_dagster.corpora.work.passes import Batch
from cc_dagster.corpora.work.signatures import BAND_COLUMNS, BAND_FIELDS, OF_A_TEXT, bands_of, measures_of
from cc_dagster.corpora.work.table import DocumentTable
from cc_dagster.store.base import PRIVATE

_KNOWN = pa.schema([OF_A_TEXT.field("text_hash"), *BAND_FIELDS])
_MEMORY = "edited bands"  # no filter can have this name


def _bands_folder(documents_folder: str) -> str:
    return f"{PRIVATE}/{documents_folder}/signatures/{ALGORITHM}-edited"


EDITED_BANDS = {_MEMORY: Shelf(_bands_folder)}
"""The memory that a pass needs for a `Signer`."""


class Signer:
    """Signs a batch's edited texts. It remembers their bands, so that no later build hashes them again."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._known = pa.concat_tables([_KNOWN.empty_table(), *batch.remembered(_MEMORY)])
        self._new = _KNOWN.empty_table()

    def sign(self, texts: Sequence[str]) -> list[pa.Array | pa.ChunkedArray]:
        """The columns of `OF_A_TEXT`."""
        measures = measures_of(texts)
        hashes = measures["text_hash"]
        found = self._known.filter(pc.is_in(self._known["text_hash"], hashes))
        is_new = pc.invert(pc.is_in(hashes, found["text_hash"].combine_chunks()))
        bands = bands_of(list(itertools.compress(texts, is_new.to_pylist())))
        new = pa.table([hashes.filter(is_new), *bands.values()], _KNOWN)
        self._new = pa.concat_tables([self._new, new])
        both = pa.concat_tables([found, new])
        positions = pc.index_in(hashes, both["text_hash"].combine_chunks())
        return [*measures.values(), *both.select(BAND_COLUMNS).take(positions).columns]

    def save(self) -> None:
        if self._new.num_rows:
            files = self._batch.files
            write_pack(self._batch.store, _bands_folder(files[0].folder), files, _KNOWN, [self._new], {})


def take_edits(table: DocumentTable, edited: str) -> None:
    """Give the documents their new signatures. `edited` is a table with their `number` and `OF_A_TEXT`."""
    ((count,),) = table.execute(
        f"INSERT INTO earlier_texts SELECT number, text_hash FROM documents SEMI JOIN {edited} USING (number)"
    )
    if count:
        columns = ", ".join(
            f"if(edited.number IS NULL, documents.{name}, edited.{name}) AS {name}"
            for name in OF_A_TEXT.names
        )
        table.execute(
            f"""CREATE OR REPLACE TABLE documents AS SELECT documents.* REPLACE ({columns})
                FROM documents LEFT JOIN {edited} AS edited ON documents.number = edited.number"""
        )
