"""Getting one record: a capture of a URL, or the one at FILE_PATH:OFFSET."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.wording import as_written, printable
from cc_dagster.crawls.series import ARC_CRAWLS
from cc_dagster.crawls.spellings import differ_in_case
from cc_dagster.origin.key_lists import to_key
from cc_dagster.queries.conditions import Conditions
from cc_dagster.queries.gone import hashes_that_end
from cc_dagster.queries.hits import LONGEST_RECORD, Hit, hits_of
from cc_dagster.queries.indexes.files import IndexFiles, NoIndex, NoSuchIndexFile
from cc_dagster.queries.lookups.periods import Period
from cc_dagster.queries.lookups.searcher import Crawls, Searcher
from cc_dagster.queries.query import Query, conditions_of
from cc_dagster.queries.records import check_record
from cc_dagster.transfer.failures import FileFailed
from cc_dagster.transfer.retrying import Retrier

_FILE_AND_OFFSET = re.compile(r"(.+\.(?:gz|warc|wet)):([0-9]{1,15})")
_LONGEST_MEMBER = LONGEST_RECORD // 8  # payloads are cut at 5 MiB
_CRAWLS_BEFORE_A_NOTICE = 3  # most look-ups end sooner
_LAST_YEAR_NEAR_ARC = 2013  # for a later date, the crawls of ARC files cannot be the nearest


class Fetched(NamedTuple):
    """`member` is the record's gzip member, and it has passed its checks."""

    hit: Hit
    member: bytes


def record_named(text: str, origin_name: str) -> Hit | None:
    """For FILE_PATH:OFFSET, a hit that knows nothing else. None for a URL."""
    found = _FILE_AND_OFFSET.fullmatch(text.strip())
    key = to_key(found[1], origin_name.rstrip("/") + "/") if found else ""
    if not found or "://" in key or "." in key.partition("/")[0].removesuffix(".gz"):
        return None
    hit = Hit(None, None, None, None, None, None, key, int(found[2]), _LONGEST_MEMBER)
    if hit.problem():
        raise InputError(f"'{printable(text)}' is not the place of a record: {hit.problem()}.")
    return hit


def one_url(url: str, status: int | str | Sequence[int | str]) -> Conditions:
    conditions = conditions_of(Query(urls=url, status=status))
    if conditions.places.domains or conditions.places.hosts or conditions.places.prefixes:
        raise InputError(
            f"'{as_written(url)}' names many pages, and get takes one. List them with `cc-dagster search`."
        )
    return conditions


async def fetch_at(searcher: Searcher, hit: Hit) -> Fetched:
    async def attempt() -> Fetched:
        member = await searcher.ranges.read_member(hit.key, hit.offset, hit.length)
        return Fetched(check_record(hit._replace(length=len(member)), member).hit, member)

    try:
        return await _retrier(searcher, hit).run(attempt)
    except FileFailed as failure:
        raise _not_fetched(hit, failure, "Check the file and the offset.") from None


async def fetch_capture(
    searcher: Searcher, url: str, conditions: Conditions, crawls: Crawls, at: Period | None, emit: OnEvent
) -> Fetched:
    """Fetches the newest capture, or the one nearest to `at`.

    Raises IncompleteError, with what the indexes know, if none of the crawls has the page.
    """
    look_up = _LookUp(searcher, url, conditions, crawls, at, emit)
    while True:
        capture = await look_up.best()
        hit = capture.hit
        if hit.problem():
            raise IncompleteError(
                f"The index of {capture.index.crawl} is wrong about that page: {hit.problem()}."
            )
        try:
            fetched = await _retrier(searcher, hit).run(partial(_fetch, searcher, hit))
            break
        except FileFailed as failure:
            index = capture.index
            if not (failure.origin_lacks_it and index.has_used_cache and not index.has_started_afresh):
                raise _not_fetched(hit, failure, "Try again later, or name another crawl.") from None
            await look_up.start_afresh(index)
    if not at or at.start.year <= _LAST_YEAR_NEAR_ARC or crawls.skipped.keys() - ARC_CRAWLS:
        crawls.name_skipped(emit)
    look_up.say_if_gone(hit)
    if capture.differs_in_case:
        emit(
            Notice(
                f"{as_written(url, 2000)} was not captured in just that letter case. This is "
                f"{as_written(hit.url or '', 2000)}, which may be another page."
            )
        )
    return fetched


async def _fetch(searcher: Searcher, hit: Hit) -> Fetched:
    member = (await searcher.ranges.read(hit.key, [hit.span]))[hit.span]
    return Fetched((await offload(check_record, hit, member)).hit, member)


@dataclass(frozen=True)
class _Capture:
    hit: Hit
    index: IndexFiles
    differs_in_case: bool


class _Hits(list[Hit]):
    def add(self, hits: pa.Table) -> None:
        self.extend(hits_of(hits))


class _LookUp:
    """Looks in the most promising crawls first, until no other can have a better capture."""

    def __init__(
        self,
        searcher: Searcher,
        url: str,
        conditions: Conditions,
        crawls: Crawls,
        at: Period | None,
        emit: OnEvent,
    ) -> None:
        self._searcher = searcher
        self._url = url.strip()
        self._conditions = replace(conditions, notes_gone=True)
        self._crawls = crawls
        self._at = at
        self._emit = emit
        self._left = sorted(crawls.ids, reverse=True)
        if at:
            self._left.sort(key=lambda crawl: at.distance_to(Period.of_crawl(crawl)))
        self._captures: list[_Capture] = []
        self._why_none: dict[str, str] = {}
        self._gone: list[dict[str, Any]] = []

    async def best(self) -> _Capture:
        while self._left and not self._is_settled():
            if len(self._crawls.ids) - len(self._left) >= _CRAWLS_BEFORE_A_NOTICE:
                self._searcher.expect(len(self._left), self._conditions)
            await self._look_in(self._searcher.index_of(self._left.pop(0)))
        if not self._captures:
            self._crawls.name_skipped(self._emit)
            raise self._no_page()
        return min(self._captures, key=self._rank)

    async def start_afresh(self, index: IndexFiles) -> None:
        await index.start_afresh()
        self._captures = [capture for capture in self._captures if capture.index is not index]
        await self._look_in(index)

    def say_if_gone(self, hit: Hit) -> None:
        """Tells the user if the last that was seen of this page is an answer of 404 or 410."""
        hashes = hashes_that_end(hit.url or "")
        gone = [row for row in self._gone if row["url_hash"] in hashes]
        last = max(gone, key=lambda row: row["fetch_time"], default=None)
        last_seen = max(capture.hit.time or 0 for capture in self._captures) / 1000
        if last and last["fetch_time"].timestamp() > last_seen:
            self._emit(
                Notice(
                    f"This page is gone: it answered {last['fetch_status']} on "
                    f"{last['fetch_time']:%Y-%m-%d}. This is an earlier capture."
                )
            )

    async def _look_in(self, index: IndexFiles) -> None:
        hits = _Hits()
        try:
            with self._crawls.skipping_if_unfit(index.crawl):
                scanned = await self._searcher.find(index, self._conditions, hits)
                self._why_none[index.crawl] = scanned.why_none
                self._gone += scanned.gone.to_pylist()
        except (NoIndex, NoSuchIndexFile) as error:
            if len(self._crawls.ids) <= 1:
                raise
            self._emit(Notice(f"Skipping {index.crawl}. {error}"))
            self._why_none[index.crawl] = "Its index could not be read."
        self._captures += (_Capture(hit, index, differ_in_case(self._url, hit.url or "")) for hit in hits)

    def _is_settled(self) -> bool:
        exact = [capture for capture in self._captures if not capture.differs_in_case]
        if not (exact and self._at):
            return bool(exact)
        nearest = min(self._at.distance_to(_period_of(capture))[0] for capture in exact)
        return nearest <= self._at.distance_to(Period.of_crawl(self._left[0]))[0]

    def _rank(self, capture: _Capture) -> tuple[object, ...]:
        """The best is the least. The scheme and `www.` count only within one crawl, and not against `at`."""
        is_other_url = capture.hit.url != self._url
        if self._at:
            return capture.differs_in_case, self._at.distance_to(_period_of(capture)), is_other_url
        newer_crawls = sum(crawl > capture.index.crawl for crawl in self._crawls.ids)
        return capture.differs_in_case, newer_crawls, is_other_url, -(capture.hit.time or 0)

    def _no_page(self) -> IncompleteError:
        ids = self._crawls.ids
        where = f"{ids[0]} does not have" if len(ids) == 1 else f"None of the {len(ids)} crawls has"
        advice = [
            why if len(ids) == 1 else f"In {crawl}: {why}" for crawl, why in self._why_none.items() if why
        ]
        if not advice and self._crawls.is_all:
            advice = ["`cc-dagster search` lists the pages that a site has."]
        advice = advice or [f"To look further back, add --crawl {'last:12' if len(ids) < 12 else 'all'}."]
        failure = IncompleteError(f"{where} the page {as_written(self._url)}. {' '.join(advice[:3])}")
        failure.can_pass = False
        return failure


def _period_of(capture: _Capture) -> Period:
    if capture.hit.time is None:
        return Period.of_crawl(capture.index.crawl)
    moment = datetime.fromtimestamp(capture.hit.time / 1000, UTC)
    return Period(moment, moment)


def _retrier(searcher: Searcher, hit: Hit) -> Retrier:
    return Retrier(searcher.ranges.origin, searcher.ranges.traffic, key=hit.key)


def _not_fetched(hit: Hit, failure: FileFailed, remedy: str) -> IncompleteError:
    return IncompleteError(f"Could not get the record {hit.key}:{hit.offset}: {failure}. {remedy}")
