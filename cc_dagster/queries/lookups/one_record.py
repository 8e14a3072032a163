"""Getting one record: the newest capture of a URL, or the one at FILE_PATH:OFFSET."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.wording import as_written, printable
from cc_dagster.crawls.surt import split_url
from cc_dagster.origin.key_lists import to_key
from cc_dagster.queries.conditions import Conditions
from cc_dagster.queries.hits import LONGEST_RECORD, Hit, hits_of
from cc_dagster.queries.indexes.files import IndexFiles, NoSuchIndexFile
from cc_dagster.queries.lookups.search import CaptureSink, Searcher
from cc_dagster.queries.query import Query, conditions_of
from cc_dagster.queries.records import check_record
from cc_dagster.transfer.failures import FileFailed
from cc_dagster.transfer.retrying import Retrier

_FILE_AND_OFFSET = re.compile(r"(.+\.(?:gz|warc|wet)):([0-9]{1,15})")
_LONGEST_MEMBER = LONGEST_RECORD // 8  # payloads are cut at 5 MiB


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


async def fetch_newest(
    searcher: Searcher, url: str, conditions: Conditions, crawls: Sequence[str], emit: OnEvent
) -> Fetched:
    """Raises IncompleteError, with what the indexes know, if none of the crawls has the page."""
    for crawl in crawls:
        conditions.require_answerable(crawl)
    reasons = []
    for crawl in sorted(crawls, reverse=True):
        try:
            found = await _newest_in(searcher, searcher.index_of(crawl), url, conditions)
        except NoSuchIndexFile as error:
            if len(crawls) == 1:
                raise
            emit(Notice(f"Skipping {crawl}. {error}"))
            found = "Its index could not be read."
        if isinstance(found, Fetched):
            return found
        reasons += [found if len(crawls) == 1 else f"In {crawl}: {found}"] if found else []
    where = f"{crawls[0]} does not have" if len(crawls) == 1 else f"None of the {len(crawls)} crawls has"
    advice = reasons[:3] or [f"To look further back, add --crawl last:{12 if len(crawls) < 12 else 200}."]
    failure = IncompleteError(f"{where} the page {as_written(url)}. {' '.join(advice)}")
    failure.can_pass = False
    raise failure


async def _newest_in(
    searcher: Searcher, index: IndexFiles, url: str, conditions: Conditions
) -> Fetched | str:
    """The record, or else what the index knows of the URL."""
    captures = CaptureSink(conditions, index.crawl)
    scanned = await searcher.scan(index, conditions, captures)
    hits = hits_of(captures.table())
    if not hits:
        return scanned.why_none
    hit = max(hits, key=lambda hit: (_path_of(hit.url) == _path_of(url), hit.time or 0))
    if hit.problem():
        raise IncompleteError(f"The index of {index.crawl} is wrong about that page: {hit.problem()}.")

    async def attempt() -> Fetched:
        member = (await searcher.ranges.read(hit.key, [hit.span]))[hit.span]
        return Fetched((await offload(check_record, hit, member)).hit, member)

    try:
        return await _retrier(searcher, hit).run(attempt)
    except FileFailed as failure:
        if not (failure.origin_lacks_it and index.has_used_cache and not index.has_started_afresh):
            raise _not_fetched(hit, failure, "Try again later, or name another crawl.") from None
    await index.start_afresh()
    return await _newest_in(searcher, index, url, conditions)


def _path_of(url: str | None) -> str | None:
    """The index takes /Apple and /apple for one page, though they may be two."""
    try:
        return split_url(url or "")[2].rstrip("/")
    except ValueError:
        return None


def _retrier(searcher: Searcher, hit: Hit) -> Retrier:
    return Retrier(searcher.ranges.origin, searcher.ranges.traffic, key=hit.key)


def _not_fetched(hit: Hit, failure: FileFailed, remedy: str) -> IncompleteError:
    return IncompleteError(f"Could not get the record {hit.key}:{hit.offset}: {failure}. {remedy}")
