"""A crawl's download as a job that can run in shards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cc_dagster.core.events import OnEvent
from cc_dagster.core.reports.download import Report
from cc_dagster.core.settings import Settings
from cc_dagster.core.sharding import Counts, Shard, ShardPlan, add_up_reports
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection, select, selection_record
from cc_dagster.mirror.fetching import fetch_into, list_files
from cc_dagster.store.base import Store


@dataclass(frozen=True)
class ShardedDownload:
    """Only `plan` reads `selection`. The later steps take theirs from the plan."""

    store: Store
    crawl_subset: CrawlSubset
    selection: Selection
    settings: Settings
    run_id: str
    allow_missing: bool = False

    async def plan(self, emit: OnEvent) -> ShardPlan:
        listed = await list_files(*self.crawl_subset, self.settings, emit)
        select(listed, self.selection)  # a bad selection fails here, once
        return ShardPlan(selection_record(self.selection), listed)

    async def run_shard(self, plan: ShardPlan, shard: Shard, emit: OnEvent) -> Counts:
        return (await self._fetch(plan, shard, emit)).as_dict()

    async def gather(self, plan: ShardPlan, shards: Sequence[Counts], emit: OnEvent) -> Report:
        return add_up_reports(await self._fetch(plan, None, emit), [Report(**counts) for counts in shards])

    async def _fetch(self, plan: ShardPlan, shard: Shard | None, emit: OnEvent) -> Report:
        return await fetch_into(
            self.store,
            *self.crawl_subset,
            replace(Selection(**plan.options), shard=shard),
            self.settings,
            emit,
            allow_missing=self.allow_missing,
            listed=plan.items,
            writes_snapshot=shard is None,
            run_id=self.run_id,
        )
