"""The jobs that store pages: a query, in one process or as shards, a list of hits, and a snapshot."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.core.settings import Settings
from cc_dagster.core.sharding import Counts, Shard, ShardPlan, add_up_reports
from cc_dagster.core.user_files import UserFile
from cc_dagster.core.wording import plural, redact
from cc_dagster.crawls.languages import resolve_languages
from cc_dagster.queries.folder import QueryFolder, top_hosts
from cc_dagster.queries.hit_lists import save_listed_hits
from cc_dagster.queries.query import Query, conditions_of
from cc_dagster.queries.runs import PagesRun
from cc_dagster.queries.snapshots import SCHEMA, SUBSET, parts_in
from cc_dagster.store.base import Store
from cc_dagster.store.errors import storage_errors
from cc_dagster.store.layout import claim_layout, read_layout, require_layout
from cc_dagster.store.snapshot_files import content_version, write_snapshot

_ADDED_OVER_CRAWLS = (
    "files_listed files_selected files_skipped files_failed files_missing pages index_requests wrong_digests "
    "bytes_stored seconds blocked_seconds estimated_requests estimated_bytes estimated_seconds"
).split()


@dataclass(frozen=True, kw_only=True)
class _Job:
    store: Store
    settings: Settings
    allow_missing: bool = False
    dry_run: bool = False
    run_id: str | None = None

    async def _prepare(self) -> None:
        """A dry run does this too, since it keeps its hits."""

        def prepare() -> None:
            require_layout(self.store, "tree", read_layout(self.store))
            self.store.prepare()
            claim_layout(self.store, "tree")

        with storage_errors(self.store):
            await offload(prepare)

    def _run_in(self, folder: QueryFolder) -> PagesRun:
        return PagesRun(
            folder=folder,
            settings=self.settings,
            allow_missing=self.allow_missing,
            dry_run=self.dry_run,
            run_id=self.run_id,
        )

    async def _run_all(self, runs: Sequence[PagesRun], emit: OnEvent) -> PagesReport:
        """One crawl after another, and then one snapshot of them all."""
        reports, errors = list[PagesReport](), list[IncompleteError]()
        for run in runs:
            is_last = run is runs[-1] and not (errors or self.dry_run or run.shard)
            try:
                reports.append(
                    await run.run(emit, partial(self._write_snapshot, runs, reports) if is_last else None)
                )
            except IncompleteError as error:
                reports.append(error.report)
                errors.append(error)
                if not run.has_tried_every_hit:
                    break
        if errors:
            errors[-1].report = _add_up_crawls(reports)
            raise errors[-1]
        return _add_up_crawls(reports)

    def _write_snapshot(
        self, runs: Sequence[PagesRun], earlier: list[PagesReport], last: PagesReport
    ) -> PagesReport:
        files = pa.concat_tables([SCHEMA.empty_table(), *(run.files for run in runs)])
        about = {
            "origin": redact(self.settings.base_url),
            "crawl": ",".join(run.folder.crawl for run in runs),
            "subset": SUBSET,
            "selection": None,
            "files_listed": files.num_rows,
            "query": {"hash": last.query, "description": last.description},
        }
        if missing := {name: why for report in (*earlier, last) for name, why in report.missing.items()}:
            about["missing"] = missing
        version = write_snapshot(self.store, "tree", files, about)
        return replace(last, data_version=version, content_version=content_version(files))


@dataclass(frozen=True, kw_only=True)
class QueryJob(_Job):
    """As a ShardableJob, only `plan` reads the query. The later steps find its hits in the destination."""

    crawl: str
    query: Query

    async def run(self, emit: OnEvent, shard: Shard | None = None) -> PagesReport:
        return await self._run_all([replace(await self._scanning(emit), shard=shard)], emit)

    async def plan(self, emit: OnEvent) -> ShardPlan:
        report = await replace(await self._scanning(emit), only_scans=True).run(emit)
        return ShardPlan({"allow_missing": self.allow_missing, "scan": report.as_dict()}, [])

    async def run_shard(self, plan: ShardPlan, shard: Shard, emit: OnEvent) -> Counts:
        return (await self._run_planned(plan, shard, emit)).as_dict()

    async def gather(self, plan: ShardPlan, shards: Sequence[Counts], emit: OnEvent) -> PagesReport:
        whole, scanned = await self._run_planned(plan, None, emit), PagesReport(**plan.options["scan"])
        total = add_up_reports(whole, [scanned, *(PagesReport(**counts) for counts in shards)])
        skipped = max(0, whole.pages - total.files_downloaded - total.files_adopted)
        assert isinstance(total, PagesReport)
        return replace(total, files_skipped=skipped, index_requests=scanned.index_requests)

    async def _scanning(self, emit: OnEvent) -> PagesRun:
        conditions = await offload(conditions_of, self.query)
        conditions.require_answerable(self.crawl)
        resolve_languages(self.query.languages, emit)  # says which codes it mapped
        if self.query.exclude and not conditions.excluded:
            emit(Notice("The file of exclusions names no domain or URL, so nothing is left out."))
        if ids := conditions.excluded.record_ids:
            them = plural(len(ids), "excluded record id")
            emit(Notice(f"The index has no ids, so only `cc-dagster corpus` can apply the {them}."))
        await self._prepare()
        return replace(
            self._run_in(QueryFolder(self.store, self.crawl, conditions.hash)), conditions=conditions
        )

    async def _run_planned(self, plan: ShardPlan, shard: Shard | None, emit: OnEvent) -> PagesReport:
        job = replace(self, allow_missing=plan.options["allow_missing"])
        await job._prepare()
        run = job._run_in(QueryFolder(self.store, self.crawl, plan.options["scan"]["query"]))
        return await job._run_all([replace(run, shard=shard)], emit)


@dataclass(frozen=True, kw_only=True)
class ListJob(_Job):
    """Records that are named one by one, and may be of several crawls."""

    async def download_hits(self, file: UserFile, emit: OnEvent) -> PagesReport:
        await self._prepare()
        with storage_errors(self.store):
            saved = await offload(save_listed_hits, file, self.store, self.settings.base_url)
        return await self._run_all(
            [replace(self._run_in(folder), found=found) for folder, found in saved], emit
        )

    async def rebuild(self, files: pa.Table, name: str, emit: OnEvent) -> PagesReport:
        """`files` are rows of a snapshot of pages, and `name` is for messages."""
        wanted = await offload(lambda: list(parts_in(self.store, files, name)))
        await self._prepare()
        runs = [replace(self._run_in(folder), found=found, parts=parts) for folder, found, parts in wanted]
        if runs:
            return await self._run_all(runs, emit)
        with storage_errors(self.store):
            return (
                PagesReport() if self.dry_run else await offload(self._write_snapshot, [], [], PagesReport())
            )


def _add_up_crawls(reports: Sequence[PagesReport]) -> PagesReport:
    if len(reports) == 1:
        return reports[0]
    total = add_up_reports(reports[-1], reports[:-1])
    assert isinstance(total, PagesReport)
    sums: dict[str, Any] = {
        name: round(sum(getattr(report, name) or 0 for report in reports), 3)
        for name in _ADDED_OVER_CRAWLS
        if getattr(total, name) is not None
    }
    return replace(
        total,
        **sums,
        location=total.location.rpartition("crawl=")[0][:-1],
        hosts=max(report.hosts for report in reports),
        top_hosts=top_hosts(sum((Counter(report.top_hosts) for report in reports), Counter())),
        failures={name: why for report in reports for name, why in report.failures.items()},
        missing={name: why for report in reports for name, why in report.missing.items()},
    )
