"""Running any job as shards. The plan and the shards' counts travel through the destination."""

import gzip
import io
from typing import Any, TypeVar

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Event, OnEvent, Progress
from cc_dagster.core.gzips import GZIP_ERRORS, open_gzip
from cc_dagster.core.history import History, Point
from cc_dagster.core.sharding import Shard, ShardableJob, ShardPlan
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.errors import storage_errors
from cc_dagster.store.formats import Format

Result = TypeVar("Result")

_FORMAT = Format(version=1)


class ShardedRun:
    """The three kinds of step of one run. A step that is repeated under the same `name` finds the others."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._folder = store, f"{PRIVATE}/runs/{name}"

    async def plan(self, job: ShardableJob[Any], emit: OnEvent) -> None:
        plan = await job.plan(emit)
        with storage_errors(self._store):
            await offload(self._store.prepare)
        await offload(self._write, "paths.gz", gzip.compress("\n".join(plan.items).encode(), 1))
        await offload(self._write, "plan.json", _FORMAT.to_json(plan.options))

    async def run_shard(self, job: ShardableJob[Any], shard: Shard, emit: OnEvent) -> None:
        history = History()

        def note_and_emit(event: Event) -> None:
            if isinstance(event, Progress) and event.stage == "download":
                history.add(event.report)
            emit(event)

        counts = await job.run_shard(await offload(self.read_plan), shard, note_and_emit)
        result = _FORMAT.to_json({"report": counts, "history": history.points})
        await offload(self._write, f"shard-{shard[0]}.json", result)

    async def gather(self, job: ShardableJob[Result], emit: OnEvent) -> tuple[Result, list[list[Point]]]:
        """The job's result, and each shard's history. Call `clear` once the result is safe."""
        plan, shards = await offload(self.read_plan), await offload(self._read_shards)
        result = await job.gather(plan, [shard["report"] for shard in shards], emit)
        return result, [[Point(*point) for point in shard["history"]] for shard in shards]

    def clear(self) -> None:
        with storage_errors(self._store):
            self._store.delete(self._store.list(self._folder))

    def read_plan(self) -> ShardPlan:
        options = self._read_json("plan.json")  # an empty record is sound: it may select a whole crawl
        try:
            items = open_gzip(io.BytesIO(self._read("paths.gz") or b"empty")).read().decode()
        except GZIP_ERRORS:
            raise self._damaged("paths.gz") from None
        return ShardPlan(options, items.split("\n") if items else [])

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
