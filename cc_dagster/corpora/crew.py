"""Running a corpus's tasks on every core, and telling the caller how far they are."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from cc_dagster.core.concurrency import offload, run_together, stop_check
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.events import PROGRESS_EVERY, OnEvent, Progress
from cc_dagster.core.reports.corpus import Corpus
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
        # A task that can take minutes touches this file as it goes, so that the run does not read as stuck.
        self.pulse = store.scratch / "tmp" / uuid.uuid4().hex
        self.begin("preparing", 1, "steps")

    def begin(self, stage: str, total: int, unit: str, waiting: str | None = None) -> None:
        self._stage, self._total, self._unit, self._waiting = stage, total, unit, waiting
        self._done = self._bytes = 0
        self._started, self._advanced_at = time.monotonic(), time.time()

    def advance(self, done: int = 1, size: int = 0) -> None:
        """In a thread whose caller has been cancelled, this also ends the work."""
        stop_check()()
        self._done, self._bytes = self._done + done, self._bytes + size
        self._advanced_at = time.time()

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

    def progress(self, so_far: Corpus) -> Progress:
        with contextlib.suppress(OSError):
            self._advanced_at = max(self._advanced_at, self.pulse.stat().st_mtime)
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
            last_progress_at=self._advanced_at,
            job_report=so_far,
        )


async def with_crew(
    store: Store, settings: Settings, so_far: Corpus, emit: OnEvent, work: Callable[[Crew], Awaitable[T]]
) -> T:
    """Run `work(crew)`, and send its progress meanwhile. `so_far` is the report if it is interrupted."""
    results: list[T] = []
    with Workers(settings.workers) as workers:
        crew = Crew(store, settings, workers)

        async def run() -> None:
            results.append(await work(crew))

        async def tick() -> None:
            while True:
                await asyncio.sleep(PROGRESS_EVERY)
                emit(crew.progress(so_far))

        try:
            await run_together(run(), chores=[tick()])
        finally:
            with contextlib.suppress(OSError):
                crew.pulse.unlink()
    emit(crew.progress(so_far))
    return results[0]


def _with_store(root: str, settings: Settings, function: Callable[..., T], *arguments: Any) -> T:
    return function(open_store(root, settings), *arguments)
