"""Building a corpus, in one process or as shards."""

import contextlib
import hashlib
import json
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.settings import Settings
from cc_dagster.core.sharding import Counts, Shard, ShardPlan
from cc_dagster.core.user_files import FileLike
from cc_dagster.corpora.build import Build
from cc_dagster.corpora.crew import Crew, with_crew
from cc_dagster.corpora.inputs import Inputs, held_inputs, snapshot_inputs
from cc_dagster.corpora.lock import Lock
from cc_dagster.corpora.minhash import ALGORITHM
from cc_dagster.corpora.packs import DamagedPack
from cc_dagster.corpora.reading import Input
from cc_dagster.corpora.steps import Steps, check_name
from cc_dagster.corpora.verdicts import check_where
from cc_dagster.corpora.versions import Versions
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.documents.recipe import Recipe
from cc_dagster.store.base import Store
from cc_dagster.store.errors import storage_errors
from cc_dagster.store.holdings import Target
from cc_dagster.store.runs import record_run


@dataclass(frozen=True)
class _Plan:
    inputs: Inputs
    exclusions: Exclusions
    verdicts_key: str


@dataclass(frozen=True, kw_only=True)
class CorpusJob:
    """It reads the files of `snapshots`, or without them what the destination holds of `crawls`.

    As a ShardableJob, only `plan` chooses the documents and reads the exclusion file. A plan cannot carry
    a filter, so every step needs the same `steps`.
    """

    store: Store
    settings: Settings
    name: str
    steps: Steps = field(default_factory=Steps)
    crawls: str | None = None
    recipes: Sequence[str] = ()
    snapshots: Sequence[str] | None = None
    exclude: FileLike | None = None
    lock: Lock | None = None  # supplies the exclusions, and the version that must come out
    run_id: str = field(default_factory=lambda: str(uuid.uuid4()))

    def __post_init__(self) -> None:
        check_name(self.name)
        if self.steps.where:
            check_where(self.steps.where)

    async def run(self, emit: OnEvent, *, dry_run: bool = False) -> Corpus:
        started = time.monotonic()
        plan = await offload(self._plan, emit)
        if dry_run:
            return plan.inputs.report(self.name)
        return await self._recorded(plan, Build.run, emit, started)

    async def plan(self, emit: OnEvent) -> ShardPlan:
        plan = await offload(self._plan, emit)
        options = {
            "recipes": [recipe.record() for recipe in plan.inputs.recipes.values()],
            "exclusions": plan.exclusions.as_text(),
            "verdicts_key": plan.verdicts_key,
            "steps": self._outline(),
        }
        return ShardPlan(options, [json.dumps(file) for file in plan.inputs.files])

    async def run_shard(self, plan: ShardPlan, shard: Shard, emit: OnEvent) -> Counts:
        async def prepare(build: Build) -> Corpus:
            files = build.inputs.files[shard[0] :: shard[1]]
            with contextlib.suppress(DamagedPack):  # the last step computes whatever is lacking
                await build.prepare(files)
            return replace(
                replace(build.inputs, files=files).report(self.name), documents_hashed=build.hashed
            )

        return (
            await self._recorded(self._read(plan), prepare, emit, time.monotonic(), shard=shard)
        ).as_dict()

    async def gather(self, plan: ShardPlan, shards: Sequence[Counts], emit: OnEvent) -> Corpus:
        started = time.monotonic() - max((shard["seconds"] for shard in shards), default=0)
        whole = await self._recorded(self._read(plan), Build.run, emit, started)
        return replace(
            whole, documents_hashed=whole.documents_hashed + sum(s["documents_hashed"] for s in shards)
        )

    def _plan(self, emit: OnEvent) -> _Plan:
        with storage_errors(self.store):
            if self.snapshots is None:
                inputs = held_inputs(self.store, self.crawls, self.recipes, emit)
            else:
                inputs = snapshot_inputs(self.store, self.snapshots)
        exclusions = Exclusions() if self.exclude is None else Exclusions.read(self.exclude)
        if self.lock:
            exclusions = self.lock.exclusions
        if self.exclude is not None and not len(exclusions):
            emit(Notice("The exclusion file names no domain and no page, so nothing is excluded."))
        steps = replace(self.steps, dedup="none").fingerprint()
        return _Plan(
            inputs, exclusions, hashlib.sha256((steps + exclusions.as_text()).encode()).hexdigest()[:32]
        )

    def _outline(self) -> list[object]:
        return [self.steps.where, [*self.steps.filters], self.steps.dedup, ALGORITHM]

    def _read(self, plan: ShardPlan) -> _Plan:
        options = plan.options
        if options["steps"] != self._outline():
            raise InputError(
                "This run was planned with other steps or another version of rensa than this machine has. "
                "Give every worker the same code and packages, and re-execute all steps."
            )
        recipes = {record["hash"]: Recipe.from_record(record) for record in options["recipes"]}
        inputs = Inputs([Input(*json.loads(item)) for item in plan.items], recipes)
        return _Plan(inputs, Exclusions.from_text(options["exclusions"]), options["verdicts_key"])

    async def _recorded(
        self,
        plan: _Plan,
        work: Callable[[Build], Awaitable[Corpus]],
        emit: OnEvent,
        started: float,
        shard: Shard | None = None,
    ) -> Corpus:
        store, target = self.store, Target("corpus", name=self.name)
        async with record_run(store, target, emit, run_id=self.run_id, shard=shard) as run:

            def start(crew: Crew) -> Awaitable[Corpus]:
                versions = Versions(store, self.name)
                return work(
                    Build(
                        store=store,
                        versions=versions,
                        steps=self.steps,
                        crew=crew,
                        emit=run.emit,
                        expected=self.lock,
                        **vars(plan),
                    )
                )

            with storage_errors(store):
                report = await with_crew(store, self.settings, plan.inputs.report(self.name), run.emit, start)
            return run.finish(replace(report, seconds=round(time.monotonic() - started, 3)))
