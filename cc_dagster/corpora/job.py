"""The job that builds a corpus."""

import contextlib
import hashlib
import time
import uuid
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from cc_dagster.core.concurrency import offload
from cc_dagster.core.disk_list import DiskList
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent, ignore
from cc_dagster.core.given_values import Files, as_texts
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.settings import Settings
from cc_dagster.core.workers import default_workers
from cc_dagster.corpora.build import Build
from cc_dagster.corpora.division import Division, divide
from cc_dagster.corpora.holdings import FINDERS
from cc_dagster.corpora.inputs import Inputs, held_inputs, inputs_at, snapshot_inputs
from cc_dagster.corpora.lock import Lock
from cc_dagster.corpora.minhash import ALGORITHM
from cc_dagster.corpora.names import check_name, has_version
from cc_dagster.corpora.options import Steps, require_extra
from cc_dagster.corpora.packs import DamagedPack
from cc_dagster.corpora.reading import Input
from cc_dagster.corpora.robots import RobotsFile, held_files
from cc_dagster.corpora.shard import work_on_round
from cc_dagster.corpora.stages import Stages
from cc_dagster.corpora.tasks import TaskPool, open_pool
from cc_dagster.corpora.verdicts import check_where
from cc_dagster.corpora.versions import Versions
from cc_dagster.corpora.workspace import Workspace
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
    paths: Iterable[str] | None = None
    exclude: Files | None = None
    lock: Lock | None = None  # supplies the exclusions, and the version that must come out
    shards: int = 1

    def __post_init__(self) -> None:
        check_name(self.name)
        if self.steps.where:
            check_where(self.steps.where)
        self.has_details = False  # known once it has worked, as the files are
        self.input_files: Sequence[Input] = ()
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
        report = self._report = await offload(inputs.report, self.name)
        workers = self.settings.workers or default_workers()
        options = {
            "recipes": [recipe.record() for recipe in inputs.recipes.values()],
            "exclusions": exclusions,
            "robots_files": await offload(self._find_robots_files, run),
            "division": divide(report.documents_read, report.bytes_read, self.shards, workers),
            "token": uuid.uuid4().hex,
            "steps": self._outline(),
        }
        return Plan(options, inputs.files)

    async def estimate(self, plan: Plan, run: Run) -> None:
        """Planning has made the report."""

    async def work(self, plan: Plan, run: Run) -> None:
        if plan.options["steps"] != self._outline() or "division" not in plan.options:
            raise InputError(
                "This run was planned with other steps, or another version of cc-dagster or rensa, than "
                "this machine has. Give every worker the same code and packages, and re-execute all steps."
            )
        recipes = {record["hash"]: Recipe.from_record(record) for record in plan.options["recipes"]}
        inputs = Inputs(await offload(_files_of, plan), recipes)
        self.has_details = inputs.has_details
        self.input_files = inputs.files
        await offload(self.store.prepare)
        with open_pool(self.store, self.settings, run.meter) as pool:
            stages = await offload(self._stages, inputs, plan, run, pool)
            share = await offload(DiskList, stages.own_files()) if run.shard else inputs.files
            report = self._report = await offload(replace(inputs, files=share).report, self.name)
            build = Build(stages, Inventory(self.store, "tree", FINDERS), self.lock, run.emit)
            if run.shard:
                try:
                    await work_on_round(stages, run.later_round)
                except DamagedPack as error:
                    run.emit(Notice(f"{error} was damaged or gone. A later step makes up for this shard."))
            elif run.later_round:
                await build.prepare(run.later_round)
            else:
                report = await build.run()
        seconds = round(time.monotonic() - self._started, 3)
        self._report = replace(report, documents_hashed=stages.hashed, seconds=seconds)

    def report(self) -> Corpus | None:
        return self._report

    def _stages(self, inputs: Inputs, plan: Plan, run: Run, pool: TaskPool) -> Stages:
        versions = Versions(self.store, self.name)
        division = Division(*plan.options["division"])
        blocks = division.blocks(inputs.files)
        # A step that is re-executed keeps its plan, but a filter without a version may have changed.
        judged_in = "" if all(map(has_version, self.steps.filters)) else run.id
        judging = hashlib.sha256(judged_in.encode()).hexdigest()[:16]
        prefix = f"{versions.work}/run-{plan.options['token']}"
        return Stages(
            store=self.store,
            versions=versions,
            inputs=inputs,
            steps=self.steps,
            exclusions=self._planned_exclusions(plan, run),
            robots_files=[RobotsFile(*file) for file in plan.options["robots_files"]],
            blocks=blocks,
            work=Workspace(self.store, prefix, judging, len(blocks), division.partitions),
            shard=run.shard or (0, 1),
            pool=pool,
            meter=run.meter,
        )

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
        if self._exclusions is None and not run.shard and not run.later_round:
            with contextlib.suppress(InputError):
                self._read_exclusions(ignore)
        if self._exclusions is not None and self._exclusions.as_text() == plan.options["exclusions"]:
            return self._exclusions
        return Exclusions.from_text(plan.options["exclusions"])

    def _outline(self) -> list[object]:
        return [self.steps.where, [*self.steps.filters], self.steps.dedup, self.steps.optional(), ALGORITHM]


def _files_of(plan: Plan) -> Sequence[Input]:
    """A plan that was stored has lists in their place."""
    return plan.items if isinstance(plan.items[0], Input) else DiskList(Input(*item) for item in plan.items)
