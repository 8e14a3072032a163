"""Getting the single pages that a query finds in the index."""

from dataclasses import replace

from cc_dagster.api.arguments import JobCall, takes
from cc_dagster.api.blocking import blocking
from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.events import Notice
from cc_dagster.core.options import arguments
from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.core.settings import Settings
from cc_dagster.documents.options import PagesRequest, ShardOfPages
from cc_dagster.documents.saved_files import SavedFiles
from cc_dagster.jobs.caller import Caller
from cc_dagster.jobs.job import Shard
from cc_dagster.origin.discovery import resolve
from cc_dagster.queries.folder import QueryFolder
from cc_dagster.queries.job import QueryJob
from cc_dagster.queries.query import Query, require_query
from cc_dagster.store import Destination
from cc_dagster.store.base import Store


@arguments
class _Arguments(JobCall, ShardOfPages):
    crawl: str
    destination: Destination
    query: Query


@takes(_Arguments)
async def pages_async(request: _Arguments) -> PagesReport:
    """Find a query's pages in a crawl's index, and store their WARC records.

    Call it again to resume or repair. Records that the destination already holds are copied, not fetched.
    A dry run reads the index and keeps the hits. Extracting needs the extra `html`.

    Args:
        crawl: One crawl's id, such as CC-MAIN-2024-22, or "latest".
        destination: A folder, or the URL of a bucket.
        query: Which pages to take.

    Returns:
        The counts, and the data version of the snapshot.

    Raises:
        InputError: An argument is wrong, or this crawl's index cannot answer the query.
        IncompleteError: Some page is lacking at the end. The error's `report` has the counts.
    """
    caller = await request.open(request.destination)
    return await fetch_pages(request.crawl, request.query, request, caller, request.shard)


async def fetch_pages(
    crawl: str, query: Query, request: PagesRequest, caller: Caller, shard: Shard | None = None
) -> PagesReport:
    """Store a query's pages and, if the request says so, go on to their documents."""
    require_query(query)
    crawl = (await resolve(crawl, "warc", caller.settings, caller.emit)).crawl
    job = await offload(query_job, caller.store, caller.settings, crawl, query, request)
    if not request.extract:
        return await caller.run([job], shard)

    from cc_dagster.documents.cost import describe_cost
    from cc_dagster.documents.extraction import pages_extraction, recipe_for_pages  # slow to import

    options = request.documents(query)
    recipe = recipe_for_pages(crawl, options, emit=caller.emit)
    report = await caller.run([job])
    if caller.dry_run and report.estimated_bytes:
        caller.emit(Notice(describe_cost(recipe, report.estimated_bytes)))
    if not report.data_version:
        return report
    folder = QueryFolder(caller.store, crawl, report.query)
    extraction = pages_extraction(folder, report.data_version, options, caller.settings)
    try:
        return replace(report, extraction=await caller.run([extraction]))
    except IncompleteError as error:
        error.report = replace(report, extraction=error.report)
        raise


def query_job(store: Store, settings: Settings, crawl: str, query: Query, request: PagesRequest) -> QueryJob:
    """The job that stores the pages. Raises InputError if the folder to save them in cannot be used."""
    save = None if request.save is None else SavedFiles(request.save)
    return QueryJob(
        store=store,
        settings=settings,
        crawl=crawl,
        query=query,
        save=save,
        allow_missing=request.allow_missing,
    )


pages = blocking(pages_async)
