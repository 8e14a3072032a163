"""Getting single pages: those that a query finds in the index, or those of a list of hits."""

import os
from dataclasses import replace

from cc_dagster.api.blocking import blocking, public
from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.events import Notice, OnEvent, ignore
from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.core.settings import Settings
from cc_dagster.crawls.selection import Selection
from cc_dagster.documents.saved_files import SavedFiles
from cc_dagster.jobs.runner import run_job
from cc_dagster.origin.discovery import resolve
from cc_dagster.queries.folder import QueryFolder
from cc_dagster.queries.job import QueryJob
from cc_dagster.queries.query import Query
from cc_dagster.store import Destination, open_store


@public
async def pages_async(
    crawl: str,
    destination: Destination,
    query: Query,
    *,
    extract: bool = False,
    min_length: int = 0,
    extractor: str | None = None,
    details: bool = False,
    save: str | os.PathLike[str] | None = None,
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
        extract: Go on to extract documents from the HTML pages, or from the query's types of text/html,
            application/pdf and text/plain. This needs the extra `html`.
        min_length: With `extract`, drop documents of fewer characters.
        extractor: With `extract`: "main", which is the default, "markdown" or "fast".
        details: With `extract`, add columns such as `title` and `published`.
        save: Also write each payload as an ordinary file in this local folder, with the table `files.csv`.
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
    settings = settings or Settings()
    emit = on_event or ignore
    check_pages_arguments(query, extract=extract, min_length=min_length, extractor=extractor, details=details)
    if shard and (extract or save is not None):
        flag = "--extract" if extract else "--save"
        raise InputError(f"A shard only fetches. Add {flag} to the last run, the one without --shard.")
    files = None if save is None else await offload(SavedFiles, save)
    store = open_store(destination, settings)
    shard = Selection(shard=shard).shard
    crawl = (await resolve(crawl, "warc", settings, emit)).crawl
    job = QueryJob(
        store=store, settings=settings, crawl=crawl, query=query, save=files, allow_missing=allow_missing
    )
    if not extract:
        return await run_job(job, emit, dry_run=dry_run, shard=shard)

    from cc_dagster.documents.cost import describe_cost
    from cc_dagster.documents.extraction import pages_extraction, recipe_for_pages  # slow to import
    from cc_dagster.documents.options import ExtractionOptions

    options = ExtractionOptions(min_length=min_length, extractor=extractor, details=details, mime=query.mime)
    recipe = recipe_for_pages(crawl, options, emit=emit)
    report = await run_job(job, emit, dry_run=dry_run)
    if dry_run and report.estimated_bytes:
        emit(Notice(describe_cost(recipe, report.estimated_bytes)))
    if not report.data_version:
        return report
    extraction = pages_extraction(
        QueryFolder(store, crawl, report.query), report.data_version, options, settings
    )
    try:
        return replace(report, extraction=await run_job(extraction, emit))
    except IncompleteError as error:
        error.report = replace(report, extraction=error.report)
        raise


def check_pages_arguments(query: object, *, extract: bool, **of_documents: object) -> None:
    if not isinstance(query, Query):
        raise InputError('The query must be a Query, such as Query(domains=["example.org"]).')
    for name, value in of_documents.items():
        if value and not extract:
            flag = name.replace("_", "-")
            raise InputError(
                f"--{flag} ({name} in Python) applies to documents. Add --extract, or leave it out."
            )


pages = blocking(pages_async)
