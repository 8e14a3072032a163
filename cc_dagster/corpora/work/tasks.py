"""Running a corpus's tasks on every core."""

import asyncio
import contextlib
import itertools
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from cc_dagster.core.concurrency import offload, run_together
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.progress import Meter
from cc_dagster.core.settings import Settings
from cc_dagster.core.workers import WorkerDied, Workers
from cc_dagster.store import open_store
from cc_dagster.store.base import Store

T = TypeVar("T")

_WORTH_A_PROCESS = 1 << 20  # bytes; less is done before a process has started
_WORTH_A_RESTART = 64 << 20  # after so much, idle workers hold memory that DuckDB needs


class Task(NamedTuple):
    """One call in a worker. `units` and `size` are what it adds to the progress."""

    units: int
    size: int
    arguments: tuple[Any, ...]


class TaskPool:
    def __init__(self, store: Store, settings: Settings, workers: Workers, meter: Meter) -> None:
        self.size = workers.count
        # A task that can take minutes touches this file as it goes, so that the run does not read as stuck.
        self.pulse = store.scratch / "tmp" / uuid.uuid4().hex
        self._store = store
        self._settings = settings
        self._workers = workers
        self._meter = meter

    async def each(
        self, function: Callable[..., T], tasks: Iterable[Task], *, has_user_code: bool = False
    ) -> list[T]:
        """Call `function(store, *arguments)` for each task. Tasks are taken as needed, which may block."""
        tasks = iter(tasks)
        first = await offload(_worth_a_process, tasks)
        in_thread = not has_user_code and sum(task.size for task in first) < _WORTH_A_PROCESS
        remaining = enumerate(itertools.chain(first, tasks))
        taking = asyncio.Lock()
        results: dict[int, T] = {}
        size = 0

        async def take() -> tuple[int, Task] | None:
            async with taking:
                return await offload(lambda: next(remaining, None))

        async def work() -> None:
            nonlocal size
            while taken := await take():
                position, task = taken
                size += task.size
                if in_thread:
                    results[position] = await offload(function, self._store, *task.arguments)
                else:
                    destination = self._store.root, self._settings
                    results[position] = await self._workers.run(
                        _with_store, *destination, function, *task.arguments
                    )
                self._meter.advance(task.units, task.size)

        try:
            await run_together(*(work() for _ in range(self.size)))
        except WorkerDied as error:
            raise IncompleteError(
                f"Stopped while {self._meter.stage}: {error}. Run again with fewer --workers to continue."
            ) from None
        if size > _WORTH_A_RESTART:
            self._workers.end_idle()
        return [results[position] for position in range(len(results))]

    def last_pulse(self) -> float:
        with contextlib.suppress(OSError):
            return self.pulse.stat().st_mtime
        return 0.0


@contextlib.contextmanager
def open_pool(store: Store, settings: Settings, meter: Meter) -> Iterator[TaskPool]:
    with Workers(settings.workers) as workers:
        pool = TaskPool(store, settings, workers, meter)
        meter.last_work_at = pool.last_pulse
        try:
            yield pool
        finally:
            with contextlib.suppress(OSError):
                pool.pulse.unlink()


def _worth_a_process(tasks: Iterator[Task]) -> list[Task]:
    """The first tasks, as many as make it worth starting a process, or else all."""
    first = []
    size = 0
    for task in tasks:
        first.append(task)
        size += task.size
        if size >= _WORTH_A_PROCESS:
            break
    return first


def _with_store(root: str, settings: Settings, function: Callable[..., T], *arguments: Any) -> T:
    return function(open_store(root, settings), *arguments)
