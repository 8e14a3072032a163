"""Fetching a query's pages, and extracting their documents, in a step."""

from dataclasses import dataclass

import dagster as dg

from cc_dagster.api.page_documents import PagesExtraction
from cc_dagster.core.events import OnEvent, Progress
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.core.sharding import ShardPlan
from cc_dagster.core.wording import human_duration, human_size, plural
from cc_dagster.orchestration.metadata.documents import (
    documents_metadata,
    extraction_metadata,
    extraction_summary,
)
from cc_dagster.orchestration.metadata.downloads import retries_in_words, transfer_metadata
from cc_dagster.orchestration.metadata.values import Metadata, column_schema, stored_metadata, table
from cc_dagster.orchestration.work.base import Outcome, Work
from cc_dagster.queries.folder import ROWS
from cc_dagster.queries.jobs import QueryJob
from cc_dagster.store.snapshot import Snapshot


@dataclass(frozen=True)
class PagesWork(Work[PagesReport]):
    job: QueryJob

    async def run(self, emit: OnEvent) -> PagesReport:
        return await self.job.run(emit)

    def shardable(self) -> QueryJob:
        return self.job

    def opening(self, start: Progress | ShardPlan) -> str | None:
        if isinstance(start, Progress) and start.stage == "index":
            return f"Reading the index of {self.job.crawl}."
        pages = (
            start.report.files_listed
            if isinstance(start, Progress)
            else start.options["scan"]["files_listed"]
        )
        return f"The index of {self.job.crawl} has {plural(pages, 'page')} for this query."

    def stats(self, result: PagesReport) -> Metadata:
        stats = transfer_metadata(result) | {"query": result.query}
        if not result.description:  # it ended during the scan
            return stats | {"coverage": "incomplete: the index has not been read"}
        hosts = list(result.top_hosts.items())
        if others := max(0, result.hosts - len(hosts)):
            hosts.append((f"{others:,} more", result.files_listed - sum(result.top_hosts.values())))
        return {
            "coverage": f"{result.pages:,} of {plural(result.files_listed, 'hit')}",
            "selection": result.description,
            "top_hosts": table({"host": "string", "pages": "int"}, hosts),
            **{name: value for name, value in stats.items() if name != "coverage"},
            "location": dg.MetadataValue.path(result.location),
        }

    def outcome(self, result: PagesReport) -> Outcome:
        assert result.data_version
        store, time = self.job.store, human_duration(result.seconds)
        return Outcome(
            summary=f"{plural(result.pages, 'page')} on {plural(result.hosts, 'host')}, "
            f"{human_size(result.bytes_stored)}; took {time}, {retries_in_words(result.retries)}",
            value=Snapshot(store.root, result.data_version, settings=self.job.settings),
            data_version=result.data_version,
            metadata=stored_metadata(store, result.data_version)[1]
            | {
                "content_version": result.content_version,
                "dagster/column_schema": column_schema(ROWS),
                "dagster/partition_row_count": result.pages,
            },
        )


@dataclass(frozen=True)
class PageDocumentsWork(Work[Extraction]):
    job: PagesExtraction

    async def run(self, emit: OnEvent) -> Extraction:
        return await self.job.run(emit)

    def shardable(self) -> PagesExtraction:
        return self.job

    def request(self) -> Metadata:
        return {"filters": self.job.filters.describe(), "query": self.job.query}

    def stats(self, result: Extraction) -> Metadata:
        return extraction_metadata(result)

    def outcome(self, result: Extraction) -> Outcome:
        assert result.data_version
        files, stored = stored_metadata(store := self.job.store, result.data_version)
        return Outcome(
            summary=extraction_summary(result),
            value=Snapshot(store.root, result.data_version, settings=self.job.settings),
            data_version=result.data_version,
            metadata=stored | documents_metadata(store, result, files),
        )
