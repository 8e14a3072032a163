"""The cursors of 0.2.0 and 0.3.0, which name whole sources, and single pages only by their offsets."""

import contextlib
import hashlib
import json
import re
from collections.abc import Collection, Iterable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.core.errors import InputError
from cc_dagster.feeds.cursor import ANY_STATE, RECORDS, Committed, Cursor
from cc_dagster.queries.folder import parse_rows
from cc_dagster.queries.snapshots import stored_snapshots_of_pages
from cc_dagster.sources.examining import UNREADABLE
from cc_dagster.sources.manifest import Source, stem_and_identity
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format
from cc_dagster.store.journaled import JournaledTable

Addresses = list[tuple[str, int]]  # Common Crawl's file, and the record's offset in it

_FORMAT = Format(version=1)
_SOURCES = pa.schema({"source": pa.string(), "path": pa.string(), "committed_at": pa.int64()})
_PAGES = pa.schema(
    {"path": pa.string(), "crawl": pa.string(), "records": pa.string(), "committed_at": pa.int64()}
)
_FOLDERS = ("journals/feeds", "feeds", "journals/feed-pages", "feed-pages")
_CONSUMER = re.compile(rf"{re.escape(PRIVATE)}/(?:{'|'.join(_FOLDERS)})/([a-z0-9][a-z0-9_-]*)/")


def convert_cursors(store: Store) -> None:
    """A damaged cursor is left as it is, and stops only its own consumer."""
    paths = (path for folder in _FOLDERS for path in store.list(f"{PRIVATE}/{folder}"))
    for consumer in {found[1] for found in map(_CONSUMER.match, paths) if found}:
        with contextlib.suppress(InputError):
            convert_cursor(store, consumer)


def convert_cursor(store: Store, consumer: str) -> None:
    """Raises InputError if the consumer's old cursor is damaged."""
    old_paths = [path for folder in _FOLDERS for path in store.list(f"{PRIVATE}/{folder}/{consumer}")]
    if not old_paths:
        return
    cursor = Cursor(store, consumer)
    sources = _rows(cursor, f"feeds/{consumer}", _SOURCES)
    files = [Committed.without_list(row["path"], row["source"]) for row in sources]
    pages = {
        row["path"]: [
            (key, offset) for key, offsets in json.loads(row["records"]).items() for offset in offsets
        ]
        for row in _rows(cursor, f"feed-pages/{consumer}", _PAGES)
    }
    pages |= _addresses_of(store, {file.path for file in files if file.is_of_pages} - pages.keys())
    files = [file for file in files if not file.is_of_pages]
    for path, addresses in pages.items():
        name = hashlib.sha256(path.encode()).hexdigest()[:32]
        rows = [{"file_path": key, "offset": offset} for key, offset in addresses]
        cursor.write_list(name, [pa.Table.from_pylist(rows, RECORDS)])
        files.append(Committed(path, "", ANY_STATE, name))
    if files:
        cursor.commit(files, at=0)
        cursor.compact()
    store.delete(old_paths)


def _rows(cursor: Cursor, folder: str, schema: pa.Schema) -> Iterable[dict[str, Any]]:
    path = f"{PRIVATE}/{folder}/cursor.parquet"
    table = JournaledTable(
        cursor.store,
        path,
        _FORMAT,
        schema,
        lambda rows: [rows["committed_at"]],
        remedy_for_loss=cursor.remedy,
    )
    return (row for batch in table.batches() for row in batch.to_pylist())


def _addresses_of(store: Store, paths: Collection[str]) -> dict[str, Addresses]:
    """The records of these documents files or, for a removed one, all the records of its source."""
    addresses = {}
    for path in paths:
        with contextlib.suppress(*UNREADABLE), store.local_copy(path) as file:
            addresses[path] = _pairs(pq.ParquetFile(file).read(), "file_path", "offset")
    removed = {stem_and_identity(path)[1]: path for path in paths if path not in addresses}
    for files in stored_snapshots_of_pages(store) if removed else ():
        for key, sha256, records in zip(files["path"], files["sha256"], files["records"], strict=True):
            gone = removed.pop(Source(key.as_py(), sha256.as_py()).identity, None)
            found = gone and parse_rows(records.as_py(), gone)
            if gone and found:
                addresses[gone] = _pairs(found[0], "warc_filename", "warc_record_offset")
    return addresses


def _pairs(rows: pa.Table, key: str, offset: str) -> Addresses:
    return list(zip(rows[key].to_pylist(), rows[offset].to_pylist(), strict=True))
