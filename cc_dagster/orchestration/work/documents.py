"""Extracting documents in a step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg

from cc_dagster.core.events import OnEvent, Progress
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.settings import Settings
from cc_dagster.core.sharding import ShardPlan
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection
from cc_dagster.documents.filters import FilterOptions
from cc_dagster.documents.jobs import CrawlExtraction
from cc_dagster.orchestration.metadata.documents import (
    documents_metadata,
    extraction_metadata,
    extraction_summary,
)
from cc_dagster.orchestration.metadata.values import Metadata, selection_metadata, stored_metadata
from cc_dagster.orchestration.work.base import Outcome, Work
from cc_dagster.orchestration.work.downloads import selection_in_words
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class DocumentOptions:
    """Which documents to keep, and whether to keep their sources."""

    languages: Sequence[str] = ()
    min_length: int = 0
    any_language: bool = False
    discard_sources: bool = False

    @property
    def filters(self) -> FilterOptions:
        return FilterOptions(self.languages, self.min_length, self.any_language)

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"languages": list(self.languages)}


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
    allow_missing: bool = False
    run_id: str

    async def run(self, emit: OnEvent) -> Extraction:
        return await self.shardable().run(emit)

    def shardable(self) -> CrawlExtraction:
        stored = self.sources if isinstance(self.sources, StoredSources) else StoredSources()
        return CrawlExtraction(
            store=self.store,
            crawl_subset=self.crawl_subset,
            settings=self.settings,
            filters=self.options.filters,
            selection=self._selection,
            discard_sources=self.options.discard_sources,
            allow_missing=self.allow_missing,
            source_version=stored.data_version,
            files_listed=stored.files_listed,
            run_id=self.run_id,
        )

    @property
    def _selection(self) -> Selection | None:
        return self.sources if isinstance(self.sources, Selection) else None

    def opening(self, start: Progress | ShardPlan) -> str | None:
        if self._selection is None:
            return None
        return selection_in_words(start, self._selection, self.crawl_subset.subset)

    def request(self) -> Metadata:
        return (selection_metadata(self._selection) if self._selection else {}) | {
            "filters": self.options.filters.describe(),
            "filter_values": dg.MetadataValue.json(self.options.as_json()),
        }

    def stats(self, result: Extraction) -> Metadata:
        return extraction_metadata(result)

    def outcome(self, result: Extraction) -> Outcome:
        assert result.data_version
        files, stored = stored_metadata(self.store, result.data_version)
        return Outcome(
            summary=extraction_summary(result),
            value=Snapshot(self.store.root, result.data_version, settings=self.settings),
            data_version=result.data_version,
            metadata=stored | documents_metadata(self.store, result, files),
        )
