"""Turning archives into documents: those of a crawl, of a list, or of a snapshot."""

import os
from dataclasses import replace

from cc_dagster.api.arguments import JobCall, takes
from cc_dagster.api.blocking import blocking
from cc_dagster.api.news import crawls_to_run
from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.options import arguments
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection
from cc_dagster.crawls.series import SUBSETS
from cc_dagster.documents.extraction import ExtractionJob, extraction_job, sources_of_crawl
from cc_dagster.documents.lists import ListExtraction, read_list_or_snapshot
from cc_dagster.documents.news import follower_of_documents
from cc_dagster.documents.options import ExtractionOptions, ExtractRequest
from cc_dagster.documents.recipe import make_recipe
from cc_dagster.jobs.caller import Caller
from cc_dagster.jobs.news.follower import NewsFollower
from cc_dagster.origin.user_lists import ListedKeys, Paths
from cc_dagster.store import Destination


@arguments
class _Arguments(JobCall, ExtractRequest):
    crawl: Paths
    subset: Destination | None = None
    destination: Destination | None = None


@takes(_Arguments)
async def extract_async(request: _Arguments) -> Extraction:
    """Turn archives into documents in Parquet. Call it again to resume, repair or extend.

    `extract(crawl, subset, destination)` takes the files of the destination's latest download of that crawl,
    or downloads a `selection` first. `extract(paths, destination)` takes a list of keys as `download` does.
    If `paths` is a snapshot of documents, it rebuilds them with that snapshot's own filters.
    Discarded sources keep the documents of an extractor's earlier versions unless you name `extractor`.

    Args:
        crawl: CC-MAIN-YYYY-WW, CC-NEWS-YYYY-MM or "latest", or CC-NEWS for the days "new". With no subset,
            a list or a snapshot instead.
        subset: "wet", or "warc" to extract the text from HTML.
        destination: A folder, or the URL of a bucket.

    Returns:
        The run's counts, and the versions of its snapshot.

    Raises:
        InputError: An argument is wrong, or the installed extractor cannot rebuild the snapshot.
        IncompleteError: Some source has no documents at the end. Its `report` has the counts.
    """
    if request.subset is not None and request.destination is not None:
        caller = await request.open(request.destination)
        return await extract_crawl(str(request.crawl), str(request.subset), request, caller)
    destination = _only_destination(request.crawl, request.subset, request.destination)
    return await _extract_list(request.crawl, request, await request.open(destination))


async def extract_crawl(
    crawl: str, subset: str, request: ExtractRequest, caller: Caller, version: str | None = None
) -> Extraction:
    """Extract one crawl's files. `version` names a stored download to take in place of the latest."""
    options = ExtractionOptions.taken_from(request)

    def follower_for(month: CrawlSubset) -> NewsFollower:
        return follower_of_documents(caller.store, make_recipe(month, options), options)

    def job_for(crawl_subset: CrawlSubset, emit: OnEvent) -> ExtractionJob:
        sources = sources_of_crawl(
            request.selection,
            discard=request.discard_sources,
            allow_missing=request.allow_missing,
            version=version,
        )
        return extraction_job(caller.store, caller.settings, crawl_subset, options, sources, emit)

    crawls = await crawls_to_run(crawl, subset, request.selection, caller, follower_for)
    # What there is to say about the options is said once.
    jobs = [await offload(job_for, one, caller.emit if one == crawls[0] else ignore) for one in crawls]
    return await caller.run(jobs)


async def _extract_list(paths: Paths, request: ExtractRequest, caller: Caller) -> Extraction:
    extraction = ListExtraction(
        store=caller.store,
        settings=caller.settings,
        discard_sources=request.discard_sources,
        allow_missing=request.allow_missing,
    )
    options = ExtractionOptions.taken_from(request)
    selection = request.selection or Selection()
    listed = await offload(read_list_or_snapshot, paths, caller.settings)
    if isinstance(listed, ListedKeys):
        jobs = await offload(extraction.of_keys, listed, selection, options, caller.emit)
        return replace(await caller.run(jobs), files_listed=len(listed.keys))
    if selection != Selection() or options.chosen() or request.allow_missing:
        raise InputError(
            "A snapshot of documents is rebuilt whole and with its own filters. Leave out the selection, the "
            "filters, --extractor, --details and --allow-missing. For other filters, "
            "`cc-dagster download` it and extract its crawl."
        )
    files, about = listed
    return await caller.run(extraction.of_snapshot(files, about, caller.emit))


def _only_destination(paths: Paths, second: Destination | None, third: Destination | None) -> Destination:
    destination = second if third is None else third
    is_crawl = isinstance(paths, str) and paths.lower().startswith(("cc-main-", "cc-news", "latest", "last:"))
    if destination is None or destination in SUBSETS or (is_crawl and not os.path.exists(str(paths))):
        raise InputError("Give a crawl, a subset and a destination, or else a list and a destination.")
    return destination


extract = blocking(extract_async)
