"""Sources that the extraction downloads, and can discard as soon as each is converted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from cc_dagster.core.concurrency import offload
from cc_dagster.core.events import Notice
from cc_dagster.core.wording import redact
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection, select, selection_record
from cc_dagster.documents.sources import Amount, Intake, Sources, Supplied, without
from cc_dagster.jobs.job import Plan, Run
from cc_dagster.mirror.order import DownloadOrder
from cc_dagster.origin.listing import fetch_list_with_progress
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

    async def plan(self, store: Store, crawl_subset: CrawlSubset, run: Run) -> Plan:
        listed = self.own_list or await fetch_list_with_progress(await run.origin(), crawl_subset, run.emit)
        self.files_listed = len(listed)
        self.selected = len(await offload(select, listed, self.selection))
        return Plan(items=listed)

    async def supply(self, plan: Plan, intake: Intake) -> Supplied:
        run = intake.run
        selection = replace(self.selection, shard=run.shard) if run.shard else self.selection
        keys = await offload(select, plan.items, selection)
        self.files_listed = len(plan.items)
        self.selected = len(keys)
        await intake.extracted.survey(keys, run)
        again = await offload(_discarded_but_needed, intake, keys)
        if again.files:
            verb = "would" if run.is_dry else "will"
            run.emit(Notice(f"This recipe lacks the documents of {again}, which {verb} be downloaded again."))
        crawl_subset = None if self.own_list else intake.crawl_subset
        order = DownloadOrder(
            store=intake.store,
            listed=plan.items,
            selection=selection,
            crawl_subset=crawl_subset,
            pinned=self.pinned,
            handover=intake.handover if self.discard else None,
            writes_snapshot=not run.shard,
            allow_missing=self.allow_missing,
        )
        report, can_pass = await intake.download_what_can_be_had(order)
        files = without(await offload(intake.manifest.held_files, keys), {*report.failures, *report.missing})
        try:
            await intake.put_lacking(files)
        finally:
            await offload(intake.mark_damaged_sources)
        if not selection.shard:
            await intake.mend_others(keys)
        about = {
            "origin": redact(intake.settings.base_url),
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
            failures_can_pass=can_pass,
            missing={**report.missing, **(intake.failures_of(BadAtOrigin) if self.allow_missing else {})},
            download=report,
            to_download_again=again,
        )


def _discarded_but_needed(intake: Intake, keys: Sequence[str]) -> Amount:
    rows = (row for batch in intake.manifest.batches_of(keys) for row in rows_of(batch))
    discarded = (row for row in rows if row.status == "discarded")
    return Amount.of([row.size for row in discarded if not intake.extracted.has(row.path, row.sha256 or "")])
