"""Running any job as shards. The plan and the shards' reports travel through the destination."""

import gzip
import io
import json
import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Event, OnEvent, Progress
from cc_dagster.core.gzips import GZIP_ERRORS, open_gzip
from cc_dagster.jobs.history import History, Point
from cc_dagster.jobs.job import Job, Plan, ReportType, Shard
from cc_dagster.jobs.runner import Runner
from cc_dagster.jobs.totals import add_up_shards
from cc_dagster.store.base import PRIVATE, Store, storage_errors
from cc_dagster.store.formats import Format
from cc_dagster.store.targets import Target

_FORMAT = Format(version=2)
_DAMAGE: tuple[type[Exception], ...] = (*GZIP_ERRORS, ValueError)


class ShardedRun:
    """The three kinds of step of one run. A step that is repeated under the same `name` finds the others."""

    def __init__(self, store: Store, name: str, run_id: str) -> None:
        self._store = store
        self._folder = f"{PRIVATE}/runs/{name}"
        self._run_id = run_id
        self._started = time.monotonic()
        self.seconds_before = 0.0  # `gather` sets it to the time of the plan and of the slowest shard

    async def plan(self, job: Job[Any], emit: OnEvent, arguments: Mapping[str, Any] | None = None) -> None:
        """`arguments` are JSON values from which the later steps make the same job."""
        target = await offload(job.writes)
        plan = await Runner(job, target, emit, self._run_id).plan()
        report = job.report()
        decided = {
            "target": target,
            "arguments": arguments,
            "options": plan.options,
            "report": report and report.as_dict(),
            "lists": job.list_counts.as_dict(),
            "seconds": time.monotonic() - self._started,
        }
        with storage_errors(self._store):
            await offload(self._store.prepare)
        await offload(self._write, "paths.gz", gzip.compress(json.dumps(list(plan.items)).encode(), 1))
        await offload(self._write, "plan.json", _FORMAT.to_json(decided))

    async def run_shard(self, job: Job[Any], shard: Shard, emit: OnEvent) -> None:
        history = History()

        def note_and_emit(event: Event) -> None:
            if isinstance(event, Progress) and event.stage == "download":
                history.add(event.report)
            emit(event)

        report = await self._work(job, shard, note_and_emit)
        result = _FORMAT.to_json({"report": report.as_dict(), "history": history.points})
        await offload(self._write, f"shard-{shard[0]}.json", result)

    async def gather(self, job: Job[ReportType], emit: OnEvent) -> tuple[ReportType, list[list[Point]]]:
        """Do whatever is still lacking. Returns the whole run's report, and each shard's history.

        Call `clear` once the result is safe.
        """
        shards = await offload(self._read_shards)
        lists = (await offload(lambda: self._decided)).get("lists", {})
        job.list_counts.retries += lists.get("list_retries", 0)
        job.list_counts.seconds += lists.get("list_seconds", 0)
        report = await self._work(job, None, emit)
        earlier = [step["report"] for step in (self._decided, *shards) if step["report"]]
        histories = [[Point(*point) for point in shard["history"]] for shard in shards]
        slowest = max((shard["report"]["seconds"] for shard in shards), default=0)
        self.seconds_before = self._decided.get("seconds", 0) + slowest
        return add_up_shards(report, earlier), histories

    def arguments(self) -> Mapping[str, Any]:
        return dict(self._decided["arguments"])

    def clear(self) -> None:
        with storage_errors(self._store):
            self._store.delete(self._store.list(self._folder))

    async def _work(self, job: Job[ReportType], shard: Shard | None, emit: OnEvent) -> ReportType:
        plan = await offload(self._read_plan)
        await Runner(job, Target(*self._decided["target"]), emit, self._run_id, shard).work(plan)
        report = job.report()
        assert report
        return report

    @cached_property
    def _decided(self) -> dict[str, Any]:
        decided = self._read_json("plan.json")
        if "target" not in decided:
            raise InputError(
                "An earlier release planned this run. Re-execute all steps; finished files are kept."
            )
        return decided

    def _read_plan(self) -> Plan:
        options = self._decided["options"]
        try:
            return Plan(options, json.load(open_gzip(io.BytesIO(self._read("paths.gz")))))
        except _DAMAGE:
            raise self._damaged("paths.gz") from None

    def _read_shards(self) -> list[dict[str, Any]]:
        with storage_errors(self._store):
            names = [path.rpartition("/")[2] for path in self._store.list(self._folder)]
        return [self._read_json(name) for name in names if name.startswith("shard-")]

    def _read_json(self, name: str) -> dict[str, Any]:
        values = _FORMAT.from_json(self._read(name), self._store.location(f"{self._folder}/{name}"))
        if values is None:
            raise self._damaged(name)
        return values

    def _damaged(self, name: str) -> InputError:
        where = self._store.location(f"{self._folder}/{name}")
        return InputError(f"{where} is damaged. Re-execute all steps; finished files are kept.")

    def _read(self, name: str) -> bytes:
        with storage_errors(self._store):
            data = self._store.read(f"{self._folder}/{name}")
        if data is None:
            raise InputError(
                f"This run's plan is not in {self._store.root}. Every worker must see the same destination: "
                "use a bucket or a shared folder. If they do, re-execute all steps."
            )
        return data

    def _write(self, name: str, data: bytes) -> None:
        with storage_errors(self._store):
            self._store.write(f"{self._folder}/{name}", data)
