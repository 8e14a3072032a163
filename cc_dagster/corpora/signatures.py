"""A document's signature: all that exclusion and deduplication need to know of it, without its text.

Signatures depend on nothing but the documents, so every corpus of a destination shares them.
"""

import hashlib
from collections.abc import Iterable, Sequence
from importlib import metadata

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.corpora.minhash import ALGORITHM, BANDS, band_hashes
from cc_dagster.corpora.packs import write_pack
from cc_dagster.corpora.reading import Input, read_numbered
from cc_dagster.crawls.exclusions import places_of
from cc_dagster.store.base import PRIVATE, Store

BAND_COLUMNS = [f"band_{number}" for number in range(BANDS)]
TEXT_HASH = pa.binary(16)
_SCHEMA = pa.schema(
    {
        "slot": pa.int32(),
        "row": pa.int32(),
        **dict.fromkeys(["id", "file_path", "language", "host", "url"], pa.string()),
        **dict.fromkeys(["offset", "date", "size"], pa.int64()),
        **dict.fromkeys(["url_hash", "id_hash", "refers_to_hash", *BAND_COLUMNS], pa.uint64()),
        "text_hash": TEXT_HASH,
    }
)


def signatures_folder(documents_folder: str) -> str:
    """Among the documents' own records, so that `remove` takes the signatures with them."""
    return f"{PRIVATE}/{documents_folder}/signatures/{ALGORITHM}"


def sign(store: Store, batch: Sequence[Input]) -> None:
    """Store the signatures of these files as one pack. This runs in a worker."""
    tables = map(_signatures, read_numbered(store, batch))
    about = {"rensa": metadata.version("rensa")}
    write_pack(store, signatures_folder(batch[0].folder), batch, _SCHEMA, tables, about)


def text_hashes(texts: Iterable[str]) -> pa.Array:
    return pa.array([hashlib.sha256(text.encode()).digest()[:16] for text in texts], TEXT_HASH)


def _signatures(rows: pa.Table) -> pa.Table:
    texts, places = rows["text"].to_pylist(), places_of(rows)
    bands = band_hashes(texts).T.copy()
    columns = {
        **{name: rows[name] for name in ("slot", "row", "id", "file_path", "language", "offset")},
        **{name: places[name] for name in places.column_names},
        **{name: pa.array(band, mask=band == 0) for name, band in zip(BAND_COLUMNS, bands, strict=True)},
        "date": rows["date"].cast(pa.int64()),
        "size": pc.binary_length(rows["text"]).cast(pa.int64()),
        "text_hash": text_hashes(texts),
    }
    return pa.table(columns, schema=_SCHEMA)
