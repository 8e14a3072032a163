"""Extracting documents in a step."""

from collections.abc import Sequence
from dataclasses import dataclass

from cc_dagster.core.events import OnEvent
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.settings import Settings
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection
from cc_dagster.documents.filters import FilterOptions
from cc_dagster.documents.jobs import CrawlExtraction
from cc_dagster.orchestration.metadata.documents import (
    documents_metadata,
    extraction_metadata,
    extraction_summary,
    filters_metadata,
)
from cc_dagster.orchestration.metadata.values import Metadata, selection_metadata, stored_metadata
from cc_dagster.orchestration.work.base import Outcome, Work
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class DocumentOptions:
    """Which documents to keep, and whether to keep their sources."""

    languages: Sequence[str] = ()
    min_length: int = 0
    any_language: bool = False
    discard_sources: bool = False


@dataclass(frozen=True, kw_only=True)
class StoredSources:
    """A finished download. Without a version, it is the destination's latest one of the crawl."""

    data_version: str | None = None
    files_listed: int = 0  # if newer than the snapshot's own count


@dataclass(frozen=True, kw_only=True)
class ExtractWork(Work[Extraction]):
    """Extracts `sources`. If they are a selection, it downloads them first or as it goes."""

    store: Store
    settings: Settings
    crawl_subset: CrawlSubset
    sources: StoredSources | Selection
    options: DocumentOptions
    run_id: str

    async def run(self, emit: OnEvent) -> Extraction:
        options, sources = self.options, self.sources
        stored = sources if isinstance(sources, StoredSources) else StoredSources()
        return await CrawlExtraction(
            store=self.store,
            crawl_subset=self.crawl_subset,
            settings=self.settings,
            filters=FilterOptions(options.languages, options.min_length, options.any_language),
            selection=sources if isinstance(sources, Selection) else None,
            discard_sources=options.discard_sources and isinstance(sources, Selection),
            source_version=stored.data_version,
            files_listed=stored.files_listed,
            run_id=self.run_id,
        ).run(emit)

    def request(self) -> Metadata:
        selection = selection_metadata(self.sources) if isinstance(self.sources, Selection) else {}
        return selection | filters_metadata(vars(self.options))

    def stats(self, result: Extraction) -> Metadata:
        return extraction_metadata(result)

    def outcome(self, result: Extraction) -> Outcome:
        assert result.data_version
        files, stored = stored_metadata(self.store, result.data_version)
        return Outcome(
            summary=extraction_summary(result),
            value=Snapshot(self.store.root, result.data_version),
            data_version=result.data_version,
            metadata=stored | documents_metadata(self.store, result, files),
        )
