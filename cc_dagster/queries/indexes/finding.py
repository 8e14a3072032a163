"""Finding a query's hits: choosing the index, reading it in pieces that a rerun keeps, and capping."""

import asyncio
import contextlib
from collections import Counter, deque
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent, ignore
from cc_dagster.core.wording import human_duration, human_size, plural
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.origin.discovery import known_crawls
from cc_dagster.queries.conditions import (
    FIRST_WITH_LANGUAGES,
    Conditions,
    is_sure_to_have_statuses,
    unanswerable,
)
from cc_dagster.queries.counts import PageCounts
from cc_dagster.queries.gone import GONE, gone_among
from cc_dagster.queries.hits import KEYED_HITS
from cc_dagster.queries.indexes.cdx import plan_cdx
from cc_dagster.queries.indexes.files import (
    IndexChanged,
    IndexFiles,
    NoIndex,
    NoSuchIndexFile,
    Piece,
    UnusableIndex,
)
from cc_dagster.queries.indexes.near_misses import why_no_page
from cc_dagster.queries.indexes.table import FOOTER_GUESS, plan_table, table_files

LARGE_SCAN = 1_000_000_000  # bytes. It is announced, and only its hits are kept.

LONG_SCAN = 60  # seconds
_FEW_REQUESTS = 10
_PIECES_AT_ONCE = 3  # a row group takes over 100 MB
BY_KEY = [
    (name, "ascending") for name in ("url_surtkey", "fetch_time", "warc_filename", "warc_record_offset")
]


class HitSink(Protocol):
    """Takes the hits as they are found. Its methods block."""

    def add(self, hits: pa.Table) -> None: ...

    def clear(self) -> None: ...


class KeptPieces(Protocol):
    """Holds the hits of the pieces that were read, by their names. Its methods block."""

    def scanned(self, names: Iterable[str]) -> set[str]: ...

    def read_scanned(self, name: str) -> pa.Table | None: ...

    def save_scanned(self, name: str, hits: pa.Table) -> None: ...


class Cost(NamedTuple):
    """What reading some pieces takes at most."""

    requests: int
    size: int
    seconds: float


@dataclass(frozen=True)
class Scanned:
    """What a look-up learnt besides its hits.

    `matched` are the exclusions that left out a hit, and `why_none` explains an empty result. `gone` has
    the captures that answered 404 or 410, if the conditions ask for them.
    """

    matched: Exclusions
    why_none: str
    gone: pa.Table = field(default_factory=GONE.empty_table)


async def find_hits(
    files: IndexFiles,
    conditions: Conditions,
    sink: HitSink,
    counts: PageCounts,
    announce: Callable[[Cost], object],
    kept: KeptPieces | None,
) -> Scanned:
    """Gives a query's hits to the sink, and continues where a run that was stopped had got to.

    `announce` hears what the pieces that are left will cost, before any of them is read.
    """
    attempt = partial(_find_once, files, conditions.with_older_keys(), sink, counts, announce, kept)
    try:
        return await attempt()
    except UnusableIndex as problem:
        if files.has_started_afresh or not (files.has_used_cache or isinstance(problem, IndexChanged)):
            raise
    await files.start_afresh()
    await offload(sink.clear)
    return await attempt()


async def _find_once(
    files: IndexFiles,
    conditions: Conditions,
    sink: HitSink,
    counts: PageCounts,
    announce: Callable[[Cost], object],
    kept: KeptPieces | None,
) -> Scanned:
    pieces = await _plan(files, conditions)
    done = await offload(kept.scanned, [piece.name for piece in pieces]) if kept else set()
    announce(_cost(files, [piece for piece in pieces if piece.name not in done]))
    files.keeps_what_it_reads = sum(piece.size for piece in pieces) < LARGE_SCAN
    counts.pieces = len(pieces)
    counts.pieces_done = 0
    bounds = iter([piece.first_key for piece in pieces[1:]])
    at_once = 1 if conditions.limit else min(_PIECES_AT_ONCE, files.ranges.origin.settings.threads)
    caps = _Caps(conditions)
    matched = [np.empty(0, np.uint64)]
    gone = [GONE.empty_table()]
    found = taken = 0
    async with contextlib.aclosing(_read_in_order(pieces, kept, at_once)) as results:
        async for hits in results:
            if conditions.notes_gone:
                gone.append(await offload(gone_among, hits))
            if conditions.statuses:
                hits = hits.filter(conditions.status_mask(hits["fetch_status"]))
            found += hits.num_rows
            allowed, listed = await offload(conditions.without_excluded, hits)
            matched.append(listed)
            settled = await offload(caps.take, allowed, next(bounds, None))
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
    return Scanned(Exclusions(np.concatenate(matched)), why_none, pa.concat_tables(gone))


async def _plan(files: IndexFiles, conditions: Conditions) -> list[Piece]:
    if not conditions.places:
        groups = await plan_table(files, conditions, await table_files(files, conditions))
        # Without statistics, any row group may hold the first pages. The CDX index has them in order.
        if conditions.limit and sum(not group.first_key for group in groups) > max(1, len(groups) // 10):
            with contextlib.suppress(InputError, NoSuchIndexFile):
                return await plan_cdx(files, conditions)
        return groups
    try:
        blocks = await plan_cdx(files, conditions)
    except NoSuchIndexFile as missing:
        files.has_cdx = False
        return await _plan_without_cdx(files, conditions, missing)
    # In that one crawl only the CDX index has languages, and both indexes must give the same rows.
    if len(blocks) <= _FEW_REQUESTS or conditions.limit or files.crawl == "CC-MAIN-2018-34":
        return blocks
    with contextlib.suppress(InputError, NoSuchIndexFile):  # the table is published later, or lacks a column
        keys = await table_files(files, conditions)
        if _cost(files, blocks).seconds > 2 * files.ranges.seconds_for(len(keys), len(keys) * FOOTER_GUESS):
            groups = await _plan_table_for_places(files, conditions, keys)
            return min(blocks, groups, key=lambda pieces: _cost(files, pieces).seconds)
    return blocks


async def _plan_without_cdx(
    files: IndexFiles, conditions: Conditions, missing: NoSuchIndexFile
) -> list[Piece]:
    """Plans with the columnar index, which is all that a mirror may have."""
    try:
        keys = await table_files(files, conditions)
    except InputError:
        if files.crawl not in await known_crawls(files.ranges.origin.settings, ignore):
            raise  # it explains a crawl that does not exist
        raise NoIndex(
            f"{missing} It has no columnar index of {files.crawl} either. A new crawl's indexes may not be "
            "published yet, and a mirror may hold only some crawls."
        ) from None
    if not conditions.can_use("table", files.crawl):
        raise unanswerable(files.crawl, "languages", FIRST_WITH_LANGUAGES["table"])
    return await _plan_table_for_places(files, conditions, keys)


async def _plan_table_for_places(
    files: IndexFiles, conditions: Conditions, keys: Sequence[str]
) -> list[Piece]:
    """The table has the pages that are gone in other files than those that answered."""
    pieces = await plan_table(files, conditions, keys)
    of_gone = conditions.of_gone
    if of_gone and is_sure_to_have_statuses(files.crawl):
        with contextlib.suppress(InputError):  # a mirror may lack those files
            more = await plan_table(files, of_gone, await table_files(files, of_gone))
            pieces += [replace(piece, name=f"{piece.name} gone") for piece in more]
    return sorted(pieces, key=lambda piece: piece.first_key)


def _cost(files: IndexFiles, pieces: Sequence[Piece]) -> Cost:
    requests = sum(piece.requests for piece in pieces)
    size = sum(piece.size for piece in pieces)
    return Cost(requests, size, files.ranges.seconds_for(requests, size))


def announce_if_large(emit: OnEvent, crawl: str, conditions: Conditions, cost: Cost) -> bool:
    """Says what a large or long look-up will cost, and returns whether it is one."""
    if cost.size < LARGE_SCAN and cost.seconds < LONG_SCAN:
        return False
    sentences = [
        f"This is a large scan of the index of {crawl}: up to {human_size(cost.size)} in "
        f"{plural(cost.requests, 'request')}, which may take {human_duration(cost.seconds)}.",
        "If you stop it, a rerun continues.",
    ]
    command = conditions.wet_command(crawl)
    if command:
        sentences.append(f"For the text of a large language, `{command}` is quicker, and needs no scan.")
    elif conditions.limit:
        sentences.append("It ends once it has found enough pages.")
    emit(Notice(" ".join(sentences)))
    return True


async def _read_in_order(
    pieces: Sequence[Piece], kept: KeptPieces | None, at_once: int
) -> AsyncGenerator[pa.Table, None]:
    async def read(piece: Piece) -> pa.Table:
        if not kept:
            return await piece.read()
        hits = await offload(kept.read_scanned, piece.name)
        if hits is None:
            hits = await piece.read()
            await offload(kept.save_scanned, piece.name, hits)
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
