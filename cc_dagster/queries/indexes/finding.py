"""Finding a query's hits: choosing the index, reading it in pieces that a rerun keeps, and capping."""

import asyncio
import contextlib
from collections import Counter, deque
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.wording import human_duration, human_size, plural
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.queries.conditions import Conditions
from cc_dagster.queries.counts import PageCounts
from cc_dagster.queries.folder import QueryFolder
from cc_dagster.queries.hits import KEYED_HITS
from cc_dagster.queries.indexes.cdx import plan_cdx
from cc_dagster.queries.indexes.files import IndexChanged, IndexFiles, NoSuchIndexFile, Piece, UnusableIndex
from cc_dagster.queries.indexes.near_misses import why_no_page
from cc_dagster.queries.indexes.table import FOOTER_GUESS, plan_table, table_files

LARGE_SCAN = 1_000_000_000  # bytes. It is announced, and only its hits are kept.

_LONG_SCAN = 300  # seconds
_FEW_REQUESTS = 10
_PIECES_AT_ONCE = 3  # a row group takes over 100 MB
BY_KEY = [
    (name, "ascending") for name in ("url_surtkey", "fetch_time", "warc_filename", "warc_record_offset")
]


class HitSink(Protocol):
    """Its methods block."""

    def add(self, hits: pa.Table) -> None: ...

    def clear(self) -> None: ...


@dataclass(frozen=True)
class Scanned:
    """`matched` are the exclusions that left out a hit, and `why_none` explains an empty result."""

    matched: Exclusions
    why_none: str


async def scan(
    files: IndexFiles,
    conditions: Conditions,
    sink: HitSink,
    counts: PageCounts,
    emit: OnEvent,
    folder: QueryFolder | None = None,
) -> Scanned:
    """Gives the hits to the sink. With a folder, a scan that was stopped continues where it was."""
    try:
        return await _scan_once(files, conditions, sink, counts, emit, folder)
    except UnusableIndex as problem:
        if files.has_started_afresh or not (files.has_used_cache or isinstance(problem, IndexChanged)):
            raise
    await files.start_afresh()
    await offload(sink.clear)
    return await _scan_once(files, conditions, sink, counts, emit, folder)


async def _scan_once(
    files: IndexFiles,
    conditions: Conditions,
    sink: HitSink,
    counts: PageCounts,
    emit: OnEvent,
    folder: QueryFolder | None,
) -> Scanned:
    pieces = await _plan(files, conditions)
    done = await offload(folder.scanned, [piece.name for piece in pieces]) if folder else set()
    _announce(files, conditions, [piece for piece in pieces if piece.name not in done], emit, bool(folder))
    files.keeps_what_it_reads = sum(piece.size for piece in pieces) < LARGE_SCAN
    counts.pieces = len(pieces)
    counts.pieces_done = 0
    bounds = iter([piece.first_key for piece in pieces[1:]])
    at_once = 1 if conditions.limit else min(_PIECES_AT_ONCE, files.ranges.origin.settings.threads)
    caps = _Caps(conditions)
    matched = [np.empty(0, np.uint64)]
    found = taken = 0
    async with contextlib.aclosing(_read_in_order(pieces, folder, at_once)) as results:
        async for hits in results:
            found += hits.num_rows
            kept, listed = await offload(conditions.without_excluded, hits)
            matched.append(listed)
            settled = await offload(caps.take, kept, next(bounds, None))
            taken += settled.num_rows
            await offload(sink.add, settled)
            counts.pieces_done += 1
            if caps.is_full:
                break
    why_none = ""
    if found and not taken:
        why_none = f"The exclusions leave out all {plural(found, 'page')} that it has."
    elif not taken and conditions.places and len(pieces) <= _FEW_REQUESTS:
        why_none = await why_no_page(files, conditions)
    return Scanned(Exclusions(np.concatenate(matched)), why_none)


async def _plan(files: IndexFiles, conditions: Conditions) -> list[Piece]:
    if not conditions.places:
        groups = await plan_table(files, conditions, await table_files(files, conditions))
        # Without statistics, any row group may hold the first pages. The CDX index has them in order.
        if conditions.limit and sum(not group.first_key for group in groups) > max(1, len(groups) // 10):
            with contextlib.suppress(InputError, NoSuchIndexFile):
                return await plan_cdx(files, conditions)
        return groups
    blocks = await plan_cdx(files, conditions)
    # In that one crawl only the CDX index has languages, and both indexes must give the same rows.
    if len(blocks) <= _FEW_REQUESTS or conditions.limit or files.crawl == "CC-MAIN-2018-34":
        return blocks
    with contextlib.suppress(InputError, NoSuchIndexFile):  # the table is published later, or lacks a column
        keys = await table_files(files, conditions)
        if _seconds(files, blocks) > 2 * files.ranges.seconds_for(len(keys), len(keys) * FOOTER_GUESS):
            return min(blocks, await plan_table(files, conditions, keys), key=lambda p: _seconds(files, p))
    return blocks


def _seconds(files: IndexFiles, pieces: Sequence[Piece]) -> float:
    return files.ranges.seconds_for(sum(p.requests for p in pieces), sum(piece.size for piece in pieces))


def _announce(
    files: IndexFiles, conditions: Conditions, pieces: Sequence[Piece], emit: OnEvent, can_resume: bool
) -> None:
    size = sum(piece.size for piece in pieces)
    seconds = _seconds(files, pieces)
    if size < LARGE_SCAN and seconds < _LONG_SCAN:
        return
    requests = plural(sum(piece.requests for piece in pieces), "request")
    sentences = [
        f"This is a large scan of the index of {files.crawl}: up to {human_size(size)} in {requests}, which "
        f"may take {human_duration(seconds)}.",
        "If you stop it, a rerun continues." if can_resume else "`pages --dry-run` can resume such a scan.",
    ]
    command = conditions.wet_command(files.crawl)
    if command:
        sentences.append(f"For the text of a large language, `{command}` is quicker, and needs no scan.")
    elif conditions.limit:
        sentences.append("It ends once it has found enough pages.")
    emit(Notice(" ".join(sentences)))


async def _read_in_order(
    pieces: Sequence[Piece], folder: QueryFolder | None, at_once: int
) -> AsyncGenerator[pa.Table, None]:
    async def read(piece: Piece) -> pa.Table:
        if not folder:
            return await piece.read()
        hits = await offload(folder.read_scanned, piece.name)
        if hits is None:
            hits = await piece.read()
            await offload(folder.save_scanned, piece.name, hits)
        return hits

    under_way: deque[asyncio.Task[pa.Table]] = deque()
    try:
        for number in range(len(pieces)):
            for piece in pieces[number + len(under_way) : number + at_once]:
                under_way.append(asyncio.create_task(read(piece)))
            yield await under_way.popleft()
    finally:
        for task in under_way:
            task.cancel()
        await asyncio.gather(*under_way, return_exceptions=True)


class _Caps:
    """Applies `per_domain` and `limit` in the order of the keys, though row groups may overlap."""

    def __init__(self, conditions: Conditions) -> None:
        self._conditions = conditions
        self._taken: Counter[str] = Counter()
        self._waiting = KEYED_HITS.empty_table()

    @property
    def is_full(self) -> bool:
        return self._taken.total() == self._conditions.limit

    def take(self, hits: pa.Table, next_key: str | None) -> pa.Table:
        """The hits that are sure to be taken, given that no later one has a key before `next_key`."""
        if not (self._conditions.per_domain or self._conditions.limit):
            return hits
        rows = pa.concat_tables([self._waiting, self._first(hits, Counter())])
        if next_key is None:
            return self._first(rows, self._taken)
        is_settled = pc.less(rows["url_surtkey"], next_key)
        self._waiting = rows.filter(pc.invert(is_settled))
        return self._first(rows.filter(is_settled), self._taken)

    def _first(self, rows: pa.Table, taken: Counter[str]) -> pa.Table:
        per_domain = self._conditions.per_domain
        limit = self._conditions.limit
        order = pc.sort_indices(rows, BY_KEY)
        kept: list[int] = []
        room = limit - taken.total() if limit else len(rows)
        for index, key in zip(order.to_pylist(), rows["url_surtkey"].take(order).to_pylist(), strict=True):
            if len(kept) == room:
                break
            domain = self._conditions.domain_of(key) if per_domain else ""
            if not per_domain or taken[domain] < per_domain:
                taken[domain] += 1
                kept.append(index)
        return rows.take(pa.array(kept, pa.int64()))
