"""The job that extracts documents: the loop over sources, with a recipe's reader."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent, ignore
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.settings import Settings
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection
from cc_dagster.crawls.series import NEWS, series_of
from cc_dagster.documents.cost import advice_on_speed, cpu_seconds
from cc_dagster.documents.filters import LanguageFilter
from cc_dagster.documents.language_watch import LanguageWatch
from cc_dagster.documents.lineage import (
    date_as_latest,
    earlier_recipe_notices,
    earlier_recipes,
    note_last_exclusions,
)
from cc_dagster.documents.narrowing import narrow, narrowed
from cc_dagster.documents.news import follower_of_documents
from cc_dagster.documents.options import ExtractionOptions
from cc_dagster.documents.reading.reader import DocumentReader
from cc_dagster.documents.recipe import Recipe, make_recipe
from cc_dagster.documents.stored_sites import (
    RecipeOutputs,
    store_sites,
    with_sites_column,
    with_stored_sites,
)
from cc_dagster.inventory.holding import note_last_run, read_last_run
from cc_dagster.jobs.job import Plan, Run
from cc_dagster.jobs.takedowns import NEEDS_A_TAKEN_DOWN_PAGE
from cc_dagster.queries.folder import QueryFolder
from cc_dagster.queries.snapshots import SUBSET as PAGES_SUBSET
from cc_dagster.sources.base import Sources
from cc_dagster.sources.downloaded import DownloadedSources
from cc_dagster.sources.finished import Finished
from cc_dagster.sources.job import SourcesJob
from cc_dagster.sources.loop import Loop
from cc_dagster.sources.manifest import Output, Source
from cc_dagster.sources.outputs import Outputs
from cc_dagster.sources.pages import PageSources
from cc_dagster.sources.stored import StoredSources
from cc_dagster.sources.withholding import Withheld
from cc_dagster.store.base import Store
from cc_dagster.store.formats import decompress
from cc_dagster.store.layout import claim_tree
from cc_dagster.store.row_sets import decode_rows
from cc_dagster.store.snapshot_files import recipes_metadata
from cc_dagster.store.targets import Target


@dataclass(frozen=True)
class ExpectedRows:
    """The rows that a rebuild must arrive at, and the advice for when it does not."""

    rows: Mapping[Source, Withheld]
    advice: str
    is_exact: bool = True  # whether each row is needed. A corpus may have left out one that is taken down

    def check(self, source: Source, digest: str | None, withheld: str | None) -> None:
        expected = self.rows.get(source)
        found = Withheld.of(digest, withheld)
        if expected and expected.whole_digest not in (None, found.whole_digest):
            raise InputError(f"The documents of {source.key} differ from the snapshot's. {self.advice}")
        if (
            expected
            and self.is_exact
            and len(np.setdiff1d(decode_rows(found.rows), decode_rows(expected.rows)))
        ):
            raise InputError(NEEDS_A_TAKEN_DOWN_PAGE.format("The snapshot"))


@dataclass(kw_only=True, eq=False)
class ExtractionJob(SourcesJob[Extraction]):
    """Extracts one crawl and subset by one recipe."""

    recipe: Recipe
    about: Mapping[str, Any] = field(default_factory=dict)  # overrides the sources' metadata for the snapshot
    expected: ExpectedRows | None = None  # for a rebuild, which never counts as the run that came last
    accepts_earlier_versions: bool = False  # of the extractor, for sources that were discarded

    def __post_init__(self) -> None:
        super().__post_init__()
        self._earlier: dict[str, Recipe] = {}  # by folder: those whose documents do for discarded sources
        self._estimate: float | None = None
        if self.expected:
            self._finished.to_withhold = {
                one: its.rows for one, its in self.expected.rows.items() if its.rows
            }

    def _outputs(self) -> Outputs:
        outputs = RecipeOutputs(self.store, self.crawl_subset, self.recipe)
        self._publishers = outputs.publishers
        return outputs

    def reads(self, plan: Plan) -> Collection[Target]:
        earlier = (Target("extract", *self.crawl_subset, one["hash"]) for one in plan.options["earlier"])
        return [*super().reads(plan), *earlier]

    async def plan(self, run: Run) -> Plan:
        of_sources = await super().plan(run)
        options = {**of_sources.options, "recipe": self.recipe.hash, "extractor": self.recipe.extractor}
        options["earlier"] = [recipe.record() for recipe in await offload(self._find_earlier_recipes)]
        return Plan(options, of_sources.items)

    async def estimate(self, plan: Plan, run: Run) -> None:
        await self._extract(plan, run)
        self._estimate = cpu_seconds(self.recipe, self._bytes_to_read)
        advice = advice_on_speed(self.recipe, self._bytes_to_read)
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
        await offload(self._note_run)
        await self._extract(plan, run)
        self._require_success()
        self._watch.check_whole(self._totals)

    def finish(self, jobs: Sequence[Self]) -> None:
        for job in jobs:
            job._check_all_rows()
        used = [(job.crawl_subset, recipe) for job in jobs for recipe in job._recipes_used()]
        recipes = [(*crawl_subset, recipe.record()) for crawl_subset, recipe in used]
        about = {**self.about, **(recipes_metadata(recipes) if recipes else {})}
        with_lists = {recipe.hash: recipe for _, recipe in used if recipe.has_lists}
        self._write_snapshot(
            jobs, about, partial(with_sites_column, recipes=with_lists) if with_lists else iter
        )
        for job in jobs if not self.expected else ():
            date_as_latest(self.store, job.crawl_subset, job._paths_by_folder())

    def report(self) -> Extraction:
        totals = self._totals
        still_to_write = [self.outputs.folder] * (totals.files < self.sources.selected)
        folder = posixpath.commonpath([*self._collected.files, *still_to_write] or [self.outputs.folder])
        return Extraction(
            **self._shared_report(),
            recipe=self.recipe.hash,
            extractor=self.recipe.extractor,
            filters=self.recipe.describe(),
            location=self.store.location(folder),
            sources_extracted=self._sources_read,
            sources_from_earlier_recipes=sum(self._collected.files[folder] for folder in self._earlier),
            documents_new=self._finished.written.rows,
            **self._publishers.report(),
            documents_kept=totals.rows,
            documents_dropped=totals.dropped.total(),
            languages=dict(totals.languages.most_common()),
            estimated_cpu_seconds=self._estimate,
        )

    async def _extract(self, plan: Plan, run: Run) -> None:
        languages = LanguageFilter(self.recipe.languages, self.recipe.any_language)
        self._watch = LanguageWatch(self.crawl_subset, languages, run.emit)
        recipes = map(Recipe.from_record, plan.options["earlier"])
        earlier = {Outputs(self.store, self.crawl_subset, recipe.hash): recipe for recipe in recipes}
        self._earlier = {outputs.folder: recipe for outputs, recipe in earlier.items()}
        if self.sources.spares_discarded:
            self._finished.earlier = list(map(Finished, earlier))
        await self._read_sources(plan, run, DocumentReader(self.recipe))
        if not (run.shard or self.sources.follows_the_news):  # the days `new` are never downloaded again
            for notice in earlier_recipe_notices(
                self.store, self.recipe, self._earlier, self._collected.files
            ):
                run.emit(notice)

    def _collect(self, loop: Loop) -> None:
        """An earlier recipe's file may hold a page that is excluded now, so a copy takes its place."""
        super()._collect(loop)
        if self.recipe.exclusions and self._earlier.keys() & self._collected.files and not loop.run.is_dry:
            for folder, paths in self._paths_by_folder().items():
                if earlier := self._earlier.get(folder):
                    narrow(Outputs(self.store, self.crawl_subset, earlier.hash), paths, earlier, self.recipe)
            super()._collect(loop)

    def _note_run(self) -> None:
        """Record which exclusions came last or, for single pages, which queries count as one with theirs."""
        if self.recipe.query:
            of_pages = read_last_run(
                self.store, QueryFolder(self.store, self.crawl_subset.crawl, self.recipe.query).path
            )
            if of_pages:
                note_last_run(
                    self.store, self.outputs.folder, *of_pages
                )  # it outlasts a removal of the pages
        elif not self.expected:
            claim_tree(self.store)
            note_last_exclusions(self.store, self.recipe)

    def _paths_by_folder(self) -> dict[str, set[str]]:
        return {
            folder: {path for piece in pieces for path in decompress(piece)["path"].to_pylist()}
            for folder, pieces in self._collected.compressed.items()
        }

    def _find_earlier_recipes(self) -> list[Recipe]:
        if self.expected or self.recipe.query:
            return []
        follower = self.sources.follower if self.sources.follows_the_news else None
        found = earlier_recipes(
            self.store,
            self.crawl_subset,
            self.recipe,
            any_version=self.accepts_earlier_versions or bool(follower),
            also=follower.names() if follower else (),
        )
        return [each for one in found for each in (narrowed(one, self.recipe), one) if each]

    def _recipes_used(self) -> list[Recipe]:
        """The recipes that the snapshot has files of, each with its lists."""
        if self.outputs.folder in self._collected.files:
            store_sites(self.outputs, self.recipe)  # they may have been lost
        recipes = {self.outputs.folder: self.recipe, **self._earlier}
        return [with_stored_sites(self.store, folder, recipes[folder]) for folder in self._collected.files]

    def _check_new(self, output: Output) -> None:
        """Stop a rebuild at the first file that differs, before the rest is downloaded in vain."""
        if self.expected and output.source:
            self.expected.check(output.source, output.row_digest, output.withheld)
        self._watch.check_so_far(self._totals)

    def _check_all_rows(self) -> None:
        if not self.expected:
            return
        for piece in self._collected.compressed.get(self.outputs.folder, ()):
            for file in decompress(piece).select(["sources", "row_digest", "withheld"]).to_pylist():
                (source,) = file["sources"]
                self.expected.check(
                    Source(source["path"], source["sha256"]), file["row_digest"], file["withheld"]
                )


def extraction_job(
    store: Store,
    settings: Settings,
    crawl_subset: CrawlSubset,
    options: ExtractionOptions,
    sources: Sources,
    emit: OnEvent = ignore,
) -> ExtractionJob:
    """The job for these options, whose files it reads. Raises InputError if they cannot work."""
    recipe = make_recipe(crawl_subset, options, emit)
    if series_of(crawl_subset.crawl) is NEWS:
        sources.follower = follower_of_documents(store, recipe, options, sources.flags)
    return ExtractionJob(
        store=store,
        settings=settings,
        crawl_subset=crawl_subset,
        recipe=recipe,
        sources=sources,
        accepts_earlier_versions=options.extractor is None,
    )


def sources_of_crawl(
    selection: Selection | None, *, discard: bool, allow_missing: bool, version: str | None = None
) -> Sources:
    """The sources to download for a selection or for `discard`, and otherwise those of a snapshot."""
    if selection is None and not discard:
        return StoredSources(version=version, allow_missing=allow_missing)
    return DownloadedSources(selection=selection or Selection(), discard=discard, allow_missing=allow_missing)


def recipe_for_pages(
    crawl: str, options: ExtractionOptions, query: str = "", emit: OnEvent = ignore
) -> Recipe:
    """The recipe for a query's pages. Without a query, it only refuses bad options before any request."""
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
