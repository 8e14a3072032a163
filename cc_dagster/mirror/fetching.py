"""Downloading a crawl's files: asking for its list, then running the job."""

import asyncio
import time
from collections.abc import Sequence

from cc_dagster.core.concurrency import run_together
from cc_dagster.core.events import PROGRESS_EVERY, Event, Notice, OnEvent, Progress
from cc_dagster.core.reports.download import Report
from cc_dagster.core.settings import Settings
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection
from cc_dagster.mirror.discovery import fetch_list, resolve
from cc_dagster.mirror.job import Consumer, Job
from cc_dagster.mirror.run import run_recorded_job
from cc_dagster.store.base import Store
from cc_dagster.store.holdings import Target
from cc_dagster.store.runs import count_list_requests, record_run
from cc_dagster.transfer.clock import Clock
from cc_dagster.transfer.origin import Origin
from cc_dagster.transfer.retrying import Traffic
from cc_dagster.transfer.waits import current_wait


def connect(settings: Settings, emit: OnEvent, selection: Selection | None = None) -> Origin:
    shards = selection.shard[1] if selection and selection.shard else 1
    return Origin(settings.base_url, settings, Clock(), emit, shards)


async def fetch_into(
    store: Store,
    crawl: str,
    subset: str,
    selection: Selection,
    settings: Settings,
    emit: OnEvent,
    *,
    dry_run: bool = False,
    allow_missing: bool = False,
    listed: Sequence[str] | None = None,
    consumer: Consumer | None = None,
    writes_snapshot: bool = True,
    run_id: str | None = None,
) -> Report:
    """`listed` spares the request for the list. The other options are those of `Job`."""
    crawl_subset = await resolve(crawl, subset, settings, emit)
    target = Target("download", *crawl_subset)
    async with (
        record_run(store, target, emit, run_id=run_id, shard=selection.shard, dry_run=dry_run) as record,
        connect(settings, emit, selection) as origin,
    ):
        listed = listed or await _fetch_list_with_progress(origin, crawl_subset, record.emit)
        job = Job(
            store=store,
            listed=listed,
            selection=selection,
            crawl_subset=crawl_subset,
            consumer=consumer,
            allow_missing=allow_missing,
            writes_snapshot=writes_snapshot,
            run_id=record.run_id,
        )
        return await run_recorded_job(job, origin, record, dry_run=dry_run)


async def list_files(crawl: str, subset: str, settings: Settings, emit: OnEvent) -> list[str]:
    crawl_subset = await resolve(crawl, subset, settings, emit)
    async with connect(settings, emit) as origin:
        return await _fetch_list_with_progress(origin, crawl_subset, emit)


async def _fetch_list_with_progress(origin: Origin, crawl_subset: CrawlSubset, emit: OnEvent) -> list[str]:
    """A run can be blocked at its first request, so progress is sent while the list is in trouble."""
    keys: list[str] = []
    started, last_error = time.time(), None

    def note_error(event: Event) -> None:
        nonlocal last_error
        last_error = event.message if isinstance(event, Notice) else last_error
        emit(event)

    async def fetch() -> None:
        keys.extend(await fetch_list(origin, crawl_subset, note_error))

    async def send_progress() -> None:
        while True:
            await asyncio.sleep(PROGRESS_EVERY)
            if (wait := current_wait(origin.budget, Traffic())) or last_error:
                emit(
                    Progress(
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
                )

    try:
        await run_together(fetch(), chores=[send_progress()])
    finally:
        count_list_requests(origin.requests_sent)
    return keys
