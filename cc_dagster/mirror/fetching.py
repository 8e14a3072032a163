"""Downloading a crawl's files: asking for its list, then running the job."""

from collections.abc import Sequence
from typing import Any

from cc_dagster.core.events import OnEvent
from cc_dagster.core.reports.download import Report
from cc_dagster.core.settings import Settings
from cc_dagster.crawls.selection import Selection
from cc_dagster.mirror.discovery import fetch_list, resolve
from cc_dagster.mirror.job import Job
from cc_dagster.mirror.run import run_job
from cc_dagster.store.base import Store
from cc_dagster.transfer.clock import Clock
from cc_dagster.transfer.origin import Origin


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
    listed: Sequence[str] | None = None,
    **job_options: Any,
) -> Report:
    """`listed` spares the request for the list."""
    crawl_subset = await resolve(crawl, subset, settings, emit)
    async with connect(settings, emit, selection) as origin:
        listed = listed or await fetch_list(origin, crawl_subset, emit)
        job = Job(store=store, listed=listed, selection=selection, crawl_subset=crawl_subset, **job_options)
        return await run_job(job, origin, emit, dry_run=dry_run)


async def list_files(crawl: str, subset: str, settings: Settings, emit: OnEvent) -> list[str]:
    crawl_subset = await resolve(crawl, subset, settings, emit)
    async with connect(settings, emit) as origin:
        return await fetch_list(origin, crawl_subset, emit)
