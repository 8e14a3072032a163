"""Finding the documents that have a MinHash band in common, one partition of the bands' values at a time.

All documents take part, so the result serves both the copies of excluded pages and the duplicates.
The documents with one value in one band are a bucket.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from cc_dagster.corpora.exchange import RECEIVER, Exchange, receive
from cc_dagster.corpora.minhash import BANDS
from cc_dagster.corpora.packs import Coverage, rows_by_pack
from cc_dagster.corpora.reading import Input, Numbers, first_numbers, numbers_of
from cc_dagster.corpora.signatures import BAND_COLUMNS
from cc_dagster.corpora.table import DocumentTable
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.store.base import Store

# A `form` is twice a document's number. It is one more for the text of an excluded page before stripping.
_BANDS = pa.schema({"form": pa.int64(), "band": pa.int8(), "value": pa.uint64()})
_MATCHES = pa.schema({"form": pa.int64(), "bucket": pa.int64()})


def band_rows(
    store: Store,
    batch: Sequence[Input],
    first_document: int,
    partitions: int,
    signatures: Coverage,
    cuts: Coverage,
    exclusions: Exclusions,
) -> Iterator[pa.Table]:
    """What one block sends. This runs in a worker."""
    firsts = first_numbers(batch)
    is_stripped = np.zeros(firsts[-1], np.bool_)
    columns = ["row", *BAND_COLUMNS]
    for rows in rows_by_pack(store, cuts, batch, columns) if cuts else ():
        numbers = numbers_of(rows, firsts)
        is_stripped[numbers] = True
        yield from _by_band(rows, 2 * (first_document + numbers), partitions)
    for rows in rows_by_pack(store, signatures, batch, None if len(exclusions) else columns):
        numbers = numbers_of(rows, firsts)
        is_wanted = ~is_stripped[numbers] | exclusions.match(rows).pages
        forms = 2 * (first_document + numbers) + is_stripped[numbers]
        yield from _by_band(rows.filter(is_wanted), forms[is_wanted], partitions)


def _by_band(rows: pa.Table, forms: Numbers, partitions: int) -> Iterator[pa.Table]:
    for band, name in enumerate(BAND_COLUMNS):
        values = rows[name].drop_null().to_numpy()
        own = pa.table([forms[rows[name].is_valid()], np.full(len(values), band, np.int8), values], _BANDS)
        yield own.append_column(RECEIVER, [(values % np.uint64(partitions)).astype(np.int32)])


def match_partition(table: DocumentTable, bands: Exchange, matches: Exchange, partition: int) -> None:
    store = table.store
    table.create("bands", receive(store, bands.slices_for(store, [partition])[partition], _BANDS))
    found = table.stream(
        f"""SELECT form, lowest * {BANDS} + band AS bucket, 0 AS {RECEIVER} FROM bands JOIN (
                SELECT band, value, min(form) AS lowest FROM bands GROUP BY ALL HAVING count(*) > 1
            ) USING (band, value)""",
        _MATCHES.append(pa.field(RECEIVER, pa.int32())),
    )
    matches.send(store, partition, found)
    table.execute("DROP TABLE bands")


def load_matches(table: DocumentTable, matches: Exchange | None) -> None:
    """Fills the table `matches` with the members of every bucket that has several.

    `lowest` is the bucket's first member, and `is_led_by_unstripped` tells of that one's form.
    """
    slices = matches.slices_for(table.store, [0])[0] if matches else []
    columns = f"""form // 2 AS number, form % 2 = 1 AS is_unstripped, bucket,
                  bucket // {2 * BANDS} AS lowest, bucket // {BANDS} % 2 = 1 AS is_led_by_unstripped"""
    table.create("matches", receive(table.store, slices, _MATCHES), columns)
