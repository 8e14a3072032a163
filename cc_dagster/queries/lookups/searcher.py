"""What `search` and `get` share: choosing crawls, and looking one query up in one crawl after another."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.progress import with_progress
from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import grouped_by_reason, human_duration, plural
from cc_dagster.crawls.series import ARC_CRAWLS
from cc_dagster.origin.discovery import known_crawls, resolve_crawls
from cc_dagster.origin.listing import connect
from cc_dagster.queries.conditions import Conditions, Unanswerable
from cc_dagster.queries.counts import PageCounts
from cc_dagster.queries.indexes.cluster import MOST_PLACES_TO_SEARCH
from cc_dagster.queries.indexes.files import IndexFiles, NoIndex
from cc_dagster.queries.indexes.finding import (
    LONG_SCAN,
    Cost,
    HitSink,
    KeptPieces,
    Scanned,
    announce_if_large,
    find_hits,
)
from cc_dagster.queries.lookups.cache import StateCache
from cc_dagster.transfer.ranges import Ranges


@dataclass
class Crawls:
    """The crawls to look in. `skipped` says why `all` leaves out each of the others."""

    ids: list[str]
    is_all: bool = False
    skipped: dict[str, str] = field(default_factory=dict)

    @contextlib.contextmanager
    def skipping_if_unfit(self, crawl: str) -> Iterator[None]:
        """With `all`, a crawl whose index is missing or cannot answer the query is no error."""
        try:
            yield
        except (InputError, NoIndex) as error:
            if not self.is_all:
                raise
            lacks = error.lacks if isinstance(error, Unanswerable) else None
            self.skipped[crawl] = f"no {lacks} in the index." if lacks else "no usable index at the origin."
            self.ids = [other for other in self.ids if other != crawl]
            if not self.ids:
                raise

    def name_skipped(self, emit: OnEvent) -> None:
        """Names neighbours with the same reason as a range."""
        runs = {}
        for reason, run in groupby(sorted([*self.ids, *self.skipped]), self.skipped.get):
            first, *others = run
            if reason:
                runs[f"{first}..{others[-1]}" if others[2:] else ", ".join([first, *others])] = reason
        if runs:
            emit(Notice(f"Left out {plural(len(self.skipped), 'crawl')}. {grouped_by_reason(runs)}"))


async def choose_crawls(text: str, conditions: Conditions, settings: Settings, emit: OnEvent) -> Crawls:
    """The crawls that a user's text names. Raises InputError if one of them cannot answer the query."""
    if text.strip().lower() == "all":
        skipped = dict.fromkeys(ARC_CRAWLS, "ARC files, which cannot be read.")
        crawls = Crawls(await known_crawls(settings, emit), is_all=True, skipped=skipped)
    else:
        crawls = Crawls(await resolve_crawls(text, settings, emit))
    for crawl in crawls.ids:
        with crawls.skipping_if_unfit(crawl):
            conditions.require_answerable(crawl)
    return crawls


class Searcher:
    """One connection to the origin, for the look-ups of one query in any number of crawls."""

    def __init__(self, ranges: Ranges, counts: PageCounts, emit: OnEvent) -> None:
        self.ranges = ranges
        self._counts = counts
        self._emit = emit
        self._cache = StateCache()
        self._last_index: IndexFiles | None = None
        self._crawls_left = 1
        self._seconds_foretold = 0.0

    def index_of(self, crawl: str) -> IndexFiles:
        last = self._last_index
        if last and last.crawl == crawl:
            return last
        guess = last.position or last.guess if last else None
        self._last_index = IndexFiles(self._cache, crawl, self.ranges, self._emit, guess)
        return self._last_index

    def expect(self, crawls_left: int, conditions: Conditions) -> None:
        """Tells the user if looking in so many more crawls will take long."""
        self._crawls_left = crawls_left
        self._foretell(crawls_left * self._least_seconds(conditions))

    async def find(
        self, index: IndexFiles, conditions: Conditions, sink: HitSink, kept: KeptPieces | None = None
    ) -> Scanned:
        def announce(cost: Cost) -> None:
            if not announce_if_large(self._emit, index.crawl, conditions, cost) or self._crawls_left > 1:
                others = (self._crawls_left - 1) * (cost.seconds + self._least_seconds(conditions))
                self._foretell(cost.seconds + others)

        work = partial(find_hits, index, conditions, sink, self._counts, announce, kept)
        return await with_progress(work, self._send_progress)

    def _send_progress(self) -> None:
        self._emit(self._counts.progress())

    def _least_seconds(self, conditions: Conditions) -> float:
        """For a crawl of the real size, if each place is small."""
        places = len(conditions.places)
        if not places:
            return self.ranges.seconds_for(301, 22_000_000)  # the list and the footers of the columnar index
        if places > MOST_PLACES_TO_SEARCH:
            return self.ranges.seconds_for(33 + min(places, 5000), 150_000_000)
        return self.ranges.seconds_for(4 + 4 * places, 5_000_000 * places if places > 1 else 500_000)

    def _foretell(self, seconds: float) -> None:
        if seconds >= max(LONG_SCAN, 2 * self._seconds_foretold):
            self._seconds_foretold = seconds
            self._emit(
                Notice(
                    f"Looking in {plural(self._crawls_left, 'crawl')} may take {human_duration(seconds)}, "
                    "less what is cached. If you stop it, a rerun continues."
                )
            )


@contextlib.asynccontextmanager
async def open_searcher(settings: Settings, emit: OnEvent) -> AsyncIterator[Searcher]:
    async with connect(settings, emit, for_records=True) as origin:
        counts = PageCounts(origin, PagesReport())
        yield Searcher(await offload(Ranges, origin, counts.traffic), counts, emit)
