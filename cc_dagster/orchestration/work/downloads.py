"""Downloading a crawl's files, or those of a list, in a step."""

from dataclasses import dataclass
from typing import Any

from cc_dagster.api.downloads import download_async
from cc_dagster.core.events import OnEvent, Progress
from cc_dagster.core.reports.download import Report
from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.core.settings import Settings
from cc_dagster.core.sharding import ShardPlan
from cc_dagster.core.wording import human_size, plural
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection, describe, select
from cc_dagster.crawls.series import MEAN_SIZES
from cc_dagster.mirror.fetching import fetch_into
from cc_dagster.mirror.sharded import ShardedDownload
from cc_dagster.mirror.user_lists import Paths
from cc_dagster.orchestration.metadata.downloads import download_summary, manifest_metadata, transfer_metadata
from cc_dagster.orchestration.metadata.values import Metadata, selection_metadata, stored_metadata
from cc_dagster.orchestration.work.base import Outcome, Work
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class _DownloadWork(Work[Report]):
    store: Store
    settings: Settings
    selection: Selection
    allow_missing: bool = False

    def request(self) -> Metadata:
        return selection_metadata(self.selection)

    def stats(self, result: Report) -> Metadata:
        return transfer_metadata(result)

    def _outcome(self, report: Report, more: Metadata) -> Outcome:
        assert report.data_version
        files, stored = stored_metadata(self.store, report.data_version)
        return Outcome(
            summary=download_summary(report, files),
            value=Snapshot(self.store.root, report.data_version, settings=self.settings),
            data_version=report.data_version,
            metadata=stored | more | {"dagster/partition_row_count": files.num_rows},
        )


@dataclass(frozen=True, kw_only=True)
class FetchWork(_DownloadWork):
    crawl_subset: CrawlSubset
    run_id: str

    async def run(self, emit: OnEvent) -> Report:
        return await fetch_into(
            self.store,
            *self.crawl_subset,
            self.selection,
            self.settings,
            emit,
            allow_missing=self.allow_missing,
            run_id=self.run_id,
        )

    def shardable(self) -> ShardedDownload:
        return ShardedDownload(
            self.store,
            self.crawl_subset,
            self.selection,
            self.settings,
            self.run_id,
            allow_missing=self.allow_missing,
        )

    def opening(self, start: Progress | ShardPlan) -> str:
        return selection_in_words(start, self.selection, self.crawl_subset.subset)

    def outcome(self, result: Report) -> Outcome:
        return self._outcome(result, manifest_metadata(self.store, self.crawl_subset))


@dataclass(frozen=True, kw_only=True)
class ListWork(_DownloadWork):
    paths: Paths
    options: dict[str, Any]  # further arguments of `download`

    async def run(self, emit: OnEvent) -> Report:
        return await download_async(
            self.paths,
            self.store.root,
            selection=self.selection,
            settings=self.settings,
            allow_missing=self.allow_missing,
            on_event=emit,
            **self.options,
        )

    def opening(self, start: Progress | ShardPlan) -> str:
        return selection_in_words(start, self.selection, None)

    def stats(self, result: Report) -> Metadata:
        if isinstance(result, PagesReport):  # the list named single records
            return transfer_metadata(result) | {
                "coverage": f"{result.pages:,} of {plural(result.files_listed, 'hit')}"
            }
        return transfer_metadata(result)

    def outcome(self, result: Report) -> Outcome:
        return self._outcome(result, {})


def selection_in_words(start: Progress | ShardPlan, selection: Selection, subset: str | None) -> str:
    if isinstance(start, ShardPlan):
        selected, listed, present = len(select(start.items, selection)), len(start.items), 0
    else:
        report = start.report
        selected, listed, present = report.files_selected, report.files_listed, report.files_skipped
    size = f", about {human_size(selected * MEAN_SIZES[subset])} at their usual size" if subset else ""
    here = f" {present:,} of them are already here." if present else ""
    return f"Taking {selected:,} of {plural(listed, 'file')} ({describe(selection)}){size}.{here}"
