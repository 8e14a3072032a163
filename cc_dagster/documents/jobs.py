"""Extracting one crawl and subset, in one process or as shards."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent
from cc_dagster.core.reports.download import Report
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.settings import Settings
from cc_dagster.core.sharding import Counts, Shard, ShardPlan, add_up_reports
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection, select, selection_record
from cc_dagster.documents.downloaded_sources import DownloadedSources
from cc_dagster.documents.extraction import Part, run_extraction
from cc_dagster.documents.filters import FilterOptions
from cc_dagster.documents.recipe import Recipe, extractor_name, make_recipe
from cc_dagster.documents.stored_sources import StoredSources, find_latest
from cc_dagster.documents.supply import Supplier
from cc_dagster.mirror.fetching import list_files
from cc_dagster.store.base import Store
from cc_dagster.store.errors import storage_errors


@dataclass(frozen=True, kw_only=True)
class CrawlExtraction:
    """With a `selection` or `discard_sources` it downloads its sources. Otherwise it takes the files of the
    snapshot `source_version`, or of the latest download.

    As a ShardableJob, only `plan` reads the filters, the selection and the other options.
    """

    store: Store
    crawl_subset: CrawlSubset
    settings: Settings
    filters: FilterOptions = field(default_factory=FilterOptions)
    selection: Selection | None = None
    discard_sources: bool = False
    allow_missing: bool = False
    source_version: str | None = None
    files_listed: int = 0
    run_id: str = field(default_factory=lambda: str(uuid.uuid4()))

    async def run(self, emit: OnEvent, *, dry_run: bool = False) -> Extraction:
        part = Part(self.crawl_subset, make_recipe(self.crawl_subset, self.filters, emit), self._supplier())
        return await run_extraction(
            self.store, [part], self.settings, emit, dry_run=dry_run, run_id=self.run_id
        )

    async def plan(self, emit: OnEvent) -> ShardPlan:
        recipe, listed, version = make_recipe(self.crawl_subset, self.filters, emit), [], self.source_version
        if self._downloads:
            listed = await list_files(*self.crawl_subset, self.settings, emit)
            select(listed, self.selection or Selection())  # a bad selection fails here, once
        elif not version:
            with storage_errors(self.store):
                version = await offload(find_latest, self.store, self.crawl_subset)
        options = {
            "recipe": recipe.record(),
            "selection": self.selection and selection_record(self.selection),
            "discard_sources": self.discard_sources,
            "allow_missing": self.allow_missing,
            "source_version": version,
            "files_listed": self.files_listed,
        }
        return ShardPlan(options, listed)

    async def run_shard(self, plan: ShardPlan, shard: Shard, emit: OnEvent) -> Counts:
        return (await self._run_planned(plan, shard, emit)).as_dict()

    async def gather(self, plan: ShardPlan, shards: Sequence[Counts], emit: OnEvent) -> Extraction:
        whole = await self._run_planned(plan, None, emit)
        done = whole.sources_extracted + whole.sources_skipped
        extracted = min(done, whole.sources_extracted + sum(shard["sources_extracted"] for shard in shards))
        downloads = [Report(**shard["download"]) for shard in shards if shard["download"]]
        return replace(
            whole,
            sources_extracted=extracted,
            sources_skipped=done - extracted,
            seconds=round(whole.seconds + max((shard["seconds"] for shard in shards), default=0), 3),
            download=whole.download and add_up_reports(whole.download, downloads),
        )

    @property
    def _downloads(self) -> bool:
        return self.selection is not None or self.discard_sources

    def _supplier(self, listed: Sequence[str] | None = None, shard: Shard | None = None) -> Supplier:
        if not self._downloads:
            return StoredSources(
                settings=self.settings,
                run_id=self.run_id,
                version=self.source_version,
                files_listed=self.files_listed,
                allow_missing=self.allow_missing,
                shard=shard,
            )
        selection = self.selection or Selection()
        return DownloadedSources(
            settings=self.settings,
            run_id=self.run_id,
            selection=replace(selection, shard=shard) if shard else selection,
            discard=self.discard_sources,
            allow_missing=self.allow_missing,
            listed=listed,
            writes_snapshot=shard is None,
        )

    async def _run_planned(self, plan: ShardPlan, shard: Shard | None, emit: OnEvent) -> Extraction:
        options = dict(plan.options)
        recipe, selection = Recipe.from_record(options.pop("recipe")), options.pop("selection")
        if recipe.extractor != (installed := extractor_name(self.crawl_subset.subset)):
            raise InputError(
                f"This run was planned with the extractor {recipe.extractor}, and this machine has "
                f"{installed}. Install the same versions on every worker."
            )
        job = replace(self, selection=None if selection is None else Selection(**selection), **options)
        part = Part(self.crawl_subset, recipe, job._supplier(plan.items, shard))
        return await run_extraction(self.store, [part], self.settings, emit, run_id=self.run_id, shard=shard)
