"""The job that builds a corpus."""

import contextlib
import hashlib
import time
import uuid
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
from cc_dagster.corpora.robots import RobotsFile, held_files
from cc_dagster.corpora.stages import Stages
from cc_dagster.corpora.steps import Steps, check_name, require_extra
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
        self.has_details = False  # known once it has worked, as the paths are
        self.input_paths: Sequence[str] = ()
        self._report: Corpus | None = None
        self._exclusions: Exclusions | None = None
        self._started = time.monotonic()

    def writes(self) -> Target:
        return Target("corpus", name=self.name)

    def reads(self, plan: Plan) -> Collection[Target]:
        files = (Input(*item) for item in plan.items)
        documents = {Target("extract", file.crawl, file.subset, file.recipe) for file in files}
        return documents | {RobotsFile(*file).target for file in plan.options.get("robots_files", ())}

    async def plan(self, run: Run) -> Plan:
        inputs = await offload(self._choose_inputs, run.emit)
        if self.steps.where and not inputs.has_details:
            check_where(self.steps.where, details=False)
        exclusions = (await offload(self._read_exclusions, run.emit)).as_text()
        self._report = inputs.report(self.name)
        options = {
            "recipes": [recipe.record() for recipe in inputs.recipes.values()],
            "exclusions": exclusions,
            "robots_files": await offload(self._find_robots_files, run),
            "token": uuid.uuid4().hex,
            "steps": self._outline(),
        }
        return Plan(options, inputs.files)

    async def estimate(self, plan: Plan, run: Run) -> None:
        """Planning has made the report."""

    async def work(self, plan: Plan, run: Run) -> None:
        if plan.options["steps"] != self._outline():
            raise InputError(
                "This run was planned with other steps, or another version of cc-dagster or rensa, than "
                " this machine has. "
                "Give every worker the same code and packages, and re-execute all steps."
            )
        recipes = {record["hash"]: Recipe.from_record(record) for record in plan.options["recipes"]}
        inputs = Inputs([item if isinstance(item, Input) else Input(*item) for item in plan.items], recipes)
        self.has_details = inputs.has_details
        self.input_paths = [file.path for file in inputs.files]
        share = inputs.files[run.shard[0] :: run.shard[1]] if run.shard else inputs.files
        report = self._report = replace(inputs, files=share).report(self.name)
        versions = Versions(self.store, self.name)
        # A step that is re-executed keeps its plan, but may have other filters under the same names.
        token = hashlib.sha256(f"{plan.options['token']} {run.id}".encode()).hexdigest()[:32]
        await offload(self.store.prepare)
        with open_pool(self.store, self.settings, run.meter) as pool:
            stages = Stages(
                store=self.store,
                inputs=inputs,
                steps=self.steps,
                exclusions=await offload(self._planned_exclusions, plan, run),
                robots_files=[RobotsFile(*file) for file in plan.options["robots_files"]],
                work=f"{versions.work}/run-{token}",
                pool=pool,
                meter=run.meter,
            )
            if run.shard:
                with contextlib.suppress(DamagedPack):  # the last step computes whatever is lacking
                    await stages.run_shard(*run.shard)
                report = replace(report, documents_hashed=stages.hashed)
            else:
                inventory = Inventory(self.store, "tree", FINDERS)
                report = await Build(stages, inventory, versions, self.lock, run.emit).run()
        self._report = replace(report, seconds=round(time.monotonic() - self._started, 3))

    def report(self) -> Corpus | None:
        return self._report

    def _choose_inputs(self, emit: OnEvent) -> Inputs:
        if self.paths is not None:
            return inputs_at(self.store, self.paths)
        if self.snapshots is not None:
            return snapshot_inputs(self.store, self.snapshots)
        return held_inputs(Inventory(self.store, "tree", FINDERS), self.crawls, self.recipes, emit)

    def _find_robots_files(self, run: Run) -> list[RobotsFile]:
        crawl = self.steps.opt_outs
        if not crawl or self.lock:
            return []
        require_extra(["protego", "brotli", "w3lib"])
        files = held_files(Inventory(self.store, "tree", FINDERS), crawl, run.emit)
        if run.is_dry and not files:
            run.emit(Notice(f"The destination holds no robots.txt of {crawl}. A build says how to get them."))
        return files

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
        return [self.steps.where, [*self.steps.filters], self.steps.dedup, self.steps.optional(), ALGORITHM]
