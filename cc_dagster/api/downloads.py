"""Downloading a crawl's files, or what a user's list names."""

import contextlib

from cc_dagster.api.blocking import blocking, public
from cc_dagster.api.pages import download_records, is_pages_snapshot
from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.reports.download import Report
from cc_dagster.core.settings import Settings
from cc_dagster.core.user_files import UserFile, open_user_file
from cc_dagster.crawls.key_lists import ListsRecords
from cc_dagster.crawls.selection import Selection
from cc_dagster.mirror.fetching import connect, fetch_into
from cc_dagster.mirror.job import Job
from cc_dagster.mirror.run import run_job
from cc_dagster.mirror.user_lists import LIST_REMEDY, Paths, is_file, read_file_of_keys, read_paths
from cc_dagster.store import Destination, open_store
from cc_dagster.store.layout import Layout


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
    settings, selection, emit = settings or Settings(), selection or Selection(), on_event or ignore
    store = open_store(destination, settings)
    return await fetch_into(
        store, crawl, subset, selection, settings, emit, allow_missing=allow_missing, dry_run=dry_run
    )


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
    settings, selection, emit = settings or Settings(), selection or Selection(), on_event or ignore
    if files_only and numbered:
        raise InputError("--files-only and --numbered exclude each other. Choose one.")
    layout: Layout = "flat" if files_only else "numbered" if numbered else "tree"
    store = open_store(destination, settings)
    with contextlib.ExitStack() as stack:
        if is_file(paths):
            file = await offload(stack.enter_context, open_user_file(paths, LIST_REMEDY))
            if (listed := await offload(_whole_files, file, settings)) is None:
                if layout != "tree" or selection != Selection():
                    raise InputError(
                        f"{file.name} lists single pages, and a selection, --files-only and --numbered "
                        "are for whole files. Leave them out; to take fewer pages, shorten the list."
                    )
                return await download_records(
                    file, store, settings, emit, allow_missing=allow_missing, dry_run=dry_run
                )
        else:
            listed = await offload(read_paths, paths, settings)
    keys, pinned = listed
    job = Job(
        store=store,
        listed=keys,
        selection=selection,
        layout=layout,
        pinned=pinned,
        allow_missing=allow_missing,
    )
    async with connect(settings, emit, selection) as origin:
        return await run_job(job, origin, emit, dry_run=dry_run)


def _whole_files(file: UserFile, settings: Settings) -> tuple[list[str], dict[str, str]] | None:
    """The keys and their pinned hashes, or None if the file lists single pages."""
    with contextlib.suppress(ListsRecords):
        return None if is_pages_snapshot(file) else read_file_of_keys(file, settings)
    return None


fetch = blocking(fetch_async)
download = blocking(download_async)
