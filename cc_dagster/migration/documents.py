"""The record of a recipe's files as 0.1.0 kept it: in one table, with no source, recipe or row digest."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.core.concurrency import stop_check
from cc_dagster.core.files import file_sha256
from cc_dagster.crawls.keys import base_name
from cc_dagster.migration.preview import Preview
from cc_dagster.sources.examining import UNREADABLE, DamagedOutput, read_whole
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format
from cc_dagster.store.journaled import COMPACT_PATIENCE, JournaledTable, is_journal

SCHEMA = pa.schema(
    {"path": pa.string(), "size": pa.int64(), "sha256": pa.string(), "counts": pa.string(), "at": pa.int64()}
)
_FORMAT = Format(version=1)
_TABLE = re.compile(r"(documents/crawl=[^/]+/subset=[^/]+/recipe=[^/]+)(/index-[^/]*)?/[^/]+$")
_SECTION_NAME_LENGTH = 16
_READ_AT_ONCE = 4
_ENOUGH = ("row_digest", "damage")


class Row(NamedTuple):
    """One documents file. `counts` is JSON, and the row with the later `at` counts."""

    path: str
    size: int
    sha256: str
    counts: str
    at: int


def convert_documents_manifests(store: Store) -> None:
    """Divide each undivided table into sections, and complete each row from its file."""
    for folder, section in _stored_tables(store):
        if not section:
            _divide(store, folder)
    for folder, section in _stored_tables(store):
        _complete(_table(store, folder, section))


def all_rows(store: Store) -> Iterator[Row]:
    """The rows of every recipe."""
    for folder, section in _stored_tables(store):
        yield from _rows(_table(store, folder, section))


def _stored_tables(store: Store) -> list[tuple[str, str]]:
    """The recipe's folder and the section of each. The undivided table's section is empty."""
    paths = [path for path in store.list(f"{PRIVATE}/documents") if path.endswith("/index.parquet")]
    paths += filter(is_journal, store.list(f"{PRIVATE}/journals/documents"))
    return sorted({(found[1], found[2] or "") for found in map(_TABLE.search, paths) if found})


def _table(store: Store, folder: str, section: str) -> JournaledTable:
    path = f"{PRIVATE}/{folder}{section}/index.parquet"
    return JournaledTable(store, path, _FORMAT, SCHEMA, lambda table: [table["at"]])


def _rows(table: JournaledTable) -> Iterator[Row]:
    for batch in table.batches():
        yield from (Row(**row) for row in batch.to_pylist())


def _divide(store: Store, folder: str) -> None:
    undivided = _table(store, folder, "")
    sections = defaultdict(list)
    for row in _rows(undivided):
        sections[f"/index-{base_name(row.path)[:_SECTION_NAME_LENGTH]}"].append(row)
    for section, rows in sections.items():
        _table(store, folder, section).commit(rows)
    # The journals of the sections lie below those of the undivided table.
    store.delete(path for path in undivided.stored_paths() if "/index-" not in path.rpartition(folder)[2])


def _complete(table: JournaledTable) -> None:
    lacking = [row for row in _rows(table) if not any(map(json.loads(row.counts).get, _ENOUGH))]
    if not lacking:
        return
    check = stop_check()
    pool = ThreadPoolExecutor(_READ_AT_ONCE)
    try:
        for row in pool.map(partial(_completed, table.store), lacking):
            table.append([row])  # one by one, so that no file is read again after a kill
            check()
    finally:
        pool.shutdown(cancel_futures=True)
    table.compact(patience=COMPACT_PATIENCE)


def _completed(store: Store, row: Row) -> Row:
    try:
        facts = _read_footer(store, row) if isinstance(store, Preview) else _read_file(store, row)
    except FileNotFoundError:
        facts = {**json.loads(row.counts), "damage": "the file is missing"}
    except DamagedOutput as damage:
        facts = {**json.loads(row.counts), "damage": str(damage)}
    return row._replace(counts=json.dumps(facts), at=row.at + 1)


def _read_file(store: Store, row: Row) -> dict[str, Any]:
    with store.local_copy(row.path) as file:
        if file_sha256(file) != row.sha256:  # these files have no checksums inside
            raise DamagedOutput("the file's sha256 differs")
        return read_whole(file, store.location(row.path))


def _read_footer(store: Store, row: Row) -> dict[str, Any]:
    """A preview is made again by every `status`, so it reads no rows, and does without their digest."""
    length = int.from_bytes(store.read_range(row.path, row.size - 8, row.size - 4), "little")
    footer = store.read_range(row.path, max(0, row.size - 8 - length), row.size)
    try:
        metadata = pq.read_metadata(pa.BufferReader(footer)).metadata
        return {**_FORMAT.read_metadata(metadata, store.location(row.path)), "row_digest": ""}
    except UNREADABLE:
        raise DamagedOutput("the file cannot be read") from None
