"""Asking Common Crawl what it has: the catalog of crawls, and a crawl's list of files."""

import asyncio
import io
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import filelock

from cc_dagster.core.concurrency import BLOCK_SIZE, hold_lock
from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.gzips import GZIP_ERRORS, GZIP_MAGIC, open_gzip
from cc_dagster.core.settings import Settings
from cc_dagster.core.user_files import MAX_BYTES
from cc_dagster.core.wording import printable
from cc_dagster.crawls.catalog import CachedCatalog, Catalog, parse_catalog
from cc_dagster.crawls.ids import list_key, parse_subset
from cc_dagster.crawls.key_lists import read_list
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.ranges import expand_crawls, names_several, needs_catalog
from cc_dagster.crawls.series import series_of
from cc_dagster.transfer.clock import Clock
from cc_dagster.transfer.download import read_object
from cc_dagster.transfer.failures import Damaged, FileFailed, Unavailable
from cc_dagster.transfer.origin import Origin

T = TypeVar("T")

_CATALOG_LIMIT = 8 << 20
_CATALOG_SECONDS = 20
_LIST_LIMIT = 128 << 20


async def read_catalog(settings: Settings, emit: OnEvent, *, refresh: bool = False) -> Catalog:
    """Asks only if that is due. A failure is in the result, and is not raised."""
    cache = CachedCatalog(settings.catalog_url)
    if not refresh and not (catalog := cache.read()).is_due:
        return catalog
    once = replace(settings, retries=0, max_blocked=0)
    try:
        # Under a lock, so that processes started together ask once and agree on the latest crawl.
        async with (
            asyncio.timeout(_CATALOG_SECONDS),
            Origin(once.catalog_url, once, Clock(), emit) as host,
            hold_lock(filelock.FileLock(cache.lock_path)),
        ):
            if not refresh and not (catalog := cache.read()).is_due:
                return catalog
            return cache.record_answer(await read_object(host, "", _CATALOG_LIMIT, _decode_catalog))
    except (FileFailed, IncompleteError, OSError, ValueError) as error:
        return cache.record_failure(printable(error).removeprefix("gave up after 0 retries: ") or "no answer")


async def known_crawls(settings: Settings, emit: OnEvent, *, refresh: bool = False) -> list[str]:
    """Oldest first. Sends a Notice if the list may be stale."""
    catalog = await read_catalog(settings, emit, refresh=refresh)
    if catalog.trouble:
        emit(Notice(catalog.trouble))
    return catalog.crawls


async def resolve_crawls(text: str, settings: Settings, emit: OnEvent, *, refresh: bool = False) -> list[str]:
    """The ids that a user's text names. The catalog is asked only if the text needs it."""
    if refresh or needs_catalog(text):
        return expand_crawls(text, await known_crawls(settings, emit, refresh=refresh))
    return expand_crawls(text, CachedCatalog(settings.catalog_url).read().crawls)


def _decode_catalog(body: bytes) -> list[str]:
    if body.startswith(GZIP_MAGIC):
        try:
            body = open_gzip(io.BytesIO(body)).read(_CATALOG_LIMIT)
        except GZIP_ERRORS:
            raise ValueError("the reply is damaged gzip") from None
    return parse_catalog(body)


async def resolve(
    crawl: str, subset: str, settings: Settings, emit: OnEvent, *, allow_segment: bool = False
) -> CrawlSubset:
    """A user's words for a crawl and subset, in Common Crawl's spelling."""
    if names_several(crawl):
        raise InputError(
            f"This function takes one crawl. Call it for each of list_crawls('{printable(crawl)}')."
        )
    parse_subset(subset, allow_segment=allow_segment)
    (crawl,) = await resolve_crawls(crawl, settings, emit)
    return CrawlSubset(crawl, parse_subset(subset, crawl, allow_segment=allow_segment))


async def fetch_list(origin: Origin, crawl_subset: CrawlSubset, emit: OnEvent) -> list[str]:
    key = list_key(*crawl_subset)
    return await fetch_listing(
        origin, key, emit, lambda body: read_list(io.BytesIO(body), key, origin.name), crawl_subset
    )


async def fetch_listing(
    origin: Origin,
    key: str,
    emit: OnEvent,
    parse: Callable[[bytes], T],
    crawl_subset: CrawlSubset | None = None,
) -> T:
    """A list, checked to be whole and then parsed. `crawl_subset` helps to explain a missing one."""

    def check_and_parse(body: bytes) -> T:
        if key.endswith(".gz"):
            _require_whole_gzip(body)
        return parse(body)

    def announce(reason: str) -> None:
        emit(Notice(f"Retrying the list {key} with backoff: {reason}"))

    try:
        return await read_object(origin, key, _LIST_LIMIT, check_and_parse, announce)
    except FileFailed as error:
        if not isinstance(error, Unavailable):
            raise IncompleteError(f"Could not get the list {key}: {error}. Try again later.") from None
        if error.status not in (404, 410):
            raise IncompleteError(f"Could not get the list {key}: {error}. {error.likely_cause}") from None
    if crawl_subset is None:
        raise InputError(f"{origin.name} has no list {key}. Check the URL; keys are case-sensitive.")
    series = series_of(crawl_subset.crawl)
    known = await known_crawls(origin.settings, emit) if series.is_in_catalog else []
    raise series.explain_missing_list(*crawl_subset, known)


def _require_whole_gzip(body: bytes) -> None:
    try:
        with open_gzip(io.BytesIO(body)) as stream:
            while stream.read(BLOCK_SIZE):
                if stream.tell() > MAX_BYTES:
                    raise FileFailed("it unpacks to more than the limit of 2 GiB")
            if not body:
                raise EOFError("it is empty")
    except GZIP_ERRORS as error:
        raise Damaged(f"it fails the gzip check ({error})") from None
