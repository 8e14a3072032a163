"""Running a corpus's tasks on every core, and telling the caller how far they are."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from cc_dagster.core.concurrency import offload, run_together, stop_check
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.events import PROGRESS_EVERY, OnEvent, Progress
from cc_dagster.core.reports.download import Report
from cc_dagster.core.settings import Settings
from cc_dagster.core.workers import WorkerDied, Workers
from cc_dagster.store import open_store
from cc_dagster.store.base import Store

T = TypeVar("T")

_WORTH_A_PROCESS = 1 << 20  # bytes; less is done before a process has started


class Crew:
    def __init__(self, store: Store, settings: Settings, workers: Workers) -> None:
        self._store, self._settings, self._workers = store, settings, workers
        self.size = workers.count
        self.begin("preparing", 1, "steps")

    def begin(self, stage: str, total: int, unit: str, waiting: str | None = None) -> None:
        self._stage, self._total, self._unit, self._waiting = stage, total, unit, waiting
        self._done = self._bytes = 0
        self._started = time.monotonic()

    def advance(self, done: int = 1, size: int = 0) -> None:
        """In a thread whose caller has been cancelled, this also ends the work."""
        stop_check()()
        self._done, self._bytes = self._done + done, self._bytes + size

    async def each(
        self,
        function: Callable[..., T],
        tasks: Sequence[tuple[int, int, tuple[Any, ...]]],
        *,
        has_user_code: bool = False,
    ) -> list[T]:
        """Call `function(store, *arguments)` for each task: its units, its bytes and its arguments."""
        in_thread = not has_user_code and sum(size for _, size, _ in tasks) < _WORTH_A_PROCESS
        remaining, results = enumerate(tasks), dict[int, T]()

        async def work() -> None:
            for index, (units, size, arguments) in remaining:
                if in_thread:
                    results[index] = await offload(function, self._store, *arguments)
                else:
                    place = self._store.root, self._settings
                    results[index] = await self._workers.run(_with_store, *place, function, *arguments)
                self.advance(units, size)

        try:
            await run_together(*(work() for _ in range(self.size)))
        except WorkerDied as error:
            raise IncompleteError(
                f"Stopped while {self._stage}: {error}. Run again with fewer --workers to continue."
            ) from None
        return [results[index] for index in range(len(tasks))]

    def progress(self) -> Progress:
        seconds = max(time.monotonic() - self._started, 1e-3)
        return Progress(
            stage=self._stage,
            unit=self._unit,
            report=Report(files_selected=self._total),
            files_done=self._done,
            bytes_per_second=self._bytes / seconds,
            seconds_left=seconds * (self._total - self._done) / self._done if self._done else None,
            waiting=self._waiting,
            transfers={},
        )


async def with_crew(
    store: Store, settings: Settings, emit: OnEvent, work: Callable[[Crew], Awaitable[T]]
) -> T:
    """Run `work(crew)`, and send its progress meanwhile."""
    results: list[T] = []
    with Workers(settings.workers) as workers:
        crew = Crew(store, settings, workers)

        async def run() -> None:
            results.append(await work(crew))

        async def tick() -> None:
            while True:
                await asyncio.sleep(PROGRESS_EVERY)
                emit(crew.progress())

        await run_together(run(), chores=[tick()])
    emit(crew.progress())
    return results[0]


def _with_store(root: str, settings: Settings, function: Callable[..., T], *arguments: Any) -> T:
    return function(open_store(root, settings), *arguments)
