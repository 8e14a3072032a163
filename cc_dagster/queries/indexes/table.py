"""The columnar index: ruling row groups out by their footers, and reading only the columns that matter."""

import contextlib
import io
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cc_dagster.core.concurrency import offload, run_together, stop_check
from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.crawls.keys import part_of
from cc_dagster.crawls.places import Places
from cc_dagster.queries.conditions import Conditions, is_sure_to_have_types, lacks_types, plain_types
from cc_dagster.queries.hits import KEYED_HITS
from cc_dagster.queries.indexes.files import IndexFiles, Piece
from cc_dagster.transfer.failures import Damaged
from cc_dagster.transfer.ranges import MOST_BYTES, Span, merge

T = TypeVar("T")

FOOTER_GUESS = 72 << 10  # real footers have about 60 kB

_LONGEST_FOOTER = 64 << 20
_ROWS_AT_ONCE = 50_000
_DETECTED = "content_mime_detected"
_SERVED = "content_mime_type"
_REQUIRED = ("url_surtkey", "url", "warc_filename", "warc_record_offset", "warc_record_length")


async def table_files(files: IndexFiles, conditions: Conditions) -> list[str]:
    listed = await files.listed("cc-index-table")
    keys = [key for key in listed if part_of(key) in conditions.subsets and key.endswith(".parquet")]
    if keys:
        return keys
    raise InputError(
        f"The columnar index of {files.crawl} lists no files of pages. Name places, as with --tld."
    )


async def plan_table(files: IndexFiles, conditions: Conditions, keys: Sequence[str]) -> list[Piece]:
    """A piece for each row group that may match, in the order of their first keys."""
    groups: list[_RowGroup] = []
    remaining = iter(keys)

    async def work() -> None:
        for key in remaining:
            groups.extend(await offload(_candidates, files, conditions, key, await read_footer(files, key)))

    await run_together(*(work() for _ in range(files.ranges.origin.settings.threads)))
    if conditions.places:
        groups = await offload(_overlapping, groups, conditions.places)
    return sorted((group.piece() for group in groups), key=lambda piece: (piece.first_key, piece.name))


async def read_footer(files: IndexFiles, key: str) -> bytes:
    def parse_end(end: bytes, size: int) -> bytes | Span:
        length = int.from_bytes(end[-8:-4], "little") + 8
        if not end.endswith(b"PAR1") or length > min(size, _LONGEST_FOOTER):
            raise Damaged("it does not end as a Parquet file does")
        return checked([end[-length:]]) if length <= len(end) else Span(size - length, size)

    def checked(footer: list[bytes]) -> bytes:
        _metadata(footer[0])
        return footer[0]

    found = await files.read_end(key, FOOTER_GUESS, parse_end)
    return await files.read(key, [found], checked) if isinstance(found, Span) else found


def _metadata(footer: bytes) -> Any:
    with _as_damage():
        return pq.read_metadata(pa.BufferReader(b"PAR1" + footer))


@contextlib.contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:  # nothing here touches a disk
        raise Damaged(f"it does not read as Parquet ({printable(error)})") from None


def _candidates(files: IndexFiles, conditions: Conditions, key: str, footer: bytes) -> list["_RowGroup"]:
    metadata = _metadata(footer)
    groups = []
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        chunks = {chunk.path_in_schema: chunk for chunk in map(group.column, range(group.num_columns))}
        if conditions.types and _SERVED not in chunks and _DETECTED not in chunks:
            raise lacks_types(files.crawl)
        for name in _REQUIRED + (("content_languages",) if conditions.languages else ()):
            if name not in chunks:
                raise InputError(
                    f"{key} has no column {name}, so it cannot answer this query. Drop that filter."
                )
        if group.num_rows and _may_match(conditions, chunks):
            spans = {
                name: _span_of(chunks[name]) for name in (*KEYED_HITS.names, _DETECTED) if name in chunks
            }
            groups.append(
                _RowGroup(files, conditions, key, footer, index, spans, _bounds(chunks["url_surtkey"]))
            )
    return groups


def _span_of(chunk: Any) -> Span:
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    return Span(start, start + chunk.total_compressed_size)


def _bounds(chunk: Any) -> tuple[Any, Any] | None:
    known = chunk and chunk.statistics and chunk.statistics.has_min_max
    return (chunk.statistics.min, chunk.statistics.max) if known else None


def _nulls(chunk: Any) -> int | None:
    known = chunk and chunk.statistics and chunk.statistics.has_null_count
    return chunk.statistics.null_count if known else None


def _may_match(conditions: Conditions, chunks: Mapping[str, Any]) -> bool:
    """False only if the statistics rule it out. Many row groups have none."""

    def may_start_with(name: str, starts: Sequence[str]) -> bool:
        bounds = _bounds(chunks[name])
        return not bounds or any(bounds[0][: len(start)] <= start <= bounds[1] for start in starts)

    status = chunks.get("fetch_status")
    if conditions.statuses and _nulls(status) == 0:
        bounds = _bounds(status)
        if (
            bounds
            and bounds[0] > 0
            and not any(bounds[0] <= code <= bounds[1] for code in conditions.statuses)
        ):
            return False
    if conditions.languages:
        labels = chunks["content_languages"]
        if _nulls(labels) == labels.num_values:
            return False
        if not conditions.any_language and not may_start_with("content_languages", conditions.languages):
            return False
    if conditions.types and _nulls(chunks.get(_DETECTED)) == 0:
        return may_start_with(_DETECTED, [name.removesuffix("*") for name in conditions.types])
    return True


def _overlapping(groups: Sequence["_RowGroup"], places: Places) -> list["_RowGroup"]:
    """Slot 2i+1 stands for the i-th bound itself, and slot 2i for the keys just before it."""
    bounds = sorted({key for group in groups for key in group.keys or ()})
    check = stop_check()
    covered = bytearray(2 * len(bounds) + 1)
    for first, end in places.key_ranges():
        check()
        index = bisect_left(bounds, first)
        start = 2 * index + (bounds[index : index + 1] == [first])
        stop = 2 * bisect_left(bounds, end) + 1
        covered[start:stop] = b"\1" * (stop - start)

    def overlaps(first: str, last: str) -> bool:
        return 1 in covered[2 * bisect_left(bounds, first) + 1 : 2 * bisect_left(bounds, last) + 2]

    return [group for group in groups if not group.keys or overlaps(*group.keys)]


@dataclass(frozen=True)
class _RowGroup:
    """`keys` are the least and the greatest SURT key in it, if the footer gives them."""

    files: IndexFiles
    conditions: Conditions
    key: str
    footer: bytes
    index: int
    spans: Mapping[str, Span]
    keys: tuple[str, str] | None

    def piece(self) -> Piece:
        requests = merge(self._cut(self.spans), self.files.ranges.gap)
        size = sum(span.size for span in requests)
        name = f"{self.key} {self.index} {zlib.crc32(self.footer)}"
        return Piece(name, self.keys[0] if self.keys else "", len(requests) + 2, size, self._read_hits)

    async def _read_hits(self) -> pa.Table:
        """The small columns first, then the keys, and the others only if some row still matches."""
        conditions = self.conditions
        held: dict[Span, bytes] = {}
        mask = None
        stages: list[tuple[list[str], Callable[[pa.Table], pa.Array]]] = []
        if conditions.languages:
            stages.append((["content_languages"], lambda t: conditions.language_mask(t["content_languages"])))
        if conditions.types and is_sure_to_have_types(self.files.crawl):
            stages.append(([_SERVED, _DETECTED], lambda rows: conditions.type_mask(_types_in(rows))))
        if set(conditions.statuses) - {200}:
            stages.append((["fetch_status"], lambda t: conditions.status_mask(_column(t, "fetch_status"))))
        if conditions.places:
            stages.append((["url_surtkey"], self._key_mask))
        if conditions.patterns:
            stages.append((["url"], lambda rows: conditions.url_mask(rows["url"])))
        for names, test in stages:
            mask = await self._read(names, held, partial(_narrowed, test, mask))
            if not pc.any(mask).as_py():
                return KEYED_HITS.empty_table()
        return await self._read(list(self.spans), held, partial(self._hits_in, mask))

    async def _read(
        self, names: list[str], held: dict[Span, bytes], use: Callable[[Iterator[pa.Table]], T]
    ) -> T:
        """Decodes these columns. `held` has the bytes that were read before, and gains the new ones."""
        present = {name: self.spans[name] for name in names if name in self.spans}
        lacking = [span for span in self._cut(present) if span not in held]

        def parse(bodies: list[bytes]) -> T:
            held.update(zip(lacking, bodies, strict=True))
            with _as_damage():
                file = pq.ParquetFile(_SparseFile(held), metadata=_metadata(self.footer), pre_buffer=False)
                batches = file.iter_batches(_ROWS_AT_ONCE, [self.index], list(present), use_threads=False)
                return use(map(pa.table, batches))

        return await self.files.read(self.key, lacking, parse)

    @staticmethod
    def _cut(columns: Mapping[str, Span]) -> list[Span]:
        """A large column takes several requests, so that a cut connection loses little."""
        spans = sorted(columns.values())
        return [
            Span(at, min(end, at + MOST_BYTES))
            for start, end in spans
            for at in range(start, end, MOST_BYTES)
        ]

    def _key_mask(self, rows: pa.Table) -> pa.Array:
        return pa.chunked_array([map(self.conditions.takes_key, rows["url_surtkey"].to_pylist())], pa.bool_())

    def _hits_in(self, mask: pa.Array | None, batches: Iterator[pa.Table]) -> pa.Table:
        tables = [KEYED_HITS.empty_table()]
        start = 0
        check = stop_check()
        for batch in batches:
            check()
            rows = batch if mask is None else batch.filter(mask[start : start + batch.num_rows])
            start += batch.num_rows
            columns = {field.name: _column(rows, field.name) for field in KEYED_HITS}
            columns["fetch_time"] = pc.floor_temporal(columns["fetch_time"], unit="second")
            if self.conditions.types and _lacks_types(columns["fetch_status"], _types_in(rows)):
                raise lacks_types(self.files.crawl)
            tables.append(self.conditions.narrow(pa.table(columns | {_SERVED: _types_in(rows)}, KEYED_HITS)))
        return pa.concat_tables(tables)


def _narrowed(
    test: Callable[[pa.Table], pa.Array], mask: pa.Array | None, rows: Iterator[pa.Table]
) -> pa.Array:
    passed = pa.concat_arrays([test(batch).combine_chunks() for batch in rows])
    return passed if mask is None else pc.and_(mask, passed)


def _column(rows: pa.Table, name: str) -> pa.ChunkedArray:
    """In our type. Old crawls lack some columns."""
    kind = KEYED_HITS.field(_SERVED if name == _DETECTED else name).type
    if name not in rows.column_names:
        return pa.chunked_array([pa.nulls(rows.num_rows, kind)])
    column = rows[name].cast(kind, safe=False)
    if name == "fetch_status":  # -1 where the CDX index has none
        return pc.if_else(pc.less(column, 0), pa.scalar(None, kind), column)
    return column


def _lacks_types(statuses: pa.ChunkedArray, types: pa.ChunkedArray) -> bool:
    """Any crawl has some pages without a type. Only an old index also lacks their status."""
    return bool(pc.any(pc.and_(statuses.is_null(), types.is_null())).as_py())


def _types_in(rows: pa.Table) -> pa.ChunkedArray:
    return plain_types(_column(rows, _DETECTED), _column(rows, _SERVED))


class _SparseFile(io.RawIOBase):
    """A file of which only some spans are known, so that pyarrow itself never sends a request."""

    def __init__(self, spans: Mapping[Span, bytes]) -> None:
        self._spans = spans
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(span.end for span in self._spans) if whence == io.SEEK_END else offset
        return self._position

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position += size
        pieces = ((span, body) for span, body in sorted(self._spans.items()) if span.start < self._position)
        return b"".join(
            body[max(0, start - span.start) : self._position - span.start] for span, body in pieces
        )
