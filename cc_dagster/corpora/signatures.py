"""A document's signature: all that the choice of rows and the report need to know of it, without its text.

Signatures depend on nothing but the documents, so every corpus of a destination shares them.
"""

import contextlib
import hashlib
import re
from collections.abc import Sequence
from importlib import metadata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.corpora.minhash import ALGORITHM, BANDS, SPACELESS, band_hashes
from cc_dagster.corpora.packs import Coverage, DamagedPack, rows_by_pack, write_pack
from cc_dagster.corpora.reading import Input, first_numbers, numbers_of, read_numbered
from cc_dagster.crawls.exclusions import places_of
from cc_dagster.crawls.surt import surt_key
from cc_dagster.store.base import PRIVATE, Store

BAND_COLUMNS = [f"band_{number}" for number in range(BANDS)]
MEASURES = pa.schema(
    {**dict.fromkeys(["size", "words", "characters"], pa.int64()), "text_hash": pa.binary(16)}
)
# What the choice of rows reads. The bands are matched apart from it.
FACTS = [
    *("id", "file_path", "language", "host", "url", "opt_out", "offset", "date"),
    *("url_hash", "id_hash", "refers_to_hash", "index_key", *MEASURES.names),
]
BAND_FIELDS = pa.schema(dict.fromkeys(BAND_COLUMNS, pa.uint64()))
_SCHEMA = pa.schema(
    [
        *((name, pa.int32()) for name in ("slot", "row")),
        *((name, pa.string()) for name in ("id", "file_path", "language", "host", "url", "opt_out")),
        *((name, pa.int64()) for name in ("offset", "date")),
        *((name, pa.uint64()) for name in ("url_hash", "id_hash", "refers_to_hash", "index_key")),
        *MEASURES,
        *BAND_FIELDS,
    ]
)
_SPACELESS_RUN = re.compile(f"[{''.join(f'{chr(first)}-{chr(last)}' for first, last in SPACELESS)}]+")
_WIDE_PUNCTUATION = re.compile("[\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f]")


def signatures_folder(documents_folder: str) -> str:
    """Among the documents' own records, so that `remove` takes the signatures with them."""
    return f"{earlier_signatures_folder(documents_folder)}-v2"


def earlier_signatures_folder(documents_folder: str) -> str:
    """Those of an earlier release have the same bands, and fewer other columns."""
    return f"{PRIVATE}/{documents_folder}/signatures/{ALGORITHM}"


def sign(store: Store, batch: Sequence[Input], earlier: Coverage) -> int:
    """Store these files' signatures as one pack. Returns how many it had to hash. This runs in a worker."""
    firsts = first_numbers(batch)
    known = _earlier_bands(store, batch, earlier)

    def signatures(rows: pa.Table) -> pa.Table:
        texts = rows["text"].to_pylist()
        places = places_of(rows)
        bands = bands_of(texts) if known is None else _columns(known.take(numbers_of(rows, firsts)))
        columns = {
            **{name: rows[name] for name in ("slot", "row", "id", "file_path", "language", "offset")},
            **_columns(places),
            **measures_of(texts),
            **bands,
            "date": rows["date"].cast(pa.int64()),
            "opt_out": pc.binary_join(rows["opt_out"], ", "),
            "index_key": pa.array(map(_index_key, rows["url"].to_pylist()), pa.uint64()),
        }
        return pa.table(columns, schema=_SCHEMA)

    tables = map(signatures, read_numbered(store, batch, details=True))
    about = {"rensa": metadata.version("rensa")}
    write_pack(store, signatures_folder(batch[0].folder), batch, _SCHEMA, tables, about)
    return int(firsts[-1]) if known is None else 0


def bands_of(texts: Sequence[str]) -> dict[str, pa.Array]:
    bands = band_hashes(texts).T.copy()
    return {name: pa.array(band, mask=band == 0) for name, band in zip(BAND_COLUMNS, bands, strict=True)}


def measures_of(texts: Sequence[str]) -> dict[str, pa.Array]:
    """The columns of `MEASURES`. `size` is in bytes."""
    encoded = [text.encode() for text in texts]
    return {
        "size": pa.array(map(len, encoded), pa.int64()),
        "words": pa.array(map(_count_words, texts), pa.int64()),
        "characters": pa.array(map(len, texts), pa.int64()),
        "text_hash": pa.array([hashlib.sha256(data).digest()[:16] for data in encoded], pa.binary(16)),
    }


def short_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def _count_words(text: str) -> int:
    """Words lie between spaces. In scripts that are written without spaces, each character counts."""
    if text.isascii():
        return len(text.split())
    rest, runs = _SPACELESS_RUN.subn(" ", text)
    spaceless = len(text) - len(rest) + runs
    return spaceless + len((_WIDE_PUNCTUATION.sub(" ", rest) if runs else rest).split())


def _index_key(url: str) -> int:
    try:
        return short_hash(surt_key(url))
    except ValueError:
        return short_hash(url)


def _earlier_bands(store: Store, batch: Sequence[Input], earlier: Coverage) -> pa.Table | None:
    """In the order of the documents, if every file has them."""
    if all(file.sha256 in earlier for file in batch):
        with contextlib.suppress(DamagedPack):
            rows = pa.concat_tables(rows_by_pack(store, earlier, batch, ["row", *BAND_COLUMNS]))
            return rows.take(np.argsort(numbers_of(rows, first_numbers(batch)))).select(BAND_COLUMNS)
    return None


def _columns(rows: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(rows.column_names, rows.columns, strict=True))
