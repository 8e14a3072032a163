"""Who has asked for a request: the library, or a Dagster step. Both carry it out with the same code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cc_dagster.core.events import OnEvent
from cc_dagster.core.settings import Settings
from cc_dagster.jobs.job import Job, ReportType, Shard
from cc_dagster.jobs.runner import run_jobs
from cc_dagster.store.base import Store


@dataclass(frozen=True, kw_only=True)
class Caller:
    """Where a request's jobs write, how they run, and who hears of them."""

    store: Store
    settings: Settings
    emit: OnEvent
    dry_run: bool = False
    run_id: str | None = None
    on_job: Callable[[Job[Any]], None] = lambda job: None

    async def run(self, jobs: Sequence[Job[ReportType]], shard: Shard | None = None) -> ReportType:
        """Run jobs of one kind, with one snapshot and one report for them all."""
        self.on_job(jobs[0])
        return await run_jobs(jobs, self.emit, dry_run=self.dry_run, run_id=self.run_id, shard=shard)
