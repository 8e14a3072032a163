"""Records that the destination already holds, for any query or in whole WARC files."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from isal import isal_zlib

from cc_dagster.core.concurrency import stop_check
from cc_dagster.core.errors import StorageError
from cc_dagster.queries.folder import CheckedRecord, QueryFolder, pages_of, parse_rows
from cc_dagster.queries.hits import Hit
from cc_dagster.queries.records import check_record
from cc_dagster.store.base import Store
from cc_dagster.transfer.failures import Damaged
from cc_dagster.transfer.ranges import Span, cut_out, merge

_GAP_IN_A_BUCKET = 1 << 20


class Copy(NamedTuple):
    """Where a hit's record should be in the destination."""

    path: str
    span: Span
    hit: Hit
    crc32: int | None = None


class HeldRecords:
    """Looks at the destination once, when it is first asked. Methods block."""

    def __init__(self, store: Store, crawl: str) -> None:
        self._store = store
        self._crawl = crawl

    def locate(self, hits: Sequence[Hit]) -> list[Copy]:
        """For hits that are sorted by key. A hit can have several copies."""
        if not hits:
            return []
        copies = [Copy(hit.key, hit.span, hit) for hit in hits if hit.key in self._whole_files]
        wanted = {hit.address: hit for hit in hits}
        keys = pa.array({hit.key for hit in hits}, pa.string())
        for path, (first, last) in self._parts.items():
            rows = self._rows(path) if first <= hits[-1].key and hits[0].key <= last else None
            if rows:
                for page in pages_of(rows.filter(pc.is_in(rows["warc_filename"], keys))):
                    hit = wanted.get(page.hit.address)
                    if hit:
                        copies.append(
                            Copy(path, Span(page.offset, page.offset + hit.length), hit, page.crc32)
                        )
        return copies

    def read(self, copies: Sequence[Copy]) -> Iterator[list[tuple[CheckedRecord, bytes]]]:
        """Each hit's first copy that is sound, some at a time."""
        done = set[Hit]()
        check = stop_check()
        for path, group in groupby(copies, lambda copy: copy.path):
            here = sorted((copy for copy in group if copy.hit not in done), key=lambda copy: -copy.span.start)
            gap = 0 if self._store.is_local else _GAP_IN_A_BUCKET
            for span in merge([copy.span for copy in reversed(here)], gap):
                check()
                inside = []
                body = b""
                while here and here[-1].span.start < span.end:
                    inside.append(here.pop())
                with contextlib.suppress(FileNotFoundError):
                    body = self._store.read_range(path, *span)
                records = list(_sound(inside, cut_out({span: body}, [copy.span for copy in inside]), done))
                yield records

    @cached_property
    def _whole_files(self) -> Mapping[str, int]:
        return self._store.list(f"crawl-data/{'CC-NEWS' if 'NEWS' in self._crawl else self._crawl}")

    @cached_property
    def _parts(self) -> dict[str, tuple[str, str]]:
        """The first and last source of each of the crawl's files of records."""
        paths = sorted(
            path for path in self._store.list(f"pages/crawl={self._crawl}") if path.endswith(".gz")
        )
        tables = ((path, self._rows(path)) for path in paths)
        keys = ((path, rows["warc_filename"]) for path, rows in tables if rows)
        return {path: (column[0].as_py(), column[-1].as_py()) for path, column in keys}

    def _rows(self, records_path: str) -> pa.Table | None:
        path = records_path.removesuffix(".warc.gz") + ".parquet"
        found = parse_rows(self._store.read(path), self._store.location(path))
        return found[0] if found else None


def copies_in_order(path: str, hits: Sequence[Hit]) -> list[Copy]:
    """For a file that holds exactly these hits, but whose rows are lost."""
    ends = accumulate(hit.length for hit in hits)
    return [Copy(path, Span(end - hit.length, end), hit) for hit, end in zip(hits, ends, strict=True)]


def _sound(
    copies: Sequence[Copy], members: Sequence[bytes | None], done: set[Hit]
) -> Iterator[tuple[CheckedRecord, bytes]]:
    for copy, member in zip(copies, members, strict=True):
        with contextlib.suppress(Damaged):
            page = check_record(copy.hit, member or b"")
            if member and copy.crc32 in (None, page.crc32):
                done.add(copy.hit)
                yield page, member


def stored_records(folder: QueryFolder) -> Iterator[tuple[Hit, bytes]]:
    """Each record that a query holds, with its gzip member. Raises StorageError for one that is damaged."""
    store = folder.store
    for _, part in folder.all_stored():
        rows = parse_rows(store.read(part.rows.path), store.location(part.rows.path))
        if not rows:
            raise _damaged(folder, part.rows.path)
        with store.local_copy(part.records.path) as path, path.open("rb") as file:
            for page in pages_of(rows[0]):
                file.seek(page.offset)
                member = file.read(page.hit.length)
                if isal_zlib.crc32(member) != page.crc32:
                    raise _damaged(folder, part.records.path)
                yield page.hit, member


def _damaged(folder: QueryFolder, path: str) -> StorageError:
    folder.mark_damaged({path: "its content differs from what was stored"})
    return StorageError(f"{folder.store.location(path)} is damaged. Run the query again to repair it.")
