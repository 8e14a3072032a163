"""Downloading a crawl's files, or what a user's list names."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cc_dagster.api.blocking import blocking, public
from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.reports.download import Report
from cc_dagster.core.settings import Settings
from cc_dagster.core.user_files import open_user_file
from cc_dagster.crawls.selection import Selection
from cc_dagster.jobs.job import Job
from cc_dagster.jobs.runner import run_job, run_jobs
from cc_dagster.mirror.job import DownloadJob
from cc_dagster.mirror.order import DownloadOrder
from cc_dagster.origin.discovery import resolve
from cc_dagster.origin.user_lists import LIST_REMEDY, Paths, is_file, read_given_keys, read_whole_files
from cc_dagster.queries.listed import jobs_for_file
from cc_dagster.store import Destination, open_store
from cc_dagster.store.layout import choose_layout


@public
async def fetch_async(
    crawl: str,
    subset: str,
    destination: Destination,
    *,
    selection: Selection | None = None,
    allow_missing: bool = False,
    settings: Settings | None = None,
    dry_run: bool = False,
    on_event: OnEvent | None = None,
) -> Report:
    """Make a destination hold verified copies of a crawl's files. Call it again to resume, repair or extend.

    Args:
        crawl: CC-MAIN-YYYY-WW, CC-NEWS-YYYY-MM or "latest".
        subset: "warc", "wat", "wet", "robotstxt", "non200responses", "cc-index" or "cc-index-table".
        destination: A folder, or an s3://, gs:// or az:// URL.
        selection: Which files to take. Without one it takes all of them, which can be 93 TB.
        allow_missing: Finish without the keys that the origin lacks or serves damaged. The report and
            the snapshot name them, and the next call asks for them again.
        settings: How to download.
        dry_run: Only report what would be downloaded, and about how large it is.
        on_event: Called with each Progress, FileDone and Notice.

    Returns:
        The counts of this run, and the data version of its snapshot.

    Raises:
        InputError: An argument is wrong, or the destination cannot be used.
        IncompleteError: A file is lacking at the end. The others are kept.
        BlockedError: The origin's firewall blocked us for longer than `max_blocked`.
    """
    settings = settings or Settings()
    emit = on_event or ignore
    order = DownloadOrder(
        store=open_store(destination, settings),
        crawl_subset=await resolve(crawl, subset, settings, emit),
        selection=selection or Selection(),
        allow_missing=allow_missing,
    )
    return await run_job(DownloadJob(order, settings), emit, dry_run=dry_run)


@public
async def download_async(
    paths: Paths,
    destination: Destination,
    *,
    selection: Selection | None = None,
    files_only: bool = False,
    numbered: bool = False,
    allow_missing: bool = False,
    settings: Settings | None = None,
    dry_run: bool = False,
    on_event: OnEvent | None = None,
) -> Report:
    """Download the files or the single pages of your own list.

    Args:
        paths: A list of keys, a list of hits or a snapshot, as a path or a binary stream, or else the
            keys themselves. With a snapshot, a file that has another sha256 fails.
        destination: A folder, or an s3://, gs:// or az:// URL.
        selection: Which of the listed files to take.
        files_only: Put the files straight into the destination, without their folders.
        numbered: Name the files 0.txt.gz, 1.txt.gz and so on, by their place in the list.
        allow_missing: Finish without the keys that the origin lacks or serves damaged. The report and
            the snapshot name them, and the next call asks for them again.
        settings: How to download.
        dry_run: Only report what would be downloaded, and about how large it is.
        on_event: Called with each Progress, FileDone and Notice.

    Returns:
        The counts of this run. For single pages, that is a PagesReport.

    Raises:
        InputError: An argument is wrong, or the destination cannot be used.
        IncompleteError: A file is lacking at the end. The others are kept.
        BlockedError: The origin's firewall blocked us for longer than `max_blocked`.
    """
    settings = settings or Settings()
    emit = on_event or ignore
    order = DownloadOrder(
        store=open_store(destination, settings),
        selection=selection or Selection(),
        layout=choose_layout(files_only=files_only, numbered=numbered),
        allow_missing=allow_missing,
    )
    jobs: Sequence[Job[Report]] = await jobs_for_list(paths, order, settings, emit)
    return await run_jobs(jobs, emit, dry_run=dry_run)


async def jobs_for_list(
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
