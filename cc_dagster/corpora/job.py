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
from cc_dagster.corpora.holdings import FINDERS
from cc_dagster.corpora.inputs import Inputs, held_inputs, inputs_at, snapshot_inputs
from cc_dagster.corpora.names import check_name, has_version
from cc_dagster.corpora.options import Steps
from cc_dagster.corpora.output.lock import Lock
from cc_dagster.corpora.reading import Input
from cc_dagster.corpora.safeguards import UNNAMED, Safeguards, exclusion_files, refusal
from cc_dagster.corpora.steps.order import steps_of
from cc_dagster.corpora.steps.step import Instructions, Step
from cc_dagster.corpora.steps.where import check_where
from cc_dagster.corpora.texts.copies import RULES
from cc_dagster.corpora.versions import Versions
from cc_dagster.corpora.work.share import Share, block_bytes, blocks_of
from cc_dagster.corpora.work.tasks import TaskPool, open_pool
from cc_dagster.corpora.work.workspace import Workspace
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.schema import SCHEMA
from cc_dagster.inventory.graph import Inventory
from cc_dagster.jobs.job import Job, Plan, Run
from cc_dagster.jobs.takedowns import read_takedowns
from cc_dagster.store.base import Store
from cc_dagster.store.targets import Target


@dataclass(kw_only=True, eq=False)
class CorpusJob(Job[Corpus]):
    """Builds a corpus from `paths`, the files of `snapshots`, or what the destination holds of `crawls`.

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
    reset: bool = True  # whether it may lack what the last build left out. An asset's definition decides.
    shards: int = 1

    def __post_init__(self) -> None:
        check_name(self.name)
        if self.steps.where:
            check_where(self.steps.where)
        self.columns = SCHEMA  # known once it has worked, as the files are
        self.input_files: Sequence[Input] = ()
        self._report: Corpus | None = None
        self._exclusions: Exclusions | None = None
        self._started = time.monotonic()

    def writes(self) -> Target:
        return Target("corpus", name=self.name)

    def reads(self, plan: Plan) -> Collection[Target]:
        files = (Input(*item) for item in plan.items)
        documents = {Target("extract", file.crawl, file.subset, file.recipe) for file in files}
        steps = self._planned_steps(Instructions(self.steps), plan)
        return documents | {target for step in steps for target in step.reads()}

    async def plan(self, run: Run) -> Plan:
        inputs = await offload(self._choose_inputs, run.emit)
        exclusions = await offload(self._read_exclusions, run.emit)
        safeguards = await offload(self.check_safeguards, exclusions, run.emit)
        report = self._report = await offload(inputs.report, self.name)
        steps = steps_of(Instructions(self.steps, exclusions, lock=self.lock))
        workers = self.settings.workers or default_workers()
        options = {
            "recipes": [recipe.record() for recipe in inputs.recipes.values()],
            "exclusions": exclusions.as_text(),
            "safeguards": safeguards,
            "planned": {step.name: await step.plan(self.store, inputs.schema, run) for step in steps},
            "block_bytes": block_bytes(report.bytes_read, self.shards, workers),
            "token": uuid.uuid4().hex,
            "steps": self._outline(),
        }
        return Plan(options, inputs.files)

    async def estimate(self, plan: Plan, run: Run) -> None:
        """Planning has made the report."""

    async def work(self, plan: Plan, run: Run) -> None:
        recipes = {record["hash"]: Recipe.from_record(record) for record in plan.options["recipes"]}
        inputs = Inputs(await offload(_files_of, plan), recipes)
        self.columns = inputs.schema
        self.input_files = inputs.files
        await offload(self.store.prepare)
        takedowns = await offload(read_takedowns, self.store)
        exclusions = await offload(self._planned_exclusions, plan, run)
        instructions = Instructions(
            self.steps,
            exclusions,
            takedowns.prints,
            self.lock,
            reads_every_crawl=self.crawls is None and self.snapshots is None,
            safeguards=Safeguards(*plan.options["safeguards"]),
        )
        with open_pool(self.store, self.settings, run.meter) as pool:
            share = await offload(self._share, inputs, plan, run, pool, takedowns.version)
            files = await offload(DiskList, share.own_files()) if run.shard else inputs.files
            report = self._report = await offload(replace(inputs, files=files).report, self.name)
            build = Build(share, instructions, self._planned_steps(instructions, plan), run)
            if run.shard:
                await build.work_on(run.later_round)
            elif run.later_round:
                await build.prepare(run.later_round)
            else:
                report = await build.run()
        seconds = round(time.monotonic() - self._started, 3)
        self._report = replace(report, documents_hashed=build.hashed, seconds=seconds)

    def report(self) -> Corpus | None:
        return self._report

    def check_safeguards(self, exclusions: Exclusions, emit: OnEvent) -> Safeguards:
        """This build's own. Raises InputError if it lacks one that the last build had, unless it may."""
        latest = Versions(self.store, self.name).latest()
        if self.lock and latest and latest.version == self.lock.version:
            return latest.safeguards
        if self.lock:
            files = [(UNNAMED, "")] if len(exclusions) else []
        else:
            files = exclusion_files(
                () if self.exclude is None else as_texts("exclude", self.exclude), exclusions
            )
        steps = self.steps
        own = Safeguards(files, steps.opt_outs, steps.opt_out_agents if steps.opt_outs else ())
        lacking = list(latest.safeguards.lacking_in(own, exclusions)) if latest else []
        if lacking and not self.reset:
            raise refusal(self.name, lacking)
        if lacking:
            emit(Notice(f"The last build of {self.name} had {' and '.join(lacking)}, and this one does not."))
        return own

    def _planned_steps(self, instructions: Instructions, plan: Plan) -> list[Step]:
        if plan.options["steps"] != self._outline():
            raise InputError(
                "This run was planned with other steps, or another version of cc-dagster or rensa, than "
                "this machine has. Give every worker the same code and packages, and re-execute all steps."
            )
        steps = steps_of(instructions)
        for step in steps:
            step.planned = plan.options["planned"].get(step.name)
        return steps

    def _share(self, inputs: Inputs, plan: Plan, run: Run, pool: TaskPool, takedowns: str) -> Share:
        versions = Versions(self.store, self.name)
        # A step that is re-executed keeps its plan, but the takedowns or a filter may have changed.
        judged_in = "" if all(map(has_version, self.steps.filters)) else run.id
        token = hashlib.sha256(f"{plan.options['token']} {takedowns} {judged_in}".encode()).hexdigest()[:32]
        return Share(
            store=self.store,
            versions=versions,
            inputs=inputs,
            blocks=blocks_of(inputs.files, plan.options["block_bytes"]),
            work=Workspace(self.store, f"{versions.work}/run-{token}"),
            shard=run.shard or (0, 1),
            pool=pool,
            meter=run.meter,
        )

    def _choose_inputs(self, emit: OnEvent) -> Inputs:
        if self.paths is not None and self.lock:
            # A build with exclusions may have left out the very pages that are taken down now.
            needs_every_row = not self.lock.exclusions
            return inputs_at(self.store, self.paths, self.lock.inputs, needs_every_row=needs_every_row)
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
        if self._exclusions is None and not run.shard and not run.later_round:
            with contextlib.suppress(InputError):
                self._read_exclusions(ignore)
        if self._exclusions is not None and self._exclusions.as_text() == plan.options["exclusions"]:
            return self._exclusions
        return Exclusions.from_text(plan.options["exclusions"])

    def _outline(self) -> list[object]:
        return [self.steps.where, [*self.steps.filters], self.steps.dedup, self.steps.optional(), RULES]


def _files_of(plan: Plan) -> Sequence[Input]:
    """The plan's input files, which are plain lists if it was stored."""
    return plan.items if isinstance(plan.items[0], Input) else DiskList(Input(*item) for item in plan.items)
