"""Erasing taken-down pages from a corpus. A version that holds one is deleted, since it never changes."""

import contextlib
import hashlib
import io
import json
import zipfile
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cc_dagster.corpora.texts.copies import near_copies
from cc_dagster.corpora.versions import CARD, LOCK, Versions
from cc_dagster.inventory.erasure import Erasure, Search, Sighting
from cc_dagster.inventory.holding import StoredFile
from cc_dagster.inventory.removal import remove_empty_folders
from cc_dagster.jobs.takedowns import Takedowns
from cc_dagster.queries.erasing import rows_without_pages
from cc_dagster.store.base import Store

_OF_A_SAMPLE = pa.schema(dict.fromkeys(("url", "id", "text"), pa.string()))


def sightings(store: Store, folder: str, search: Search) -> Iterator[Sighting]:
    """A version also holds a page if its condition spells the URL, since its lock file needs that."""
    for path in sorted(store.list(folder)):
        if path.endswith(".parquet"):
            yield from search.in_file(store, path)
    with contextlib.suppress(zipfile.BadZipFile, FileNotFoundError, LookupError, ValueError):
        with store.local_copy(f"{folder}/{LOCK}") as file, zipfile.ZipFile(file) as lock:
            where = json.loads(lock.read("corpus.json"))["where"] or ""
        if "/" in where and search.takedowns.scrub(where) != where:
            yield Sighting.of(f"{folder}/{LOCK}", pa.table({"url": pa.nulls(1, pa.string())}))


def erase_version(versions: Versions, version: str, erasure: Erasure, *, holds_a_page: bool) -> None:
    store = erasure.store
    folder = versions.folder(version)
    if not (holds_a_page or erasure.replaced(folder, version)):
        _scrub_card_and_lock(versions, version, erasure)
        return
    with contextlib.suppress(ImportError, pa.ArrowException):  # without the extra, or damaged, it just goes
        from cc_dagster.corpora.changes import keep_outline

        keep_outline(store, versions.name, version)  # so that `changes` can still start from it
    erasure.note(folder, version, None)  # once its files are gone, only this tells a rerun to finish
    paths = list(store.list(folder))
    store.delete(paths)
    if store.is_local:
        remove_empty_folders(store, paths)
    latest = versions.latest()
    if not latest or latest.version == version:
        store.delete(versions.files_of_last_build())
    store.delete([versions.record_path(version)])


def erase_from_last_build(versions: Versions, erasure: Erasure) -> None:
    """Take the pages out of the sample, and their URLs out of the ledger and of any other file beside it."""
    store = erasure.store
    takedowns = erasure.takedowns
    for path in versions.files_of_last_build():
        data = store.read(path)
        if not data:
            continue
        try:
            if path.endswith(".parquet"):
                erased = _ledger_without_urls(data, takedowns)
            elif path == versions.sample:
                erased = _sample_without_pages(data, takedowns)
            else:
                erased = takedowns.scrub(data.decode()).encode()
        except (
            pa.ArrowException,
            OSError,
            ValueError,
            LookupError,
        ):  # damaged, and the next build replaces it
            store.delete([path])
            continue
        if erased != data:
            store.write(path, erased)


def _ledger_without_urls(data: bytes, takedowns: Takedowns) -> bytes:
    rows = pq.read_table(pa.BufferReader(data), use_threads=False)
    is_named = takedowns.covers(rows) & rows["url"].is_valid().to_numpy()
    if not is_named.any():
        return data
    for name in ("url", "crawl"):
        rows = rows.set_column(rows.column_names.index(name), name, pc.if_else(is_named, None, rows[name]))
    return _as_parquet(rows)


def _sample_without_pages(data: bytes, takedowns: Takedowns) -> bytes:
    lines = [line for line in data.split(b"\n") if line]
    rows = pa.Table.from_pylist(list(map(json.loads, lines)), _OF_A_SAMPLE)
    going = takedowns.covers(rows) | near_copies(takedowns.prints, rows["text"].fill_null("").to_pylist())
    return b"".join(line + b"\n" for line, goes in zip(lines, going, strict=True) if not goes)


def _scrub_card_and_lock(versions: Versions, version: str, erasure: Erasure) -> None:
    """They can name a page that the build read and dropped. A rebuild does not need its URL."""
    store = erasure.store
    takedowns = erasure.takedowns
    for name in (CARD, LOCK):
        path = f"{versions.folder(version)}/{name}"
        data = store.read(path) or b""
        if name == CARD:
            scrubbed = takedowns.scrub(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        else:
            scrubbed = _lock_without_urls(data, takedowns)
        if scrubbed == data:
            continue
        record = versions.read(version)
        if record:  # first, so that a rerun after a kill still finds something to do
            new = StoredFile(path, len(scrubbed), hashlib.sha256(scrubbed).hexdigest())
            files = [new if file.path == path else file for file in record.files]
            versions.write(version, replace(record, files=files))
        store.write(path, scrubbed)


def _lock_without_urls(data: bytes, takedowns: Takedowns) -> bytes:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as lock:
            members = {name: lock.read(name) for name in lock.namelist()}
    except zipfile.BadZipFile:
        return data
    scrubbed = {
        name: _pages_without_urls(member, takedowns) if name.startswith("documents/") else member
        for name, member in members.items()
    }
    if scrubbed == members:
        return data
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w") as lock:
        for name, member in scrubbed.items():
            lock.writestr(zipfile.ZipInfo(name), member)
    return sink.getvalue()


def _pages_without_urls(data: bytes, takedowns: Takedowns) -> bytes:
    files = pq.read_table(pa.BufferReader(data), use_threads=False)
    records = files["records"].to_pylist()
    scrubbed = [rows_without_pages(each, takedowns, have_left=False) for each in records]
    if scrubbed == records:
        return data
    field = files.schema.field("records")
    return _as_parquet(
        files.set_column(files.column_names.index("records"), field, pa.array(scrubbed, field.type))
    )


def _as_parquet(rows: pa.Table) -> bytes:
    """With the metadata that the table was read with."""
    sink = io.BytesIO()
    pq.write_table(rows, sink, compression="zstd", write_page_checksum=True)
    return sink.getvalue()
