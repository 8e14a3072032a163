"""Scanning a crawl's records into a table."""

from dataclasses import replace

from cc_dagster.api.arguments import JobCall, takes
from cc_dagster.api.blocking import blocking
from cc_dagster.api.news import crawls_to_run
from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.options import arguments
from cc_dagster.core.reports.scan import ScanReport
from cc_dagster.crawls.ids import parse_subset
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.ranges import names_several
from cc_dagster.documents.extraction import sources_of_crawl
from cc_dagster.jobs.caller import Caller
from cc_dagster.origin.discovery import resolve_crawls
from cc_dagster.queries.snapshots import SUBSET as PAGES_SUBSET
from cc_dagster.sources.base import Sources
from cc_dagster.store import Destination
from cc_dagster.tables.functions import RowsOf
from cc_dagster.tables.job import Replacing, ScanJob
from cc_dagster.tables.news import follower_of_table
from cc_dagster.tables.options import ScanRequest
from cc_dagster.tables.pages import HeldPages
from cc_dagster.tables.scan import make_scan


@arguments
class _Arguments(JobCall, ScanRequest):
    crawls: str
    subset: str
    destination: Destination
    rows: str | RowsOf


@takes(_Arguments)
async def scan_async(request: _Arguments) -> ScanReport:
    """Make a table in Parquet from a crawl's records. Call it again to resume, repair or extend.

    It takes the files of the destination's latest download of each crawl, or downloads a `selection` first.

    Args:
        crawls: CC-MAIN-YYYY-WW, CC-NEWS-YYYY-MM or "latest", or several such as "A,B", "A..B" or "last:3".
            CC-NEWS is for the days "new".
        subset: "wet", "wat", "warc", "robotstxt" or "non200responses", or "pages" for the single pages that
            the destination holds.
        destination: A folder, or the URL of a bucket.
        rows: "matches", "links", "images", "json-ld" or "headers". Or a function that takes a `Record` and
            yields mappings, or its name as "module:function". It runs in worker processes.

    Returns:
        The run's counts, and the versions of its snapshot.

    Raises:
        InputError: An argument is wrong, or the table was made otherwise.
        IncompleteError: The function failed, or some source has no file at the end. Its `report` has the
            counts.
    """
    caller = await request.open(request.destination)
    replacing: Replacing = "always" if request.replace else "never"
    return await scan_crawls(
        str(request.crawls), str(request.subset), request.rows, request, caller, replacing
    )


async def scan_crawls(
    crawls: str,
    subset: str,
    rows: str | RowsOf,
    request: ScanRequest,
    caller: Caller,
    replacing: Replacing,
    version: str | None = None,
) -> ScanReport:
    """Scan these crawls into one table. `version` names a stored download to take in place of the latest."""
    is_of_pages = subset.lower() == PAGES_SUBSET
    subset = PAGES_SUBSET if is_of_pages else parse_subset(subset)
    scan = await offload(make_scan, subset, rows, request, caller.emit)
    jobs: list[ScanJob] = []
    follower = replace(follower_of_table(caller.store, scan, request), is_afresh=replacing == "always")
    if not (is_of_pages or names_several(crawls)):
        chosen = await crawls_to_run(crawls, subset, request.selection, caller, lambda _: follower)
        crawls = ",".join(one.crawl for one in chosen)
    for crawl in await resolve_crawls(crawls, caller.settings, caller.emit):
        job = ScanJob(
            store=caller.store,
            settings=caller.settings,
            crawl_subset=CrawlSubset(crawl, subset if is_of_pages else parse_subset(subset, crawl)),
            sources=_held_pages(request, version) if is_of_pages else _whole_files(request, version),
            scan=scan,
            replacing="never" if jobs and not caller.dry_run else replacing,
            keep_finished=request.keep_finished,
        )
        job.sources.follower = follower
        jobs.append(job)
    return await caller.run(jobs)


def _whole_files(request: ScanRequest, version: str | None) -> Sources:
    return sources_of_crawl(
        request.selection,
        discard=request.discard_sources,
        allow_missing=request.allow_missing,
        version=version,
    )


def _held_pages(request: ScanRequest, version: str | None) -> Sources:
    if version:
        raise InputError(
            "`sources` is for whole files. The subset pages takes all that the destination holds."
        )
    if request.selection or request.discard_sources or request.allow_missing:
        raise InputError(
            "The subset pages is all the single pages that the destination holds, and nothing is downloaded. "
            "Leave out the selection, --discard-sources and --allow-missing. --domain narrows it."
        )
    return HeldPages()


scan = blocking(scan_async)
