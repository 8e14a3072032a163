"""Filling a query's files: from a killed run's spool, then from the destination, then from the origin."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import TypeVar

import filelock

from cc_dagster.core.concurrency import hold_lock, offload, run_together
from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.events import FileDone, OnEvent
from cc_dagster.jobs.takedowns import read_takedowns
from cc_dagster.queries.counts import PageCounts
from cc_dagster.queries.fetching.held import Copy, HeldRecords, copies_in_order
from cc_dagster.queries.fetching.requests import RangeRequest, plan_requests
from cc_dagster.queries.fetching.spool import Spool
from cc_dagster.queries.folder import CheckedRecord, QueryFolder, StoredPart
from cc_dagster.queries.hits import Hit, table_of
from cc_dagster.queries.records import check_record
from cc_dagster.transfer.failures import BadAtOrigin, Damaged, FileFailed, Unavailable
from cc_dagster.transfer.ranges import SENDS_WHOLE_FILE, Ranges, SeveralRefused, Span, cut_out
from cc_dagster.transfer.retrying import Retrier

T = TypeVar("T")

_MOST_FAILED_REQUESTS = 20  # in a row
_PROBES = 5
_MOST_FAILURES_ANNOUNCED = 100
_SMALL_ANSWER = 200_000  # bytes. Handing less to a thread costs more than its check and one unsynced write.


@dataclass(frozen=True)
class Part:
    """One of our files, as it should be. `load` blocks. `sha256` is known if it comes from a snapshot."""

    number: int
    pages: int
    digest: str
    load: Callable[[], list[Hit]]
    sha256: str | None = None

    def is_in(self, stored: StoredPart | None, sizes: Mapping[str, int]) -> bool:
        if not stored or stored.digest != self.digest or not stored.is_sound(sizes):
            return False
        return self.sha256 in (None, stored.records.sha256)


@dataclass(eq=False)
class _Filling:
    """A part that is under way. It is finished by whoever brings `pending` down to 0."""

    part: Part
    hits: list[Hit]
    spool: Spool
    cleanup: contextlib.AsyncExitStack
    pending: int = 1
    refused: dict[str, Unavailable] = field(default_factory=dict)  # by source
    _writing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def keep(
        self, hits: Sequence[Hit], bodies: Mapping[Span, bytes]
    ) -> tuple[list[Hit], Damaged | None]:
        """Spools the sound records. Returns the other hits, and what is wrong with one of them."""
        if sum(span.size for span in bodies) < _SMALL_ANSWER:
            sound, bad, problem = _check(hits, bodies)
            async with self._writing:
                self.spool.add(sound)
        else:
            sound, bad, problem = await offload(_check, hits, bodies)
            async with self._writing:
                await offload(self.spool.add, sound)
        return bad, problem


@contextlib.asynccontextmanager
async def in_turn(lock: filelock.BaseFileLock, counts: PageCounts) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as stack:
        waiting = asyncio.get_running_loop().call_later(1, setattr, counts, "waiting_for_others", True)
        try:
            await stack.enter_async_context(hold_lock(lock))
        finally:
            waiting.cancel()
            counts.waiting_for_others = False
        yield


class Fetcher:
    """`stored` has each part that is complete, or as complete as the origin allows, by number."""

    def __init__(
        self, folder: QueryFolder, ranges: Ranges, counts: PageCounts, emit: OnEvent, *, allow_missing: bool
    ) -> None:
        self._folder = folder
        self._ranges = ranges
        self._counts = counts
        self._emit = emit
        self._allow_missing = allow_missing
        self._failed_in_a_row = 0
        self._most_failed_in_a_row = _MOST_FAILED_REQUESTS
        self._parts: Sequence[Part] = ()
        self._held = HeldRecords(folder.store, folder.crawl)
        self._open: set[_Filling] = set()
        self.origin_lacks_some = False
        self.stored: dict[int, StoredPart] = {}

    async def run(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        sizes = await offload(self._folder.store.list, self._folder.path)
        lacking = []
        for part in parts:
            if not await offload(self._skip_if_done, part, sizes):
                lacking.append(part)
        requests = self._requests(lacking)
        turn = asyncio.Lock()

        async def work() -> None:
            while True:
                async with turn:
                    step = await anext(requests, None)
                    if not step:
                        return
                filling, request = step
                if request:
                    await self._fetch(filling, request)
                filling.pending -= 1
                if not filling.pending:
                    await offload(self._publish, filling)
                    await self._close(filling)

        try:
            await run_together(*(work() for _ in range(self._ranges.origin.settings.threads)))
        finally:
            await requests.aclose()
            for filling in list(self._open):
                await self._close(filling)

    def _skip_if_done(self, part: Part, sizes: Mapping[str, int] | None = None) -> bool:
        if sizes is None or self._folder.records_path(part.number) in sizes:
            stored = self._folder.stored(part.number)
            sizes = sizes or (self._folder.store.list(self._folder.path) if stored else {})
            if stored and part.is_in(stored, sizes):
                self.stored[part.number] = stored
                self._counts.outcomes["skipped"] += part.pages
        return part.number in self.stored

    async def _requests(
        self, parts: Sequence[Part]
    ) -> AsyncGenerator[tuple[_Filling, RangeRequest | None], None]:
        """After a part's requests comes one None, which takes the place of the 1 that `pending` starts at."""
        for part in parts:
            async with contextlib.AsyncExitStack() as cleanup:
                await cleanup.enter_async_context(in_turn(self._folder.lock(part.number), self._counts))
                if await offload(self._skip_if_done, part):  # another process was first
                    continue
                hits = await offload(part.load)
                spool = await offload(Spool, self._folder.staging(part.number))
                cleanup.callback(spool.close)
                filling = _Filling(part, hits, spool, cleanup.pop_all())
                self._open.add(filling)
            wanted = []
            for hit in await offload(self._take_what_is_here, filling):
                problem = hit.problem()
                if problem:
                    self._fail([hit], BadAtOrigin(f"the index is wrong: {problem}"))
                else:
                    wanted.append(hit)
            for request in self._plan(wanted):
                filling.pending += 1
                yield filling, request
            yield filling, None

    def _plan(self, hits: Sequence[Hit]) -> Iterator[RangeRequest]:
        return plan_requests(hits, self._ranges.gap, lambda: self._ranges.may_ask_for_several)

    def _take_what_is_here(self, filling: _Filling) -> list[Hit]:
        """Returns the hits that are still lacking."""
        spool = filling.spool
        outcomes = self._counts.outcomes
        lacking = [hit for hit in filling.hits if hit.address not in spool.pages]
        outcomes["skipped"] += len(filling.hits) - len(lacking)
        self._counts.traffic.bytes_resumed += sum(page.hit.length for page in spool.pages.values())
        copies, own = find_copies(self._folder, self._held, filling.part, filling.hits, lacking)
        for outcome, group in (("skipped", own), ("copied", copies)):
            for records in self._held.read([copy for copy in group if copy.hit.address not in spool.pages]):
                spool.add(records)
                outcomes[outcome] += len(records)
        return [hit for hit in lacking if hit.address not in spool.pages]

    async def _fetch(self, filling: _Filling, request: RangeRequest) -> None:
        """A request for several hits that goes wrong is split, so that one bad hit fails alone."""
        hits = request.hits
        key = request.hits[0].key
        retrier = Retrier(self._ranges.origin, self._ranges.traffic, key=key)

        async def attempt() -> tuple[Sequence[Hit], Damaged | None]:
            try:
                bodies = await self._ranges.read(key, request.spans)
                bad, problem = await filling.keep(hits, bodies)
            except Damaged as failure:
                if failure.reason not in ("damaged", "wrong_range"):
                    raise
                bad = list(hits)
                problem = failure
            self._counts.outcomes["fetched"] += len(hits) - len(bad)
            if len(bad) < len(hits):
                self._failed_in_a_row = 0
            if problem and len(hits) == 1:
                raise problem
            return bad, problem

        if key in filling.refused:
            return self._fail(hits, filling.refused[key])
        try:
            bad, problem = await retrier.run(attempt)
            if problem:
                await retrier.wait_after(problem)
            middle = len(bad) // 2
            again = [*self._plan(bad[:middle]), *self._plan(bad[middle:])]
        except SeveralRefused:
            again = list(plan_requests(hits, self._ranges.gap, lambda: False))
        except FileFailed as failure:
            if isinstance(failure, Unavailable):
                filling.refused[key] = failure
            self._fail([hit for hit in hits if hit.address not in filling.spool.pages], failure)
            return await self._stop_if_hopeless(key, failure)
        for smaller in again:
            await self._fetch(filling, smaller)
        return None

    def _fail(self, hits: Sequence[Hit], failure: FileFailed) -> None:
        counts = self._counts
        self.origin_lacks_some |= self._origin_lacks(failure)
        for hit in hits:
            (counts.missing if self._tolerates(failure) else counts.failures)[hit.name] = str(failure)
            if len(counts.failures) + len(counts.missing) <= _MOST_FAILURES_ANNOUNCED:
                self._emit(FileDone(path=hit.name, outcome="failed", error=str(failure)))

    def _tolerates(self, failure: FileFailed) -> bool:
        return self._allow_missing and self._origin_lacks(failure)

    def _origin_lacks(self, failure: FileFailed) -> bool:
        """An origin that ignores ranges has the records, though it looks as if each were damaged."""
        return failure.origin_lacks_it and SENDS_WHOLE_FILE not in str(failure)

    async def _stop_if_hopeless(self, key: str, failure: FileFailed) -> None:
        """Hits are sorted, so a run of failures may be a gap. Some hits from all over the query decide."""
        self._failed_in_a_row += 1
        if self._failed_in_a_row != self._most_failed_in_a_row:
            return
        may_be_a_gap = self._tolerates(failure) or self._counts.outcomes.total()
        if may_be_a_gap and await self._serves_any():
            self._most_failed_in_a_row *= 2
            return
        cause = failure.likely_cause if isinstance(failure, Unavailable) else "Check base_url and the hits."
        error = IncompleteError(
            f"Stopped: {self._most_failed_in_a_row} requests for records in a row all failed, such as {key}: "
            f"{failure}. {cause}"
        )
        error.can_pass = not failure.origin_lacks_it
        raise error

    async def _serves_any(self) -> bool:
        async def attempt(hit: Hit) -> None:
            bodies = await self._ranges.read(hit.key, [hit.span])
            await offload(check_record, hit, bodies[hit.span])

        for hit in await offload(self._spread_of_hits):
            with contextlib.suppress(FileFailed):
                await Retrier(self._ranges.origin, self._ranges.traffic, key=hit.key).run(
                    partial(attempt, hit)
                )
                return True
        return False

    def _spread_of_hits(self) -> list[Hit]:
        hits = [hit for part in _spread(self._parts) for hit in part.load() if not hit.problem()]
        return _spread(hits)

    def _publish(self, filling: _Filling) -> None:
        part = filling.part
        folder = self._folder
        staged, sha256, pages = filling.spool.write_in_order(self._not_taken_down(filling))
        try:
            if part.sha256 and len(pages) == part.pages and sha256 != part.sha256:
                filling.spool.remove()
                raise InputError(
                    f"The records of {folder.records_path(part.number)} differ from the snapshot's. The "
                    "origin has other bytes now, so this snapshot cannot be rebuilt from it."
                )
            if pages:
                self.stored[part.number] = folder.publish(part.number, staged, sha256, pages)
            filling.spool.remove()
        finally:
            staged.unlink(missing_ok=True)

    def _not_taken_down(self, filling: _Filling) -> Sequence[Hit]:
        """A takedown can come during the run, and a list of hits need not have URLs."""
        takedowns = read_takedowns(self._folder.store)
        if not takedowns:
            return filling.hits
        pages = filling.spool.pages
        known = [pages[hit.address].hit if hit.address in pages else hit for hit in filling.hits]
        return list(compress(filling.hits, ~takedowns.covers(table_of(known))))

    async def _close(self, filling: _Filling) -> None:
        self._open.discard(filling)
        await filling.cleanup.aclose()


def _spread(items: Sequence[T]) -> list[T]:
    """A few from the last back to the first, evenly apart."""
    places = {(len(items) - 1) * step // (_PROBES - 1) for step in range(_PROBES)}
    return [items[place] for place in sorted(places, reverse=True) if items]


def find_copies(
    folder: QueryFolder, held: HeldRecords, part: Part, hits: Sequence[Hit], lacking: Sequence[Hit]
) -> tuple[list[Copy], list[Copy]]:
    """Where the lacking hits may be: elsewhere in the destination, and in an earlier state of this part."""
    path = folder.records_path(part.number)
    copies = held.locate([hit for hit in lacking if not hit.problem()])
    own = [copy for copy in copies if copy.path == path]
    stored = folder.stored(part.number)
    if not own and stored and stored.digest == part.digest and not stored.records.damage:
        own = copies_in_order(path, hits) if folder.store.size(path) == stored.records.size else []
    return [copy for copy in copies if copy.path != path], own


def _check(
    hits: Sequence[Hit], bodies: Mapping[Span, bytes]
) -> tuple[list[tuple[CheckedRecord, bytes]], list[Hit], Damaged | None]:
    sound = []
    bad = []
    problem = None
    for hit, member in zip(hits, cut_out(bodies, [hit.span for hit in hits]), strict=True):
        try:
            if member is None:
                raise Damaged("the answer lacks its range", "wrong_range")
            sound.append((check_record(hit, member), member))
        except Damaged as failure:
            bad.append(hit)
            problem = failure
    return sound, bad, problem
