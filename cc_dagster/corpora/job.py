"""The job that builds a corpus."""

import contextlib
import hashlib
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent, ignore
from cc_dagster.core.given_values import Files, as_texts
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.settings import Settings
from cc_dagster.corpora.build import Build
from cc_dagster.corpora.holdings import FINDERS
from cc_dagster.corpora.inputs import Inputs, held_inputs, inputs_at, snapshot_inputs
from cc_dagster.corpora.lock import Lock
from cc_dagster.corpora.minhash import ALGORITHM
from cc_dagster.corpora.packs import DamagedPack
from cc_dagster.corpora.reading import Input
from cc_dagster.corpora.steps import Steps, check_name
from cc_dagster.corpora.tasks import open_pool
from cc_dagster.corpora.verdicts import check_where
from cc_dagster.corpora.versions import Versions
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.documents.recipe import Recipe
from cc_dagster.inventory.graph import Inventory
from cc_dagster.jobs.job import Job, Plan, Run
from cc_dagster.store.base import Store
from cc_dagster.store.targets import Target


@dataclass(kw_only=True, eq=False)
class CorpusJob(Job[Corpus]):
    """It reads `paths` or the files of `snapshots`, or else what the destination holds of `crawls`.

    Only `plan` chooses the documents and reads the exclusion file. A plan cannot carry a filter, so every
    step of a sharded run needs the same `steps`.
    """

    store: Store
    settings: Settings
    name: str
    steps: Steps = field(default_factory=Steps)
    crawls: str | None = None
    recipes: Sequence[str] = ()
    snapshots: Sequence[str] | None = None
    paths: set[str] | None = None
    exclude: Files | None = None
    lock: Lock | None = None  # supplies the exclusions, and the version that must come out

    def __post_init__(self) -> None:
        check_name(self.name)
        if self.steps.where:
            check_where(self.steps.where)
        self.has_details = False  # known once it has worked
        self._report: Corpus | None = None
        self._exclusions: Exclusions | None = None
        self._started = time.monotonic()

    def writes(self) -> Target:
        return Target("corpus", name=self.name)

    def reads(self, plan: Plan) -> Collection[Target]:
        files = (Input(*item) for item in plan.items)
        return {Target("extract", file.crawl, file.subset, file.recipe) for file in files}

    async def plan(self, run: Run) -> Plan:
        inputs = await offload(self._choose_inputs, run.emit)
        if self.steps.where and not inputs.has_details:
            check_where(self.steps.where, details=False)
        exclusions = (await offload(self._read_exclusions, run.emit)).as_text()
        steps = await offload(replace(self.steps, dedup="none").fingerprint)
        self._report = inputs.report(self.name)
        options = {
            "recipes": [recipe.record() for recipe in inputs.recipes.values()],
            "exclusions": exclusions,
            "verdicts_key": hashlib.sha256((steps + exclusions).encode()).hexdigest()[:32],
            "steps": self._outline(),
        }
        return Plan(options, inputs.files)

    async def estimate(self, plan: Plan, run: Run) -> None:
        """Planning has made the report."""

    async def work(self, plan: Plan, run: Run) -> None:
        if plan.options["steps"] != self._outline():
            raise InputError(
                "This run was planned with other steps or another version of rensa than this machine has. "
                "Give every worker the same code and packages, and re-execute all steps."
            )
        recipes = {record["hash"]: Recipe.from_record(record) for record in plan.options["recipes"]}
        inputs = Inputs([item if isinstance(item, Input) else Input(*item) for item in plan.items], recipes)
        self.has_details = inputs.has_details
        share = inputs.files[run.shard[0] :: run.shard[1]] if run.shard else inputs.files
        report = self._report = replace(inputs, files=share).report(self.name)
        with open_pool(self.store, self.settings, run.meter) as pool:
            build = Build(
                store=self.store,
                inventory=Inventory(self.store, "tree", FINDERS),
                versions=Versions(self.store, self.name),
                inputs=inputs,
                steps=self.steps,
                exclusions=await offload(self._planned_exclusions, plan, run),
                verdicts_key=plan.options["verdicts_key"],
                pool=pool,
                meter=run.meter,
                emit=run.emit,
                expected=self.lock,
            )
            if run.shard:
                with contextlib.suppress(DamagedPack):  # the last step computes whatever is lacking
                    await build.prepare(share)
                report = replace(report, documents_hashed=build.hashed)
            else:
                report = await build.run()
        self._report = replace(report, seconds=round(time.monotonic() - self._started, 3))

    def report(self) -> Corpus | None:
        return self._report

    def _choose_inputs(self, emit: OnEvent) -> Inputs:
        if self.paths is not None:
            return inputs_at(self.store, self.paths)
        if self.snapshots is not None:
            return snapshot_inputs(self.store, self.snapshots)
        return held_inputs(Inventory(self.store, "tree", FINDERS), self.crawls, self.recipes, emit)

    def _read_exclusions(self, emit: OnEvent) -> Exclusions:
        if self.lock:
            return self.lock.exclusions
        self._exclusions = Exclusions.read(() if self.exclude is None else as_texts("exclude", self.exclude))
        for notice in self._exclusions.notices:
            emit(Notice(notice))
        return self._exclusions

    def _planned_exclusions(self, plan: Plan, run: Run) -> Exclusions:
        """The report needs their lines, so the last step of a sharded run reads the files again if it can."""
        if self._exclusions is None and not run.shard:
            with contextlib.suppress(InputError):
                self._read_exclusions(ignore)
        if self._exclusions is not None and self._exclusions.as_text() == plan.options["exclusions"]:
            return self._exclusions
        return Exclusions.from_text(plan.options["exclusions"])

    def _outline(self) -> list[object]:
        return [self.steps.where, [*self.steps.filters], self.steps.dedup, ALGORITHM]
