"""Turning archives into documents: those of a crawl, of a list, or of a snapshot."""

import os
from collections.abc import Sequence

from cc_dagster.api.blocking import blocking, public
from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.settings import Settings
from cc_dagster.core.user_files import open_user_file
from cc_dagster.crawls.selection import Selection
from cc_dagster.crawls.series import SUBSETS
from cc_dagster.documents.filters import FilterOptions
from cc_dagster.documents.jobs import CrawlExtraction
from cc_dagster.documents.lists import ListExtraction
from cc_dagster.mirror.discovery import resolve
from cc_dagster.mirror.user_lists import (
    LIST_REMEDY,
    Paths,
    is_file,
    is_snapshot,
    read_file_of_keys,
    read_paths,
)
from cc_dagster.store import Destination, open_store
from cc_dagster.store.snapshot_files import Contents, parse_snapshot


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
    settings, emit = settings or Settings(), on_event or ignore
    filters = FilterOptions(languages, min_length, any_language)
    if subset is not None and destination is not None:
        return await CrawlExtraction(
            store=open_store(destination, settings),
            crawl_subset=await resolve(str(crawl), str(subset), settings, emit),
            settings=settings,
            filters=filters,
            selection=selection,
            discard_sources=discard_sources,
            allow_missing=allow_missing,
        ).run(emit, dry_run=dry_run)

    job = ListExtraction(
        store=open_store(_only_destination(crawl, subset, destination), settings),
        settings=settings,
        discard_sources=discard_sources,
        allow_missing=allow_missing,
        dry_run=dry_run,
    )
    keys, pinned, documents = await offload(_read, crawl, settings)
    if documents is None:
        return await job.extract(keys, pinned, selection or Selection(), filters, emit)
    if selection not in (None, Selection()) or languages or min_length or any_language or allow_missing:
        raise InputError(
            "A snapshot of documents is rebuilt whole and with its own filters. Leave out the selection, the "
            "filters and --allow-missing. For other filters, `cc-dagster download` it and extract its crawl."
        )
    return await job.rebuild(*documents, emit)


def _only_destination(paths: Paths, second: Destination | None, third: Destination | None) -> Destination:
    destination = second if third is None else third
    is_crawl = isinstance(paths, str) and paths.lower().startswith(
        ("cc-main-", "cc-news-", "latest", "last:")
    )
    if destination is None or destination in SUBSETS or (is_crawl and not os.path.exists(str(paths))):
        raise InputError("Give a crawl, a subset and a destination, or else a list and a destination.")
    return destination


def _read(paths: Paths, settings: Settings) -> tuple[list[str], dict[str, str], Contents | None]:
    """The keys and their pinned hashes, or else the contents of a snapshot of documents."""
    if not is_file(paths):
        return *read_paths(paths, settings), None
    with open_user_file(paths, LIST_REMEDY) as file:
        if (
            is_snapshot(file)
            and "sources" in (contents := parse_snapshot(file.read(), file.name))[0].schema.names
        ):
            return [], {}, contents
        return *read_file_of_keys(file, settings), None


extract = blocking(extract_async)
