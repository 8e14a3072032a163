"""Finding a query's hits: choosing the index, reading it in pieces that a rerun keeps, and capping."""

import asyncio
import contextlib
from collections import Counter, deque
from collections.abc import AsyncGenerator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.wording import human_duration, human_size, plural
from cc_dagster.queries.cdx import plan_cdx
from cc_dagster.queries.conditions import Conditions
from cc_dagster.queries.counts import PageCounts
from cc_dagster.queries.folder import Found, QueryFolder
from cc_dagster.queries.hits import KEYED_HITS, HitSorter
from cc_dagster.queries.index_files import IndexFiles, NoSuchIndexFile, Piece
from cc_dagster.queries.table import FOOTER_GUESS, plan_table, table_files

LARGE_SCAN = 1_000_000_000  # bytes. It is announced, and only its hits are kept.

_LONG_SCAN = 300  # seconds
_FEW_REQUESTS = 10
_PIECES_AT_ONCE = 3  # a row group takes over 100 MB
_BY_KEY = [
    (name, "ascending") for name in ("url_surtkey", "fetch_time", "warc_filename", "warc_record_offset")
]


async def scan(
    files: IndexFiles, conditions: Conditions, folder: QueryFolder, counts: PageCounts, emit: OnEvent
) -> Found:
    """Leaves the hits in the folder."""
    pieces, caps = await _plan(files, conditions), _Caps(conditions)
    await offload(folder.save_description, conditions.description)
    done = await offload(folder.scanned, [piece.name for piece in pieces])
    _announce(files, conditions, [piece for piece in pieces if piece.name not in done], emit)
    files.keeps_what_it_reads = sum(piece.size for piece in pieces) < LARGE_SCAN
    counts.pieces, bounds = len(pieces), iter([piece.first_key for piece in pieces[1:]])
    at_once = 1 if conditions.limit else min(_PIECES_AT_ONCE, files.ranges.origin.settings.threads)
    with HitSorter(folder.store.partials) as sorter:
        async with contextlib.aclosing(_read_in_order(pieces, folder, at_once)) as results:
            async for hits in results:
                await offload(sorter.add, await offload(caps.take, hits, next(bounds, None)))
                counts.pieces_done += 1
                if caps.is_full:
                    break
        return await offload(folder.save_hits, conditions.description, sorter.parts())


async def _plan(files: IndexFiles, conditions: Conditions) -> list[Piece]:
    if not conditions.places:
        return await plan_table(files, conditions, await table_files(files, conditions))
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


def _announce(files: IndexFiles, conditions: Conditions, pieces: Sequence[Piece], emit: OnEvent) -> None:
    size, seconds = sum(piece.size for piece in pieces), _seconds(files, pieces)
    if size >= LARGE_SCAN or seconds >= _LONG_SCAN:
        requests = plural(sum(piece.requests for piece in pieces), "request")
        ends = " It ends once it has found enough pages." if conditions.limit else ""
        if command := conditions.wet_command(files.crawl):
            ends = f" For the text of a large language, `{command}` is quicker, and needs no scan."
        emit(
            Notice(
                f"This is a large scan of the index of {files.crawl}: up to {human_size(size)} in "
                f"{requests}, which may take {human_duration(seconds)}. If you stop it, a rerun "
                f"continues.{ends}"
            )
        )


async def _read_in_order(
    pieces: Sequence[Piece], folder: QueryFolder, at_once: int
) -> AsyncGenerator[pa.Table, None]:
    async def read(piece: Piece) -> pa.Table:
        if (hits := await offload(folder.read_scanned, piece.name)) is None:
            await offload(folder.save_scanned, piece.name, hits := await piece.read())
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
        self._conditions, self._taken = conditions, Counter[str]()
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
        per_domain, limit = self._conditions.per_domain, self._conditions.limit
        order, kept = pc.sort_indices(rows, _BY_KEY), list[int]()
        room = limit - taken.total() if limit else len(rows)
        for index, key in zip(order.to_pylist(), rows["url_surtkey"].take(order).to_pylist(), strict=True):
            if len(kept) == room:
                break
            domain = self._conditions.domain_of(key) if per_domain else ""
            if not per_domain or taken[domain] < per_domain:
                taken[domain] += 1
                kept.append(index)
        return rows.take(pa.array(kept, pa.int64()))
