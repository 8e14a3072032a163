"""Running any job as shards. The plan and the shards' reports travel through the destination."""

import gzip
import json
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from cc_dagster.core.concurrency import offload
from cc_dagster.core.disk_list import DiskList
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Event, OnEvent, Progress
from cc_dagster.core.gzips import GZIP_ERRORS, open_gzip
from cc_dagster.jobs.history import History, Point
from cc_dagster.jobs.job import Job, Plan, ReportType, Round, Shard
from cc_dagster.jobs.runner import Runner
from cc_dagster.jobs.totals import add_up_shards
from cc_dagster.store.base import PRIVATE, Store, storage_errors
from cc_dagster.store.formats import Format
from cc_dagster.store.targets import Target

_FORMAT = Format(version=3)
_ITEMS = "items.jsonl.gz"
_FIRST_ROUND = "shards"
_DAMAGE: tuple[type[Exception], ...] = (*GZIP_ERRORS, ValueError, FileNotFoundError)


class ShardedRun:
    """The steps of one run. A step that is repeated under the same `name` finds the others."""

    def __init__(self, store: Store, name: str, run_id: str) -> None:
        self._store = store
        self._folder = f"{PRIVATE}/runs/{name}"
        self._run_id = run_id
        self._started = time.monotonic()
        self.seconds_before = 0.0  # `gather` sets it to the time of the steps before it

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
        await offload(self._write_items, plan.items)
        await offload(self._write, "plan.json", _FORMAT.to_json(decided))

    async def run_shard(
        self, job: Job[Any], shard: Shard, emit: OnEvent, later_round: Round | None = None
    ) -> None:
        history = History()

        def note_and_emit(event: Event) -> None:
            if isinstance(event, Progress) and event.stage == "download":
                history.add(event.report)
            emit(event)

        report = await self._work(job, shard, later_round, note_and_emit)
        result = _FORMAT.to_json({"report": report.as_dict(), "history": history.points})
        group = later_round.name if later_round else _FIRST_ROUND
        await offload(self._write, f"reports/{group}/{shard[0]}.json", result)

    async def prepare(self, job: Job[Any], later_round: Round, emit: OnEvent) -> None:
        report = await self._work(job, None, later_round, emit)
        result = _FORMAT.to_json({"report": report.as_dict()})
        await offload(self._write, f"reports/before-{later_round.name}/0.json", result)

    async def gather(self, job: Job[ReportType], emit: OnEvent) -> tuple[ReportType, list[list[Point]]]:
        """Do whatever is still lacking. Returns the whole run's report, and each shard's history.

        Call `clear` once the result is safe.
        """
        groups = await offload(self._read_reports)
        lists = (await offload(lambda: self._decided)).get("lists", {})
        job.list_counts.retries += lists.get("list_retries", 0)
        job.list_counts.seconds += lists.get("list_seconds", 0)
        report = await self._work(job, None, None, emit)
        self.seconds_before = self._decided.get("seconds", 0)
        for steps in groups.values():
            self.seconds_before += max(step["report"]["seconds"] for step in steps)
        shards = groups.pop(_FIRST_ROUND, [])
        for steps in [[self._decided, *shards], *groups.values()]:
            report = add_up_shards(report, [step["report"] for step in steps if step["report"]])
        return report, [[Point(*point) for point in shard["history"]] for shard in shards]

    def arguments(self) -> Mapping[str, Any]:
        return dict(self._decided["arguments"])

    def keep_warnings(self, step: str, warnings: Sequence[str]) -> None:
        """Hand a step's warnings on to the one that gathers. They replace those of its earlier attempt."""
        self._write(f"warnings/{step}.json", _FORMAT.to_json({"warnings": warnings}))

    def warnings(self) -> list[str]:
        with storage_errors(self._store):
            paths = sorted(self._store.list(f"{self._folder}/warnings"))
        steps = (self._read_json(path.removeprefix(f"{self._folder}/")) for path in paths)
        return [warning for step in steps for warning in step["warnings"]]

    def clear(self) -> None:
        with storage_errors(self._store):
            self._store.delete(self._store.list(self._folder))

    async def _work(
        self, job: Job[ReportType], shard: Shard | None, later_round: Round | None, emit: OnEvent
    ) -> ReportType:
        plan = await offload(self._read_plan)
        target = Target(*self._decided["target"])
        await Runner(job, target, emit, self._run_id, shard, later_round=later_round).work(plan)
        report = job.report()
        assert report
        return report

    @cached_property
    def _decided(self) -> dict[str, Any]:
        return self._read_json("plan.json")

    def _write_items(self, items: Iterable[Any]) -> None:
        """A line for each, as a corpus can have millions."""
        file = self._store.scratch / "tmp" / uuid.uuid4().hex
        with storage_errors(self._store):
            try:
                with gzip.open(file, "wb", 1) as stream:
                    stream.writelines(json.dumps(item).encode() + b"\n" for item in items)
                self._store.publish(file, f"{self._folder}/{_ITEMS}")
            finally:
                file.unlink(missing_ok=True)

    def _read_plan(self) -> Plan:
        options = self._decided["options"]
        with storage_errors(self._store):
            try:
                with self._store.local_copy(f"{self._folder}/{_ITEMS}") as file, file.open("rb") as stream:
                    return Plan(options, DiskList(map(json.loads, open_gzip(stream))))
            except _DAMAGE:
                raise self._damaged(_ITEMS) from None

    def _read_reports(self) -> dict[str, list[dict[str, Any]]]:
        """In groups of steps that ran side by side."""
        groups = defaultdict(list)
        with storage_errors(self._store):
            paths = self._store.list(f"{self._folder}/reports")
        for path in paths:
            groups[path.split("/")[-2]].append(self._read_json(path.removeprefix(f"{self._folder}/")))
        return groups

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
