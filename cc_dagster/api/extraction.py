"""Turning archives into documents: those of a crawl, of a list, or of a snapshot."""

import os
from collections.abc import Sequence
from dataclasses import replace

from cc_dagster.api.blocking import blocking, public
from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.given_values import Files
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.settings import Settings
from cc_dagster.crawls.selection import Selection
from cc_dagster.crawls.series import SUBSETS
from cc_dagster.documents.extraction import extraction_job, sources_of_crawl
from cc_dagster.documents.lists import ListExtraction, read_list_or_snapshot
from cc_dagster.documents.options import ExtractionOptions
from cc_dagster.jobs.runner import run_job, run_jobs
from cc_dagster.origin.discovery import resolve
from cc_dagster.origin.user_lists import ListedKeys, Paths
from cc_dagster.store import Destination, open_store


@public
async def extract_async(
    crawl: Paths,
    subset: Destination | None = None,
    destination: Destination | None = None,
    *,
    selection: Selection | None = None,
    languages: Sequence[str] = (),
    any_language: bool = False,
    min_length: int = 0,
    extractor: str | None = None,
    details: bool = False,
    mime: str | Sequence[str] = (),
    domains: str | Sequence[str] = (),
    domains_from: Files = (),
    exclude: Files = (),
    discard_sources: bool = False,
    allow_missing: bool = False,
    settings: Settings | None = None,
    dry_run: bool = False,
    on_event: OnEvent | None = None,
) -> Extraction:
    """Turn archives into documents in Parquet. Call it again to resume, repair or extend.

    `extract(crawl, subset, destination)` takes the files of the destination's latest download of that crawl,
    or downloads a `selection` first. `extract(paths, destination)` takes a list of keys as `download` does.
    If `paths` is a snapshot of documents, it rebuilds them with that snapshot's own filters.

    Args:
        crawl: CC-MAIN-YYYY-WW, CC-NEWS-YYYY-MM or "latest". With no subset, a list or a snapshot instead.
        subset: "wet", or "warc" to extract the text from HTML.
        destination: A folder, or the URL of a bucket.
        selection: The files to download and extract.
        languages: Keep only documents whose first language is one of these, such as ["isl", "fo"].
        any_language: Match `languages` against all of a document's labels, and not only the first.
        min_length: Drop documents with fewer characters than this.
        extractor: For WARC: "main" for the main text, "markdown" for the same as Markdown, or "fast". Without
            it the text is "main", and discarded sources keep the documents of its earlier versions.
        details: Add the columns title, author, published, mime, digest, length, truncated and opt_out.
        mime: For WARC, some of text/html, application/pdf and text/plain. By default it takes HTML.
        domains: Keep only the pages of these domains and their subdomains.
        domains_from: Files of such domains, as lists or tables.
        exclude: Files of domains, URLs and record ids to leave out.
        discard_sources: Download, extract and delete a few sources at a time. Without a selection, this
            takes the whole crawl.
        allow_missing: Finish without the sources that the origin lacks or serves damaged.
        settings: Rates, retries, the number of workers and so on.
        dry_run: Only report what would be done.
        on_event: Is called with each Progress, FileDone and Notice.

    Returns:
        The run's counts, and the versions of its snapshot.

    Raises:
        InputError: An argument is wrong, or the installed extractor cannot rebuild the snapshot.
        IncompleteError: Some source has no documents at the end. Its `report` has the counts.
    """
    settings = settings or Settings()
    emit = on_event or ignore
    options = ExtractionOptions(
        languages, min_length, any_language, extractor, details, mime, domains, domains_from, exclude
    )
    if subset is not None and destination is not None:
        store = open_store(destination, settings)
        crawl_subset = await resolve(str(crawl), str(subset), settings, emit)
        sources = sources_of_crawl(selection, discard=discard_sources, allow_missing=allow_missing)
        job = await offload(extraction_job, store, settings, crawl_subset, options, sources, emit)
        return await run_job(job, emit, dry_run=dry_run)

    extraction = ListExtraction(
        store=open_store(_only_destination(crawl, subset, destination), settings),
        settings=settings,
        discard_sources=discard_sources,
        allow_missing=allow_missing,
    )
    listed = await offload(read_list_or_snapshot, crawl, settings)
    if isinstance(listed, ListedKeys):
        jobs = await offload(extraction.of_keys, listed, selection or Selection(), options, emit)
        return replace(await run_jobs(jobs, emit, dry_run=dry_run), files_listed=len(listed.keys))
    if selection not in (None, Selection()) or any(vars(options).values()) or allow_missing:
        raise InputError(
            "A snapshot of documents is rebuilt whole and with its own filters. Leave out the selection, the "
            "filters, --extractor, --details and --allow-missing. For other filters, "
            "`cc-dagster download` it and extract its crawl."
        )
    files, about = listed
    return await run_jobs(extraction.of_snapshot(files, about, emit), emit, dry_run=dry_run)


def _only_destination(paths: Paths, second: Destination | None, third: Destination | None) -> Destination:
    destination = second if third is None else third
    is_crawl = isinstance(paths, str) and paths.lower().startswith(
        ("cc-main-", "cc-news-", "latest", "last:")
    )
    if destination is None or destination in SUBSETS or (is_crawl and not os.path.exists(str(paths))):
        raise InputError("Give a crawl, a subset and a destination, or else a list and a destination.")
    return destination


extract = blocking(extract_async)
