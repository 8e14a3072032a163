"""Sending progress while work is under way, and measuring work that comes in stages."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from cc_dagster.core.concurrency import run_together, stop_check
from cc_dagster.core.events import Progress
from cc_dagster.core.reports.download import Report

T = TypeVar("T")

PROGRESS_EVERY = 0.5


async def with_progress(work: Callable[[], Awaitable[T]], send_progress: Callable[[], None]) -> T:
    """Await `work()`, and call `send_progress` twice a second meanwhile. An error in either ends both."""
    results: list[T] = []

    async def finish() -> None:
        results.append(await work())

    async def tick() -> None:
        while True:
            await asyncio.sleep(PROGRESS_EVERY)
            send_progress()

    await run_together(finish(), chores=[tick()])
    return results[0]


@dataclass
class ListCounts:
    """What getting lists of keys has cost, which no report counts. `seconds` includes all waiting."""

    retries: int = 0
    seconds: float = 0.0

    def as_dict(self) -> dict[str, float]:
        return {"list_retries": self.retries, "list_seconds": round(self.seconds, 3)}


class Meter:
    """How far the current stage has come. `last_work_at` can tell of work that finishes nothing yet."""

    def __init__(self, on_change_of_stage: Callable[[], None]) -> None:
        self.stage: str | None = None
        self.last_work_at: Callable[[], float] = lambda: 0.0
        self._on_change_of_stage = on_change_of_stage

    def begin(
        self, stage: str, total: int, unit: str = "files", *, done: int = 0, waiting: str | None = None
    ) -> None:
        """`done` are the units that earlier runs finished."""
        self.stage = stage
        self._total = total
        self._unit = unit
        self._waiting = waiting
        self._done = self._done_before = done
        self._bytes = 0
        self._started = time.monotonic()
        self._advanced_at = time.time()
        self._on_change_of_stage()

    def advance(self, units: int = 1, size: int = 0) -> None:
        """In a thread whose caller has been cancelled, this also ends the work."""
        stop_check()()
        self._done += units
        self._bytes += size
        self._advanced_at = time.time()

    def end(self) -> None:
        self._on_change_of_stage()
        self.stage = None

    def progress(self) -> Progress | None:
        if self.stage is None:
            return None
        seconds = max(time.monotonic() - self._started, 1e-3)
        done_now = self._done - self._done_before
        return Progress(
            stage=self.stage,
            unit=self._unit,
            report=Report(files_selected=self._total),
            files_done=self._done,
            bytes_per_second=self._bytes / seconds,
            seconds_left=seconds * (self._total - self._done) / done_now if done_now else None,
            waiting=self._waiting,
            transfers={},
            last_progress_at=max(self._advanced_at, self.last_work_at()),
        )
