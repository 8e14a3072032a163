"""The job that extracts documents. Sources go through a bounded queue to workers and a writer."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import pyarrow as pa

from cc_dagster.core.concurrency import offload, run_together
from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.events import Notice, OnEvent, ignore
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import describe_failures
from cc_dagster.core.workers import Workers
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection
from cc_dagster.documents.converter import Converter, DamagedHere
from cc_dagster.documents.cost import advice_on_speed, cpu_seconds
from cc_dagster.documents.counts import LanguageWatch
from cc_dagster.documents.downloaded_sources import DownloadedSources
from cc_dagster.documents.extracted import Collected, Extracted
from cc_dagster.documents.lineage import note_last_exclusions, stand_in_notices, stand_ins
from cc_dagster.documents.options import ExtractionOptions
from cc_dagster.documents.page_sources import PageSources
from cc_dagster.documents.recipe import Recipe, make_recipe
from cc_dagster.documents.sources import Intake, Sources, Supplied, without
from cc_dagster.documents.stored_sites import SITES_COLUMN, store_sites, with_sites_column, with_stored_sites
from cc_dagster.documents.stored_sources import StoredSources
from cc_dagster.inventory.holding import note_last_run
from cc_dagster.jobs.job import Job, Plan, Run
from cc_dagster.mirror.order import Handover
from cc_dagster.queries.folder import QueryFolder
from cc_dagster.queries.snapshots import SUBSET as PAGES_SUBSET
from cc_dagster.sources.manifest import Output, Source
from cc_dagster.sources.outputs import Outputs
from cc_dagster.store.base import Store
from cc_dagster.store.formats import unpack
from cc_dagster.store.snapshot_files import DOCUMENTS_SCHEMA, recipes_metadata, write_sorted_snapshot
from cc_dagster.store.targets import Target
from cc_dagster.transfer.failures import BadAtOrigin


@dataclass(frozen=True)
class ExpectedRows:
    """The digests that a rebuild must arrive at, and the advice for when it does not."""

    digests: Mapping[Source, str | None]
    advice: str

    def check(self, source: Source, digest: str) -> None:
        if self.digests.get(source) not in (None, digest):
            raise InputError(f"The documents of {source.key} differ from the snapshot's. {self.advice}")


@dataclass(kw_only=True, eq=False)
class ExtractionJob(Job[Extraction]):
    """One recipe of one crawl and subset. `about` overrides the sources' metadata for the snapshot."""

    store: Store
    settings: Settings
    crawl_subset: CrawlSubset
    recipe: Recipe
    sources: Sources
    about: Mapping[str, Any] = field(default_factory=dict)
    expected: ExpectedRows | None = None  # for a rebuild, which never counts as the run that came last
    accepts_earlier_versions: bool = False  # of the extractor, for sources that were discarded

    def __post_init__(self) -> None:
        self._outputs = Outputs(self.store, self.crawl_subset, self.recipe.hash)
        self._extracted = Extracted(self._outputs)
        self._stand_ins: dict[str, Recipe] = {}  # by folder
        self._estimate: float | None = None
        self._intake: Intake | None = None
        self._supplied = Supplied(files=pa.table({}), about={})
        self._collected = Collected()
        self._failures: dict[str, str] = {}
        self._done = 0
        self._versions: tuple[str | None, str | None] = None, None
        self._started = self._ended = 0.0

    def writes(self) -> Target:
        return Target("extract", *self.crawl_subset, self.recipe.hash)

    def reads(self, plan: Plan) -> Collection[Target]:
        earlier = (Target("extract", *self.crawl_subset, one["hash"]) for one in plan.options["stand_ins"])
        return [self.sources.reads(self.crawl_subset), *earlier]

    async def plan(self, run: Run) -> Plan:
        self._started = time.monotonic()
        of_sources = await self.sources.plan(self.store, self.crawl_subset, run)
        options = {**of_sources.options, "recipe": self.recipe.hash, "extractor": self.recipe.extractor}
        options["stand_ins"] = [recipe.record() for recipe in await offload(self._find_stand_ins)]
        return Plan(options, of_sources.items)

    async def estimate(self, plan: Plan, run: Run) -> None:
        await self._extract(plan, run)
        assert self._intake
        download = self._supplied.download
        size = self._intake.bytes_put + ((download.estimated_bytes or 0) if download else 0)
        self._estimate = cpu_seconds(self.recipe, size)
        advice = advice_on_speed(self.recipe, size)
        if advice:
            run.emit(Notice(advice))

    async def work(self, plan: Plan, run: Run) -> None:
        if plan.options["recipe"] != self.recipe.hash:
            raise InputError(
                f"This run was planned with the recipe {plan.options['recipe']} of the extractor "
                f"{plan.options['extractor']}, and this machine makes {self.recipe.hash} with "
                f"{self.recipe.extractor}. "
                "Install the same versions on every worker, and give them the same files of domains and "
                "exclusions."
            )
        watch = await self._extract(plan, run)
        if not self.expected:
            await offload(note_last_exclusions, self.store, self.recipe)
        self._require_success()
        watch.check_whole(self._collected.counts)

    def finish(self, jobs: Sequence[Self]) -> None:
        by_folder = {f"{folder}/": pieces for job in jobs for folder, pieces in job._collected.packed.items()}
        packed = [piece for folder in sorted(by_folder) for piece in by_folder[folder]]
        # A selection's shard can lie beyond the end of a short list, and every source can be missing.
        if not (packed or self.sources.is_result_when_empty):
            return
        for job in jobs:
            job._check_all_rows()
        about = {**jobs[0]._supplied.about, **self.about}
        used = [(job.crawl_subset, recipe) for job in jobs for recipe in job._recipes_used()]
        if packed:  # all empty snapshots are one file
            about |= recipes_metadata([(*crawl_subset, recipe.record()) for crawl_subset, recipe in used])
        with_lists = {recipe.hash: recipe for _, recipe in used if recipe.has_lists}
        missing = {key: reason for job in jobs for key, reason in job._supplied.missing.items()}
        if missing:
            about["missing"] = missing

        def tables() -> Iterable[pa.Table]:
            if with_lists:
                return with_sites_column(map(unpack, packed), with_lists)
            return map(unpack, packed) if packed else [DOCUMENTS_SCHEMA.empty_table()]

        schema = DOCUMENTS_SCHEMA.append(SITES_COLUMN) if with_lists else DOCUMENTS_SCHEMA
        self._versions = write_sorted_snapshot(self.store, "tree", schema, tables, about)
        family = self.sources.family(self.store)
        if family and packed and not self.expected:
            note_last_run(self.store, self._outputs.folder, family)

    def report(self) -> Extraction:
        """Until every source has been tried, it counts only the documents that this run wrote."""
        supplied = self._supplied
        if self.has_tried_everything:
            counts = self._collected.counts
            extracted = self._collected.written
            download = supplied.download
            failures = self._failures
        else:
            counts = self._extracted.counts
            extracted = counts.files
            download = self._intake.download.report() if self._intake and self._intake.download else None
            failures = self._failures_so_far(download.failures if download else {})
        folders = list(self._collected.files)
        return Extraction(
            recipe=self.recipe.hash,
            extractor=self.recipe.extractor,
            filters=self.recipe.describe(),
            location=self.store.location(folders[0] if len(folders) == 1 else self._outputs.folder),
            files_listed=self.sources.files_listed,
            sources_selected=self.sources.selected,
            sources_extracted=extracted,
            sources_skipped=max(0, self._done - extracted),
            sources_from_earlier_recipes=sum(self._collected.files[folder] for folder in self._stand_ins),
            sources_failed=len(failures),
            sources_missing=len(supplied.missing),
            sources_to_download_again=supplied.to_download_again.files,
            bytes_to_download_again=supplied.to_download_again.bytes,
            documents_kept=counts.languages.total(),
            documents_dropped=counts.dropped.total(),
            dropped_by_reason=dict(counts.dropped.most_common()),
            languages=dict(counts.languages.most_common()),
            bytes_stored=counts.bytes,
            seconds=round((self._ended or time.monotonic()) - self._started, 3) if self._started else 0.0,
            estimated_cpu_seconds=self._estimate,
            data_version=self._versions[0],
            content_version=self._versions[1],
            failures=failures,
            missing=dict(supplied.missing),
            download=download,
        )

    async def _extract(self, plan: Plan, run: Run) -> LanguageWatch:
        watch = LanguageWatch(self.crawl_subset, self.recipe, run.emit)
        self._started = self._started or time.monotonic()
        self._take_stand_ins(map(Recipe.from_record, plan.options["stand_ins"]))
        try:
            with Workers(self.settings.workers) as workers:
                await self._supply_and_convert(plan, run, workers, watch)
            await offload(self._collect, run.is_dry)
        finally:
            self._ended = time.monotonic()
        self.has_tried_everything = True
        if not run.shard:
            counts = {folder: self._collected.files[folder] for folder in self._stand_ins}
            for notice in stand_in_notices(self.store, self.recipe, self._stand_ins, counts):
                run.emit(notice)
        return watch

    def _find_stand_ins(self) -> list[Recipe]:
        if self.expected or self.recipe.query:
            return []
        return stand_ins(
            self.store, self.crawl_subset, self.recipe, any_version=self.accepts_earlier_versions
        )

    def _take_stand_ins(self, recipes: Iterable[Recipe]) -> None:
        others = []
        for recipe in recipes:
            outputs = Outputs(self.store, self.crawl_subset, recipe.hash)
            self._stand_ins[outputs.folder] = recipe
            others.append(Extracted(outputs))
        if self.sources.spares_discarded:
            self._extracted.stand_ins = others

    def _recipes_used(self) -> list[Recipe]:
        """Those that the snapshot has files of, each with its lists."""
        if self._outputs.folder in self._collected.files:
            store_sites(self._outputs, self.recipe)  # they may have been lost
        recipes = {self._outputs.folder: self.recipe, **self._stand_ins}
        return [with_stored_sites(self.store, folder, recipes[folder]) for folder in self._collected.files]

    async def _supply_and_convert(self, plan: Plan, run: Run, workers: Workers, watch: LanguageWatch) -> None:
        handover = Handover(workers.count + 2, self._extracted, workers.last_work_at)
        intake = self._intake = Intake(self._extracted, handover, self.settings, run)
        converter = Converter(
            self._extracted, self.recipe, workers, self.sources.captures, partial(self._check_new, watch)
        )
        run.meter.last_work_at = workers.last_work_at

        async def supply() -> None:
            self._supplied = await self.sources.supply(plan, intake)

        # One more than there are workers, so that none of them waits while a file is being published.
        await run_together(
            supply(), chores=[converter.drain(handover.queue) for _ in range(workers.count + 1)]
        )

    def _check_new(self, watch: LanguageWatch, source: Source, output: Output) -> None:
        """The first file that differs stops a rebuild, before the rest is downloaded in vain."""
        if self.expected:
            self.expected.check(source, output.facts["row_digest"])
        watch.check_so_far(self._extracted.counts)

    def _check_all_rows(self) -> None:
        if not self.expected:
            return
        for piece in self._collected.packed.get(self._outputs.folder, ()):
            for file in unpack(piece).select(["sources", "row_digest"]).to_pylist():
                (source,) = file["sources"]
                self.expected.check(Source(source["path"], source["sha256"]), file["row_digest"])

    def _collect(self, is_dry: bool) -> None:
        supplied = self._supplied
        if not is_dry:
            self._outputs.index.compact()
        self._collected = self._extracted.collect(without(supplied.files, supplied.missing.keys()))
        self._done = self._collected.counts.files
        failures = self._failures_so_far(supplied.failures)
        for source in self._collected.lacking:
            if is_dry:
                self._done += self._extracted.has(*source)  # a file that the index lacks
            else:
                failures.setdefault(source.key, "its documents were deleted or found damaged during the run")
        self._failures = {key: reason for key, reason in failures.items() if key not in supplied.missing}

    def _failures_so_far(self, of_download: Mapping[str, str]) -> dict[str, str]:
        return {**of_download, **{key: str(error) for key, error in self._extracted.failures.items()}}

    def _require_success(self) -> None:
        supplied = self._supplied
        if not self._failures:
            return
        causes = {key: self._extracted.failures.get(key) for key in self._failures}
        is_only_absence = supplied.advice and len(causes) == supplied.to_download_again.files
        advice = (
            [] if is_only_absence else [describe_failures(self._failures, "source", self.sources.selected)]
        )
        advice += [supplied.advice, "The other sources are extracted." if self._done else ""]
        if any(isinstance(cause, DamagedHere | BadAtOrigin) for cause in causes.values()):
            advice.append(
                "The next run asks the origin about each damaged source, and replaces it if it differs."
            )
        elif not supplied.advice:
            advice.append("A rerun tries only those that failed.")
        if supplied.failures or any(isinstance(cause, BadAtOrigin) for cause in causes.values()):
            advice.append("--allow-missing finishes without what the origin lacks or serves damaged.")
        error = IncompleteError(" ".join(filter(None, advice)))
        error.can_pass = not supplied.advice and any(
            supplied.failures_can_pass if key in supplied.failures else not isinstance(cause, BadAtOrigin)
            for key, cause in causes.items()
        )
        raise error


def extraction_job(
    store: Store,
    settings: Settings,
    crawl_subset: CrawlSubset,
    options: ExtractionOptions,
    sources: Sources,
    emit: OnEvent = ignore,
) -> ExtractionJob:
    """It reads the files that the options name. Raises InputError if the options cannot work."""
    return ExtractionJob(
        store=store,
        settings=settings,
        crawl_subset=crawl_subset,
        recipe=make_recipe(crawl_subset, options, emit),
        sources=sources,
        accepts_earlier_versions=options.extractor is None,
    )


def sources_of_crawl(
    selection: Selection | None, *, discard: bool, allow_missing: bool, version: str | None = None
) -> Sources:
    """With a selection or `discard` they are downloaded. Otherwise they are a snapshot's, or the latest's."""
    if selection is None and not discard:
        return StoredSources(version=version, allow_missing=allow_missing)
    return DownloadedSources(selection=selection or Selection(), discard=discard, allow_missing=allow_missing)


def recipe_for_pages(
    crawl: str, options: ExtractionOptions, query: str = "", emit: OnEvent = ignore
) -> Recipe:
    """Without a query, it serves to refuse a bad filter or a missing extra before any request."""
    return make_recipe(CrawlSubset(crawl, PAGES_SUBSET), options, emit, query=query)


def pages_extraction(
    folder: QueryFolder, version: str, options: ExtractionOptions, settings: Settings
) -> ExtractionJob:
    """The job for the pages that the snapshot `version` has in this folder."""
    return ExtractionJob(
        store=folder.store,
        settings=settings,
        crawl_subset=CrawlSubset(folder.crawl, PAGES_SUBSET),
        recipe=recipe_for_pages(folder.crawl, options, folder.query),
        sources=PageSources(folder, version),
    )
