"""Getting single pages: those that a query finds in the index, or those of a list of hits."""

from dataclasses import replace

import pyarrow.parquet as pq

from cc_dagster.api.blocking import blocking, public
from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.core.settings import Settings
from cc_dagster.core.user_files import UserFile
from cc_dagster.crawls.selection import Selection
from cc_dagster.mirror.discovery import resolve
from cc_dagster.queries.jobs import ListJob, QueryJob
from cc_dagster.queries.query import Query
from cc_dagster.store import Destination, open_store
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot_files import parse_snapshot


@public
async def pages_async(
    crawl: str,
    destination: Destination,
    query: Query,
    *,
    extract: bool = False,
    min_length: int = 0,
    allow_missing: bool = False,
    shard: tuple[int, int] | None = None,
    settings: Settings | None = None,
    dry_run: bool = False,
    on_event: OnEvent | None = None,
) -> PagesReport:
    """Find a query's pages in a crawl's index, and store their WARC records.

    Call it again to resume or repair. Records that the destination already holds are copied, not fetched.

    Args:
        crawl: One crawl's id, such as CC-MAIN-2024-22, or "latest".
        destination: A folder, or the URL of a bucket.
        query: Which pages to take.
        extract: Go on to extract documents from the HTML pages. This needs the extra `html`.
        min_length: With `extract`, drop documents of fewer characters.
        allow_missing: Finish without the records that the origin lacks or serves damaged.
        shard: `(i, n)` fetches every n-th file of records from the i-th, at 1/n of the rate. It writes
            no snapshot, so end with one call without a shard.
        settings: How to download.
        dry_run: Read the index and keep the hits, but only estimate the cost of fetching them.
        on_event: Called with each Progress, FileDone and Notice.

    Returns:
        The counts, and the data version of the snapshot.

    Raises:
        InputError: An argument is wrong, or this crawl's index cannot answer the query.
        IncompleteError: Some page is lacking at the end. The error's `report` has the counts.
    """
    settings, emit = settings or Settings(), on_event or ignore
    if not isinstance(query, Query):
        raise InputError('The query must be a Query, such as Query(domains=["example.org"]).')
    if min_length and not extract:
        raise InputError("--min-length applies to documents. Add --extract, or leave it out.")
    if shard and extract:
        raise InputError("A shard only fetches. Add --extract to the last run, the one without --shard.")
    store, shard = open_store(destination, settings), Selection(shard=shard).shard
    crawl = (await resolve(crawl, "warc", settings, emit)).crawl
    job = QueryJob(
        store=store, settings=settings, crawl=crawl, query=query, allow_missing=allow_missing, dry_run=dry_run
    )
    if not extract:
        return await job.run(emit, shard)
    from cc_dagster.api.page_documents import PagesExtraction  # slow to import
    from cc_dagster.documents.filters import FilterOptions

    filters = FilterOptions(min_length=min_length)
    extraction = PagesExtraction(
        store=store, settings=settings, crawl=crawl, query="", source_version="", filters=filters
    )
    extraction.recipe()  # refuses before any request
    report = await job.run(emit)
    if not report.data_version:
        return report
    try:
        extracted = await replace(extraction, query=report.query, source_version=report.data_version).run(
            emit
        )
    except IncompleteError as error:
        error.report = replace(report, extraction=error.report)
        raise
    return replace(report, extraction=extracted)


pages = blocking(pages_async)


def is_pages_snapshot(file: UserFile) -> bool:
    with file.explaining_damage():
        return file.is_parquet and {"sha256", "records"} <= set(pq.read_schema(file.stream).names)


async def download_records(
    file: UserFile,
    store: Store,
    settings: Settings,
    emit: OnEvent,
    *,
    allow_missing: bool = False,
    dry_run: bool = False,
    run_id: str | None = None,
) -> PagesReport:
    """What `download` does with a list of hits or a snapshot of pages."""
    job = ListJob(store=store, settings=settings, allow_missing=allow_missing, dry_run=dry_run, run_id=run_id)
    if not is_pages_snapshot(file):
        return await job.download_hits(file, emit)
    files = await offload(lambda: parse_snapshot(file.read(), file.name)[0])
    return await job.rebuild(files, file.name, emit)
