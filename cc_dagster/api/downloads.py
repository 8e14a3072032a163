"""Downloading a crawl's files, or what a user's list names."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cc_dagster.api.arguments import JobCall, takes
from cc_dagster.api.blocking import blocking
from cc_dagster.api.news import crawls_to_run
from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent
from cc_dagster.core.options import arguments
from cc_dagster.core.reports.download import Report
from cc_dagster.core.settings import Settings
from cc_dagster.core.user_files import open_user_file
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection
from cc_dagster.jobs.caller import Caller
from cc_dagster.jobs.job import Job
from cc_dagster.mirror.job import DownloadJob
from cc_dagster.mirror.news import follower_of_files
from cc_dagster.mirror.options import DownloadRequest, FetchRequest, OriginOptions
from cc_dagster.mirror.order import DownloadOrder
from cc_dagster.origin.user_lists import LIST_REMEDY, Paths, is_file, read_given_keys, read_whole_files
from cc_dagster.queries.listed import jobs_for_file
from cc_dagster.store import Destination
from cc_dagster.store.base import Store
from cc_dagster.store.layout import choose_layout


@arguments
class _FetchArguments(JobCall, FetchRequest):
    crawl: str
    subset: str
    destination: Destination


@takes(_FetchArguments)
async def fetch_async(request: _FetchArguments) -> Report:
    """Make a destination hold verified copies of a crawl's files. Call it again to resume, repair or extend.

    Without a selection it takes all of them, which can be 93 TB.

    Args:
        crawl: CC-MAIN-YYYY-WW, CC-NEWS-YYYY-MM or "latest", or CC-NEWS for the days "new".
        subset: "warc", "wat", "wet", "robotstxt", "non200responses", "cc-index" or "cc-index-table".
        destination: A folder, or an s3://, gs:// or az:// URL.

    Returns:
        The counts of this run, and the data version of its snapshot.

    Raises:
        InputError: An argument is wrong, or the destination cannot be used.
        IncompleteError: A file is lacking at the end. The others are kept.
        BlockedError: The origin's firewall blocked us for longer than `max_blocked`.
    """
    return await fetch_files(request.crawl, request.subset, request, await request.open(request.destination))


async def fetch_files(crawl: str, subset: str, request: FetchRequest, caller: Caller) -> Report:
    """Download the files of one crawl and subset."""
    follower = follower_of_files(caller.store, OriginOptions.taken_from(request))
    crawls = await crawls_to_run(crawl, subset, request.selection, caller, lambda _: follower)
    return await caller.run([fetch_job(caller.store, caller.settings, one, request) for one in crawls])


def fetch_job(
    store: Store, settings: Settings, crawl_subset: CrawlSubset, request: FetchRequest
) -> DownloadJob:
    follower = follower_of_files(store, OriginOptions.taken_from(request))
    return DownloadJob(replace(_order(store, request), crawl_subset=crawl_subset), settings, follower)


def _order(store: Store, request: FetchRequest) -> DownloadOrder:
    selection = request.selection or Selection()
    return DownloadOrder(store=store, selection=selection, allow_missing=request.allow_missing)


@arguments
class _DownloadArguments(JobCall, DownloadRequest):
    paths: Paths
    destination: Destination


@takes(_DownloadArguments)
async def download_async(request: _DownloadArguments) -> Report:
    """Download the files or the single pages of your own list.

    Args:
        paths: A list of keys, a list of hits or a snapshot, as a path or a binary stream, or else the
            keys themselves. With a snapshot, a file that has another sha256 fails.
        destination: A folder, or an s3://, gs:// or az:// URL.

    Returns:
        The counts of this run. For single pages, that is a PagesReport.

    Raises:
        InputError: An argument is wrong, or the destination cannot be used.
        IncompleteError: A file is lacking at the end. The others are kept.
        BlockedError: The origin's firewall blocked us for longer than `max_blocked`.
    """
    return await download_list(request.paths, request, await request.open(request.destination))


async def download_list(paths: Paths, request: DownloadRequest, caller: Caller) -> Report:
    """Download what a user's list names."""
    layout = choose_layout(files_only=request.files_only, numbered=request.numbered)
    order = replace(_order(caller.store, request), layout=layout)
    jobs: Sequence[Job[Report]] = await _jobs_for_list(paths, order, caller.settings, caller.emit)
    return await caller.run(jobs)


async def _jobs_for_list(
    paths: Paths, order: DownloadOrder, settings: Settings, emit: OnEvent
) -> Sequence[Job[Any]]:
    """A download of whole files or, if the list names single pages, a job for each of their crawls."""
    if not is_file(paths):
        listed = await offload(read_given_keys, paths, settings)
        return [DownloadJob(replace(order, listed=listed.keys), settings)]
    with contextlib.ExitStack() as stack:
        file = await offload(stack.enter_context, open_user_file(paths, LIST_REMEDY))
        whole_files = await offload(read_whole_files, file, settings)
        if whole_files:
            return [DownloadJob(replace(order, listed=whole_files.keys, pinned=whole_files.pinned), settings)]
        if order.layout != "tree" or order.selection != Selection():
            raise InputError(
                f"{file.name} lists single pages, and a selection, --files-only and --numbered "
                "are for whole files. Leave them out; to take fewer pages, shorten the list."
            )
        return await jobs_for_file(file, order.store, settings, emit, allow_missing=order.allow_missing)


fetch = blocking(fetch_async)
download = blocking(download_async)
