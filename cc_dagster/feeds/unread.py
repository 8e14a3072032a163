"""Finding the documents that a consumer has not had, down to single records."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow.parquet as pq

from cc_dagster.documents.holdings import DocumentsFile, DocumentsHolding
from cc_dagster.feeds.cursor import Cursor, Records
from cc_dagster.queries.folder import parse_rows
from cc_dagster.queries.snapshots import SUBSET as PAGES_SUBSET, stored_snapshots_of_pages
from cc_dagster.sources.examining import UNREADABLE
from cc_dagster.sources.manifest import Source, stem_and_identity
from cc_dagster.sources.outputs import folder_parts
from cc_dagster.store.base import Store

RecordAddress = tuple[str, int]


class Unread(NamedTuple):
    """A documents file to hand out, as JSON values. `new_rows` is None if all its rows are new."""

    crawl: str
    path: str
    size: int
    sha256: str
    source: str
    source_sha256: str
    row_digest: str | None
    new_rows: list[int] | None = None
    records: Records | None = None  # all of them, for a file of pages


class UnreadFinder:
    """`damaged` gets the files that are held back, with what is wrong with each."""

    def __init__(self, cursor: Cursor) -> None:
        self.damaged: dict[str, str] = {}
        self._cursor = cursor
        self._store = cursor.store
        self._files_of_pages = cursor.files_of_pages()

    def find(self, holdings: Sequence[DocumentsHolding]) -> Iterator[Unread]:
        """In the order in which they must be committed, since each counts on the records of those before."""
        self._note_records_of_earlier_release()
        by_crawl = defaultdict(list)
        for holding in holdings:
            by_crawl[holding.crawl_subset.crawl].append(holding)
        for crawl in sorted(by_crawl):
            yield from self._of_crawl(crawl, by_crawl[crawl])

    def _of_crawl(self, crawl: str, holdings: Sequence[DocumentsHolding]) -> Iterator[Unread]:
        whole_files = self._cursor.sources(f"/crawl={crawl}/")
        whole = self._newest([one for one in holdings if one.crawl_subset.subset != PAGES_SUBSET])
        whole = sorted(file for file in whole if file.source.key not in whole_files)
        pages = self._newest([one for one in holdings if one.crawl_subset.subset == PAGES_SUBSET])
        pages = [file for file in pages if file.path not in self._files_of_pages]
        if not (whole or pages):
            return
        had = self._cursor.records_of(crawl)
        for file in self._sound(whole):
            whole_files[file.source.key] = file.path
            with self._holding_back(file):
                addresses = _addresses(self._store, file.path) if file.source.key in had else []
                yield _unread(crawl, file, addresses, had)
        # The query that ran last comes first, so that its files are the ones to be handed out whole.
        last_written = {
            _folder(file): file.written_at for file in sorted(pages, key=lambda one: one.written_at)
        }
        for file in self._sound(sorted(pages, key=lambda one: (-last_written[_folder(one)], one.path))):
            with self._holding_back(file):
                addresses = _addresses(self._store, file.path)
                for key in {key for key, _ in addresses} & whole_files.keys():
                    with contextlib.suppress(*UNREADABLE):  # they were removed since, so nothing is known
                        had[key].update(offset for _, offset in _addresses(self._store, whole_files.pop(key)))
                yield _unread(crawl, file, addresses, had)._replace(records=_as_records(addresses))
                for key, offset in addresses:
                    had[key].add(offset)

    def _newest(self, holdings: Sequence[DocumentsHolding]) -> list[DocumentsFile]:
        """For each source, the file that was extracted last."""
        newest: dict[str, DocumentsFile] = {}
        for holding in holdings:
            for file in holding.current_files():
                if file.written_at >= newest.get(file.source.key, file).written_at:
                    newest[file.source.key] = file
        return list(newest.values())

    def _sound(self, files: Sequence[DocumentsFile]) -> list[DocumentsFile]:
        self.damaged |= {file.path: file.damage for file in files if file.damage}
        return [file for file in files if not file.damage]

    @contextlib.contextmanager
    def _holding_back(self, file: DocumentsFile) -> Iterator[None]:
        try:
            yield
        except UNREADABLE:
            self.damaged[file.path] = "it cannot be read, which `cc-dagster verify` confirms"

    def _note_records_of_earlier_release(self) -> None:
        """Its cursor names the files of pages that were committed, but not the records in them."""
        committed = self._cursor.sources(f"/subset={PAGES_SUBSET}/").values()
        folders = {path: folder_parts(path) for path in committed}
        crawls = {path: parts[0].crawl for path, parts in folders.items() if parts}
        to_note = crawls.keys() - self._files_of_pages
        addresses = {}
        for path in to_note:
            with contextlib.suppress(*UNREADABLE):
                addresses[path] = _addresses(self._store, path)
        addresses |= _addresses_in_snapshots(self._store, to_note - addresses.keys())
        self._cursor.commit(
            {}, [(path, crawls[path], _as_records(addresses.get(path, []))) for path in to_note]
        )
        self._files_of_pages |= to_note


def _unread(
    crawl: str, file: DocumentsFile, addresses: Sequence[RecordAddress], had: Mapping[str, set[int]]
) -> Unread:
    new_rows = [row for row, (key, offset) in enumerate(addresses) if offset not in had.get(key, ())]
    unread = Unread(crawl, file.path, file.size, file.sha256, *file.source, file.row_digest)
    return unread if len(new_rows) == len(addresses) else unread._replace(new_rows=new_rows)


def _folder(file: DocumentsFile) -> str:
    return file.path.rpartition("/")[0]


def _addresses(store: Store, path: str) -> list[RecordAddress]:
    """Where Common Crawl keeps the record of each row."""
    with store.local_copy(path) as file, pq.ParquetFile(file, page_checksum_verification=True) as parquet:
        rows = parquet.read(["file_path", "offset"], use_threads=False)
    return list(zip(rows["file_path"].to_pylist(), rows["offset"].to_pylist(), strict=True))


def _addresses_in_snapshots(store: Store, paths: set[str]) -> dict[str, list[RecordAddress]]:
    """For documents files that were removed: all the records of their sources."""
    if not paths:
        return {}
    by_identity = {stem_and_identity(path)[1]: path for path in paths}
    addresses = {}
    for files in stored_snapshots_of_pages(store):
        for key, sha256, records in zip(files["path"], files["sha256"], files["records"], strict=True):
            path = by_identity.pop(Source(key.as_py(), sha256.as_py()).identity, None)
            found = path and parse_rows(records.as_py(), path)
            if path and found:
                columns = (found[0][name].to_pylist() for name in ("warc_filename", "warc_record_offset"))
                addresses[path] = list(zip(*columns, strict=True))
    return addresses


def _as_records(addresses: Sequence[RecordAddress]) -> Records:
    records = defaultdict(list)
    for key, offset in addresses:
        records[key].append(offset)
    return dict(records)
