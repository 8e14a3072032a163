"""Turning a crawl's files into documents."""

from collections.abc import Sequence

from cc_dagster.api.blocking import blocking
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.settings import Settings
from cc_dagster.crawls.selection import Selection
from cc_dagster.documents.extraction import Extractor
from cc_dagster.mirror.discovery import resolve
from cc_dagster.store import Destination, open_store


async def extract_async(
    crawl: str,
    subset: str,
    destination: Destination,
    *,
    selection: Selection | None = None,
    languages: Sequence[str] = (),
    min_length: int = 0,
    discard_sources: bool = False,
    settings: Settings | None = None,
    dry_run: bool = False,
    on_event: OnEvent | None = None,
) -> Extraction:
    """Turn the files of the destination's latest snapshot of a crawl into documents in Parquet.

    Given a `selection`, fetch that first. `discard_sources` downloads, extracts and deletes as it
    goes: the selection, or else the whole crawl. `languages` are ISO 639-3 codes, matched against a
    document's first language, and `min_length` is in characters.
    """
    settings, emit = settings or Settings(), on_event or ignore
    store = open_store(destination, settings)
    crawl_subset = await resolve(crawl, subset, settings, emit)
    extractor = Extractor(store, crawl_subset, languages, min_length, emit)
    if selection is None and not discard_sources:
        return await extractor.extract(None, dry_run=dry_run)
    return await extractor.fetch_and_extract(
        selection or Selection(), settings, discard_sources, dry_run=dry_run
    )


extract = blocking(extract_async)
