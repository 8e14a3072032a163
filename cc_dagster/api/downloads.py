"""Downloading whole files: those of a crawl, or those of a list."""

from cc_dagster.api.blocking import blocking, public
from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.reports.download import Report
from cc_dagster.core.settings import Settings
from cc_dagster.crawls.selection import Selection
from cc_dagster.mirror.fetching import connect, fetch_into
from cc_dagster.mirror.job import Job
from cc_dagster.mirror.run import run_job
from cc_dagster.mirror.user_lists import Paths, read_paths
from cc_dagster.store import Destination, open_store
from cc_dagster.store.layout import Layout


@public
async def fetch_async(
    crawl: str,
    subset: str,
    destination: Destination,
    *,
    selection: Selection | None = None,
    settings: Settings | None = None,
    dry_run: bool = False,
    on_event: OnEvent | None = None,
) -> Report:
    """Make `destination` hold verified copies of a crawl's files: all of them, or the `selection`.

    `crawl` is CC-MAIN-YYYY-WW, CC-NEWS-YYYY-MM or "latest". Call again to resume, repair or extend.
    Raises InputError for bad input, and IncompleteError if any file is lacking at the end.
    """
    settings, selection, emit = settings or Settings(), selection or Selection(), on_event or ignore
    store = open_store(destination, settings)
    return await fetch_into(store, crawl, subset, selection, settings, emit, dry_run=dry_run)


@public
async def download_async(
    paths: Paths,
    destination: Destination,
    *,
    selection: Selection | None = None,
    files_only: bool = False,
    numbered: bool = False,
    settings: Settings | None = None,
    dry_run: bool = False,
    on_event: OnEvent | None = None,
) -> Report:
    """Like `fetch`, for keys of your own: a list file, a snapshot file, or the keys themselves.

    `files_only` drops the folders from the names. `numbered` names WET files 0.txt.gz, 1.txt.gz and so
    on, by their place in the list. With a snapshot, a file that has another sha256 fails.
    """
    settings, selection, emit = settings or Settings(), selection or Selection(), on_event or ignore
    if files_only and numbered:
        raise InputError("--files-only and --numbered exclude each other. Choose one.")
    layout: Layout = "flat" if files_only else "numbered" if numbered else "tree"
    store = open_store(destination, settings)
    keys, pinned = await offload(read_paths, paths, settings)
    job = Job(store=store, listed=keys, selection=selection, layout=layout, pinned=pinned)
    async with connect(settings, emit, selection) as origin:
        return await run_job(job, origin, emit, dry_run=dry_run)


fetch = blocking(fetch_async)
download = blocking(download_async)
