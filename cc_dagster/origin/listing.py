"""Connecting to the origin, and asking it for a list of keys."""

import io
import time
from collections.abc import Callable
from typing import TypeVar

from cc_dagster.core.concurrency import BLOCK_SIZE
from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.events import Event, Notice, OnEvent, Progress
from cc_dagster.core.gzips import GZIP_ERRORS, open_gzip
from cc_dagster.core.progress import ListCounts, with_progress
from cc_dagster.core.reports.download import Report
from cc_dagster.core.settings import Settings
from cc_dagster.core.user_files import MAX_BYTES
from cc_dagster.crawls.ids import list_key
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.series import series_of
from cc_dagster.origin.discovery import known_crawls, resolve
from cc_dagster.origin.key_lists import read_list
from cc_dagster.transfer.clock import Clock
from cc_dagster.transfer.download import read_object
from cc_dagster.transfer.failures import Damaged, FileFailed, Unavailable
from cc_dagster.transfer.origin import Origin
from cc_dagster.transfer.retrying import Traffic
from cc_dagster.transfer.waits import current_wait

T = TypeVar("T")

_LIST_LIMIT = 128 << 20


def connect(settings: Settings, emit: OnEvent, shards: int = 1, *, for_records: bool = False) -> Origin:
    return Origin(settings.base_url, settings, Clock(), emit, shards, for_records=for_records)


async def list_files(
    crawl: str, subset: str, settings: Settings, emit: OnEvent, counts: ListCounts | None = None
) -> list[str]:
    """For a caller that is not a job."""
    crawl_subset = await resolve(crawl, subset, settings, emit)
    async with connect(settings, emit) as origin:
        origin.list_counts = counts or origin.list_counts
        return await fetch_list_with_progress(origin, crawl_subset, emit)


async def fetch_list_with_progress(origin: Origin, crawl_subset: CrawlSubset, emit: OnEvent) -> list[str]:
    """A run can be blocked at its first request, so progress is sent while the list is in trouble."""
    started = time.time()
    last_error = None

    def note_error(event: Event) -> None:
        nonlocal last_error
        if isinstance(event, Notice):
            last_error = event.message
        emit(event)

    def send_progress() -> None:
        wait = current_wait(origin.budget, Traffic())
        if not (wait or last_error):
            return
        progress = Progress(
            stage="list",
            report=Report(blocked_seconds=round(origin.budget.blocked_seconds, 3)),
            files_done=0,
            bytes_per_second=0.0,
            seconds_left=None,
            transfers={},
            waiting=wait.reason if wait else "backing off",
            waiting_until=wait.until if wait else None,
            blocked=bool(wait and wait.blocked),
            last_error=last_error,
            last_progress_at=started,
        )
        emit(progress)

    return await with_progress(lambda: fetch_list(origin, crawl_subset, note_error), send_progress)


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
