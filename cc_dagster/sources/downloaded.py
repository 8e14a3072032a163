"""Sources that the job downloads, and can discard as soon as each is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from cc_dagster.core.concurrency import offload
from cc_dagster.core.events import Notice
from cc_dagster.core.wording import redact
from cc_dagster.crawls.days import NEW
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection, select, selection_record
from cc_dagster.jobs.job import Plan, Run
from cc_dagster.mirror.order import DownloadOrder
from cc_dagster.origin.listing import fetch_list_with_progress
from cc_dagster.sources.base import Amount, Sources, Supplied, without
from cc_dagster.sources.loop import Loop
from cc_dagster.sources.manifest import Source
from cc_dagster.sources.repair import mark_damaged_sources, mend_others
from cc_dagster.store.base import Store
from cc_dagster.store.manifest import rows_of
from cc_dagster.transfer.failures import BadAtOrigin


@dataclass(kw_only=True)
class DownloadedSources(Sources):
    """The selected files of a crawl, or of `own_list`, which has keys that a user brought."""

    selection: Selection = field(default_factory=Selection)
    discard: bool = False
    allow_missing: bool = False
    own_list: Sequence[str] = ()
    pinned: Mapping[str, str] = field(default_factory=dict)

    @property
    def spares_discarded(self) -> bool:
        return self.discard

    @property
    def follows_the_news(self) -> bool:
        return self.selection.days == NEW

    @property
    def flags(self) -> list[str]:
        return ["--discard-sources"] * self.discard + ["--allow-missing"] * self.allow_missing

    async def plan(self, store: Store, crawl_subset: CrawlSubset, run: Run) -> Plan:
        listed = self.own_list or await fetch_list_with_progress(await run.origin(), crawl_subset, run.emit)
        self.files_listed = len(listed)
        new = None
        if self.follower and self.follows_the_news:
            done = await self.follower.new_keys(crawl_subset, listed, run)
            stored = await offload(store.sizes, list(done))
            # A download that keeps its files would bring back those that an earlier run discarded.
            new = [key for key in done if self.discard or key in stored or not done[key]]
        self.selected = len(await offload(select, listed, self.selection, new))
        return Plan({"new": new}, listed)

    async def supply(self, plan: Plan, loop: Loop) -> Supplied:
        run = loop.run
        outputs = loop.outputs
        selection = replace(self.selection, shard=run.shard) if run.shard else self.selection
        keys = await offload(select, plan.items, selection, plan.options["new"])
        self.files_listed = len(plan.items)
        self.selected = len(keys)
        await loop.finished.survey(keys, run)
        again = await offload(_discarded_but_needed, loop, keys)
        if again.files:
            lack = f"This {outputs.owner} lacks the {outputs.content} of {again}"
            run.emit(Notice(f"{lack}, which {'would' if run.is_dry else 'will'} be downloaded again."))
        crawl_subset = None if self.own_list else outputs.crawl_subset
        order = DownloadOrder(
            store=loop.store,
            listed=plan.items,
            selection=selection,
            new=plan.options["new"],
            crawl_subset=crawl_subset,
            pinned=self.pinned,
            writes_snapshot=not run.shard,
            allow_missing=self.allow_missing,
        )
        report = await (loop.download_and_discard(order, keys) if self.discard else loop.download(order))
        files = without(await offload(loop.downloads.held_files, keys), {*report.failures, *report.missing})
        try:
            await loop.read_lacking(files)
        finally:
            await offload(mark_damaged_sources, loop)
        if not selection.shard:
            await mend_others(loop, keys)
        if self.follower:
            await self.follower.note_run(outputs.crawl_subset, plan.items, selection, run)
        about = {
            "origin": redact(loop.settings.base_url),
            "crawl": crawl_subset and crawl_subset.crawl,
            "subset": crawl_subset and crawl_subset.subset,
            "selection": selection_record(selection),
            "files_listed": self.files_listed,
            "source_data_version": report.data_version,
        }
        return Supplied(
            files=files,
            about=about,
            failures=report.failures,
            missing={**report.missing, **(loop.failures_of(BadAtOrigin) if self.allow_missing else {})},
            download=report,
            to_download_again=again,
        )


def _discarded_but_needed(loop: Loop, keys: Sequence[str]) -> Amount:
    rows = (row for batch in loop.downloads.batches_of(keys) for row in rows_of(batch))
    discarded = ((Source(row.path, row.sha256 or ""), row.size) for row in rows if row.status == "discarded")
    return Amount.of([size for source, size in discarded if not loop.finished.has(source)])
