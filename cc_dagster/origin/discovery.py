"""Asking the catalog which crawls there are, and finding those that a user's words name."""

import asyncio
import io
from dataclasses import replace

import filelock

from cc_dagster.core.concurrency import hold_lock
from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.gzips import GZIP_ERRORS, GZIP_MAGIC, open_gzip
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import printable
from cc_dagster.crawls.ids import parse_subset
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.ranges import expand_crawls, names_several, needs_catalog
from cc_dagster.origin.catalog import CachedCatalog, Catalog, parse_catalog
from cc_dagster.transfer.clock import Clock
from cc_dagster.transfer.download import read_object
from cc_dagster.transfer.failures import FileFailed
from cc_dagster.transfer.origin import Origin

_CATALOG_LIMIT = 8 << 20
_CATALOG_SECONDS = 20


async def read_catalog(settings: Settings, emit: OnEvent, *, refresh: bool = False) -> Catalog:
    """Asks only if that is due. A failure is in the result, and is not raised."""
    cache = CachedCatalog(settings.catalog_url)
    catalog = cache.read()
    if not (refresh or catalog.is_due):
        return catalog
    once = replace(settings, retries=0, max_blocked=0)
    try:
        # Under a lock, so that processes started together ask once and agree on the latest crawl.
        async with (
            asyncio.timeout(_CATALOG_SECONDS),
            Origin(once.catalog_url, once, Clock(), emit) as host,
            hold_lock(filelock.FileLock(cache.lock_path)),
        ):
            catalog = cache.read()
            if not (refresh or catalog.is_due):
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
