"""The jobs that store the pages of one crawl: those that a query finds, and those that a list names."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Protocol, Self

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.events import Notice, Progress
from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import describe_failures, plural
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.inventory.holding import note_last_run
from cc_dagster.inventory.last_exclusions import LastExclusions, note_exclusions
from cc_dagster.jobs.job import Job, Plan, Run
from cc_dagster.jobs.takedowns import read_takedowns
from cc_dagster.queries.conditions import Conditions
from cc_dagster.queries.counts import PageCounts
from cc_dagster.queries.fetching.estimate import Estimate, advise, estimate
from cc_dagster.queries.fetching.fetcher import Fetcher, Part, in_turn
from cc_dagster.queries.folder import Found, QueryFolder
from cc_dagster.queries.gone import save_gone
from cc_dagster.queries.hits import HitSorter
from cc_dagster.queries.indexes.files import IndexFiles, cache_folder
from cc_dagster.queries.indexes.finding import announce_if_large, find_hits
from cc_dagster.queries.query import Query, conditions_of, read_query
from cc_dagster.queries.snapshots import snapshot_rows, write_pages_snapshot
from cc_dagster.store.base import Store
from cc_dagster.store.layout import claim_tree
from cc_dagster.store.snapshot_files import content_version
from cc_dagster.store.targets import Target
from cc_dagster.transfer.ranges import Ranges

_INDEX_FILES_WATCHED = 2


@dataclass(kw_only=True, eq=False)
class PagesJob(Job[PagesReport]):
    """Fetches the records of a folder's hits. Its subclasses say where those hits come from."""

    store: Store
    settings: Settings
    crawl: str
    allow_missing: bool = False

    def __post_init__(self) -> None:
        self._counts: PageCounts | None = None
        self._ranges: Ranges | None = None
        self._files = pa.table({})  # the folder's rows for a snapshot
        self._final: PagesReport | None = None

    @abstractmethod
    def _hits(self, folder: QueryFolder) -> tuple[Found, Sequence[Part]]:
        """Runs in a thread."""

    async def estimate(self, plan: Plan, run: Run) -> None:
        folder = QueryFolder(self.store, self.crawl, plan.options["query"])
        counts, ranges = await self._begin(folder, run)
        counts.known = replace(counts.known, **plan.options.get("account", {}))
        cost = await offload(estimate, folder, await self._share(folder, counts, run), ranges)
        advice = await self._advice(cost, ranges, run)
        if not advice and cost.requests_with_several < cost.requests:
            advice = (
                "If the origin serves several ranges in one request, it takes only "
                f"{plural(cost.requests_with_several, 'request')}. The run finds that out."
            )
        counts.outcomes.update(skipped=cost.skipped, copied=cost.copied)
        counts.known = replace(
            counts.known,
            pages=cost.skipped,
            advice=advice,
            estimated_requests=cost.requests,
            estimated_bytes=cost.size,
            estimated_seconds=round(ranges.seconds_for(cost.requests, cost.size), 3),
        )

    async def work(self, plan: Plan, run: Run) -> None:
        folder = QueryFolder(self.store, self.crawl, plan.options["query"])
        counts, ranges = await self._begin(folder, run)
        counts.known = replace(counts.known, **plan.options.get("account", {}))
        parts = await self._share(folder, counts, run)
        await offload(folder.publish_description, counts.known.description)
        fetcher = Fetcher(folder, ranges, counts, run.emit, allow_missing=self.allow_missing)
        try:
            await fetcher.run(parts)
        finally:
            stored = [part for _, part in sorted(fetcher.stored.items())]
            counts.known = replace(
                counts.known,
                pages=sum(part.pages for part in stored),
                wrong_digests=sum(part.wrong_digests for part in stored),
                truncated=sum(part.truncated for part in stored),
                bytes_stored=sum(part.records.size for part in stored),
            )
            self._final = counts.report()
        self.has_tried_everything = True
        if counts.failures:
            raise _explain_failures(counts, can_allow=fetcher.origin_lacks_some and not self.allow_missing)
        if counts.missing and not stored and not run.shard:
            raise _nothing_served(counts)
        if not run.shard:
            self._files = await offload(snapshot_rows, folder, stored)

    def finish(self, jobs: Sequence[Self]) -> None:
        reports = [job._final for job in jobs if job._final]
        files = pa.concat_tables([job._files for job in jobs])
        about = {
            "crawl": ",".join(job.crawl for job in jobs),
            "query": {"hash": reports[-1].query, "description": reports[-1].description},
        }
        missing = {name: why for report in reports for name, why in report.missing.items()}
        version = write_pages_snapshot(
            self.store, files, self.settings, about | ({"missing": missing} if missing else {})
        )
        self._final = replace(reports[-1], data_version=version, content_version=content_version(files))

    def report(self) -> PagesReport | None:
        return self._final or (self._counts.report() if self._counts else None)

    def progress(self, run: Run) -> Progress | None:
        return self._counts.progress() if self._counts and self._counts.has_begun else None

    async def _advice(self, cost: Estimate, ranges: Ranges, run: Run) -> str | None:
        return None

    async def _begin(self, folder: QueryFolder, run: Run) -> tuple[PageCounts, Ranges]:
        """A dry run does this too, since it keeps its hits."""
        if not (self._counts and self._ranges):
            await offload(claim_tree, self.store)
            origin = await run.origin(for_records=True)
            known = PagesReport(query=folder.query, location=self.store.location(folder.path))
            self._counts = PageCounts(origin, known)
            self._ranges = await offload(Ranges, origin, self._counts.traffic)
        return self._counts, self._ranges

    async def _share(self, folder: QueryFolder, counts: PageCounts, run: Run) -> Sequence[Part]:
        """The parts that are this run's to fetch. It notes them in the counts."""
        found, parts = await offload(self._hits, folder)
        own = parts[run.shard[0] :: run.shard[1]] if run.shard else parts
        if found.withheld and not (run.shard or counts.known.description):
            run.emit(Notice(f"Leaving out {plural(found.withheld, 'page')} that a takedown covers."))
        if counts.index_requests is None:
            counts.end_scan()
        counts.known = replace(
            counts.known,
            description=found.description,
            hosts=found.hosts,
            top_hosts=found.top_hosts,
            files_listed=sum(part.pages for part in parts),
            files_selected=sum(part.pages for part in own),
        )
        return own


class SavesPages(Protocol):
    def save(self, folder: QueryFolder, exclusions: Exclusions, notify: Callable[[str], object]) -> int:
        """Writes the payloads elsewhere, and returns their number. Runs in a thread."""


@dataclass(kw_only=True, eq=False)
class QueryJob(PagesJob):
    """Only the first step of a sharded run reads the query. The others find its hits in the destination."""

    query: Query
    save: SavesPages | None = None
    _has_planned = False  # in this process, which can therefore read the query's files

    @cached_property
    def _conditions(self) -> Conditions:
        conditions = conditions_of(self.query)
        conditions.require_answerable(self.crawl)
        return conditions

    def writes(self) -> Target:
        return QueryFolder(self.store, self.crawl, self._conditions.hash).target

    async def plan(self, run: Run) -> Plan:
        conditions = self._conditions
        await read_query(self.query, run.emit)
        folder = QueryFolder(self.store, self.crawl, conditions.hash)
        counts, ranges = await self._begin(folder, run)
        found = await self._find(folder, IndexFiles(self.store, self.crawl, ranges, run.emit), run)
        self._has_planned = True
        parts = await self._share(folder, counts, run)
        if not run.is_dry:
            await offload(self._note_run, folder)
            if conditions.wet_command(self.crawl):
                advice = await self._advice(await offload(estimate, folder, parts, ranges), ranges, run)
                if advice:
                    run.emit(Notice(advice))
        return Plan({"query": folder.query, "account": await offload(self._account, found)})

    async def work(self, plan: Plan, run: Run) -> None:
        """Records that are not where the hits say may mean that the index has changed since the scan."""
        folder = QueryFolder(self.store, self.crawl, plan.options["query"])
        counts, ranges = await self._begin(folder, run)
        index = IndexFiles(self.store, self.crawl, ranges, run.emit)
        try:
            await super().work(plan, run)
            is_stale = bool(counts.missing) and await self._index_has_changed(folder, index)
        except IncompleteError as error:
            is_stale = not error.can_pass and await self._index_has_changed(folder, index)
            if not is_stale:
                raise
        if is_stale:
            await index.start_afresh()
            await offload(folder.forget_hits)
            if run.shard or not self._has_planned:
                raise IncompleteError("The index has changed since its hits were found. Run again.")
            counts.start_over()
            self._final = None
            account = await offload(self._account, await self._find(folder, index, run))
            await super().work(Plan({"query": folder.query, "account": account}), run)
        if not run.shard:
            await offload(self._withdraw_surplus, folder)
            await self._save(folder, run)

    def _note_run(self, folder: QueryFolder) -> None:
        """Have every reader apply these exclusions to what the same query has stored before."""
        lineage = self._conditions.hash_without_exclusions
        note_last_run(self.store, folder.path, lineage)
        note_exclusions(self.store, lineage, LastExclusions.of(folder.query, self._conditions.exclusions))

    async def _save(self, folder: QueryFolder, run: Run) -> None:
        if not (self.save and self._final):
            return
        exclusions = self._conditions.exclusions if self._has_planned else Exclusions()
        notices: list[str] = []
        saved = await offload(self.save.save, folder, exclusions, notices.append)
        self._final = replace(self._final, saved=saved)
        for notice in notices:
            run.emit(Notice(notice))

    async def _find(self, folder: QueryFolder, index: IndexFiles, run: Run) -> Found:
        conditions = self._conditions
        counts, _ = await self._begin(folder, run)
        async with in_turn(folder.lock(None), counts):
            found = await offload(folder.found)
            has_older_keys = await offload(conditions.with_older_keys) is not conditions
            if (
                not found
                or found.has_older_keys != has_older_keys
                or await offload(self._takedowns_have_changed, found)
            ):
                await offload(folder.forget_hits)
                await offload(folder.save_description, conditions.description)
                with HitSorter(self.store.partials) as sorter:
                    announce = partial(announce_if_large, run.emit, self.crawl, conditions)
                    with_gone = replace(conditions, notes_gone=True)
                    scanned = await find_hits(index, with_gone, sorter, counts, announce, folder)
                    await offload(save_gone, folder, scanned.gone)
                    save = partial(
                        folder.save_hits,
                        index_versions=dict(islice(index.versions.items(), _INDEX_FILES_WATCHED)),
                        matched=scanned.matched.as_text(),
                        why_none=scanned.why_none,
                        has_older_keys=has_older_keys,
                    )
                    found = await offload(save, conditions.description, sorter.parts())
                if found.withheld:  # the cached pieces of the index name those pages
                    await offload(lambda: self.store.delete(self.store.list(cache_folder(self.crawl))))
        if not found.parts:
            run.emit(Notice(conditions.no_page_in(self.crawl, found.why_none)))
        return found

    def _takedowns_have_changed(self, found: Found) -> bool:
        """Whether the hits may lack a page that is back, or have one that is not yet erased."""
        takedowns = read_takedowns(self.store)
        return not (takedowns.is_erased and takedowns.still_has(found.withheld_by))

    async def _index_has_changed(self, folder: QueryFolder, index: IndexFiles) -> bool:
        found = await offload(folder.found)
        return bool(found and await index.differ_from(found.index_versions or {}))

    def _account(self, found: Found) -> Mapping[str, object]:
        return self._conditions.exclusions.account(Exclusions.from_text(found.matched or ""))

    def _withdraw_surplus(self, folder: QueryFolder) -> None:
        """Hits that were sought again can fill fewer files than before."""
        wanted = {part.number for part in self._hits(folder)[1]}
        for number in folder.stored_numbers():
            if number not in wanted:
                folder.withdraw(number)

    def _hits(self, folder: QueryFolder) -> tuple[Found, Sequence[Part]]:
        found = folder.found()
        if not found:
            raise IncompleteError(
                "The hits that this run planned with are gone. Run it again from its start."
            )
        return found, parts_of(folder, found)

    async def _advice(self, cost: Estimate, ranges: Ranges, run: Run) -> str | None:
        return await advise(IndexFiles(self.store, self.crawl, ranges, run.emit), self._conditions, cost)


@dataclass(kw_only=True, eq=False)
class ListedPagesJob(PagesJob):
    """Records that a list of hits or a snapshot names one by one."""

    query: str
    found: Found
    parts: Sequence[Part]
    lineage: str | None = None  # if it is an earlier state of another query

    def writes(self) -> Target:
        return QueryFolder(self.store, self.crawl, self.query).target

    async def plan(self, run: Run) -> Plan:
        if self.lineage and not run.is_dry:
            path = QueryFolder(self.store, self.crawl, self.query).path
            await offload(self.store.prepare)
            await offload(note_last_run, self.store, path, self.lineage, 0)
        return Plan({"query": self.query})

    def _hits(self, folder: QueryFolder) -> tuple[Found, Sequence[Part]]:
        return self.found, self.parts


def parts_of(folder: QueryFolder, found: Found) -> list[Part]:
    return [
        Part(number, pages, digest, partial(folder.read_hits, number, digest))
        for number, (pages, digest) in enumerate(found.parts)
        if pages
    ]


def _explain_failures(counts: PageCounts, *, can_allow: bool) -> IncompleteError:
    what = describe_failures(counts.failures, "page", counts.known.files_selected)
    remedy = ", or add --allow-missing to finish without those that the origin lacks" if can_allow else ""
    error = IncompleteError(f"{what} The others are stored. Run again to ask for these alone{remedy}.")
    error.can_pass = not can_allow
    return error


def _nothing_served(counts: PageCounts) -> IncompleteError:
    name, reason = next(iter(counts.missing.items()))
    error = IncompleteError(
        f"The requests for records all failed, such as {name}: {reason}. --allow-missing excuses some pages, "
        "and not all of them. Check base_url and the hits."
    )
    error.can_pass = False
    return error
