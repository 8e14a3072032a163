"""A document's signature: all that the choice of rows and the report need to know of it, without its text.

Signatures depend on nothing but the documents, so every corpus of a destination shares them.
"""

import hashlib
import re
from collections.abc import Sequence
from importlib import metadata

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.corpora.reading import Input
from cc_dagster.corpora.texts.minhash import ALGORITHM, BANDS, SPACELESS, band_hashes
from cc_dagster.corpora.work.cache import write_pack
from cc_dagster.corpora.work.row_reader import POSITION, RowReader
from cc_dagster.crawls.exclusions import places_of
from cc_dagster.crawls.surt import page_key
from cc_dagster.documents.schema import SCHEMA as DOCUMENT_SCHEMA
from cc_dagster.store.base import PRIVATE, Store

BAND_COLUMNS = [f"band_{number}" for number in range(BANDS)]
BAND_FIELDS = pa.schema(dict.fromkeys(BAND_COLUMNS, pa.uint64()))
OF_A_TEXT = pa.schema(
    [
        *((name, pa.int64()) for name in ("size", "words", "characters")),
        ("text_hash", pa.binary(16)),
        *BAND_FIELDS,
    ]
)
"""The part of a signature that an edit of the text changes."""
PLACES = pa.schema(
    {
        "url": pa.string(),
        "host": pa.string(),
        **dict.fromkeys(["url_hash", "id_hash", "refers_to_hash"], pa.uint64()),
    }
)
"""The part by which an exclusion can name a page."""

_COPIED = ["id", "file_path", "language", "offset"]
_SCHEMA = pa.schema(
    [
        *POSITION,
        *map(DOCUMENT_SCHEMA.field, _COPIED),
        *PLACES,
        *OF_A_TEXT,
        ("date", pa.int64()),
        ("opt_out", pa.string()),
        ("page_key", pa.uint64()),
    ]
)
_SPACELESS_RUN = re.compile(f"[{''.join(f'{chr(first)}-{chr(last)}' for first, last in SPACELESS)}]+")
_WIDE_PUNCTUATION = re.compile("[\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f]")


def signatures_folder(documents_folder: str) -> str:
    """Where signatures lie: among the documents' own records, so that `remove` takes them too."""
    return f"{PRIVATE}/{documents_folder}/signatures/{ALGORITHM}-v3"


def sign(store: Store, batch: Sequence[Input]) -> int:
    """Store these files' signatures as one pack, and return their number. This runs in a worker."""

    def signatures(rows: pa.Table) -> pa.Table:
        texts = rows["text"].to_pylist()
        places = places_of(rows)
        columns = {
            **{name: rows[name] for name in [*POSITION.names, *_COPIED]},
            **{name: places[name] for name in PLACES.names},
            **measures_of(texts),
            **bands_of(texts),
            "date": rows["date"].cast(pa.int64()),
            "opt_out": pc.binary_join(rows["opt_out"], ", "),
            "page_key": pa.array(map(_page_key, rows["url"].to_pylist()), pa.uint64()),
        }
        return pa.table(columns, schema=_SCHEMA)

    reader = RowReader(store, batch, [*_COPIED, "text", "url", "refers_to", "date", "opt_out"])
    about = {"rensa": metadata.version("rensa")}
    write_pack(
        store, signatures_folder(batch[0].folder), batch, _SCHEMA, map(signatures, reader.tables()), about
    )
    return sum(file.rows for file in batch)


def bands_of(texts: Sequence[str]) -> dict[str, pa.Array]:
    bands = band_hashes(texts).T.copy()
    return {name: pa.array(band, mask=band == 0) for name, band in zip(BAND_COLUMNS, bands, strict=True)}


def measures_of(texts: Sequence[str]) -> dict[str, pa.Array]:
    """The columns of `OF_A_TEXT` before the bands. `size` is in bytes."""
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


def _page_key(url: str) -> int:
    try:
        return short_hash(page_key(url))
    except ValueError:
        return short_hash(url)
