"""The one way in which jobs are run, for the command line, the library and Dagster alike."""

import contextlib
import copy
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.events import Event, OnEvent, Progress
from cc_dagster.core.progress import with_progress
from cc_dagster.jobs.job import Job, Plan, ReportType, Round, Run, Shard
from cc_dagster.jobs.record import KINDS_THAT_REQUEST, RunRecord
from cc_dagster.jobs.totals import add_up_crawls
from cc_dagster.store.base import storage_errors
from cc_dagster.store.targets import Target


async def run_job(
    job: Job[ReportType],
    emit: OnEvent,
    *,
    dry_run: bool = False,
    run_id: str | None = None,
    shard: Shard | None = None,
) -> ReportType:
    """Plan, work and finish. Raises IncompleteError, with the report, if the work stops short."""
    return await run_jobs([job], emit, dry_run=dry_run, run_id=run_id, shard=shard)


async def run_jobs(
    jobs: Sequence[Job[ReportType]],
    emit: OnEvent,
    *,
    dry_run: bool = False,
    run_id: str | None = None,
    shard: Shard | None = None,
) -> ReportType:
    """Run jobs of one kind one after another, with one snapshot and one report for them all."""
    run_id = run_id or str(uuid.uuid4())
    errors: list[IncompleteError] = []
    reports: list[ReportType | None] = []
    for job in jobs:
        to_finish = jobs if job is jobs[-1] and not errors else ()
        runner = Runner(job, await offload(job.writes), emit, run_id, shard, dry_run=dry_run)
        try:
            await runner.plan_and_work(to_finish)
        except IncompleteError as error:
            errors.append(error)
            if not job.has_tried_everything:
                break
        finally:
            reports.append(job.report())
    known = [report for report in reports if report]
    if errors:
        raise _with_report(errors[-1], add_up_crawls(known) if known else None) from errors[-1].__cause__
    return add_up_crawls(known)


class Runner:
    """Runs one step of one job, with its heartbeat, its progress and its row in the table of runs."""

    def __init__(
        self,
        job: Job[Any],
        target: Target,
        emit: OnEvent,
        run_id: str,
        shard: Shard | None = None,
        *,
        later_round: Round | None = None,
        dry_run: bool = False,
    ) -> None:
        self._job = job
        self._target = target
        self._forward = emit
        self._run_id = run_id
        self._shard = shard
        self._later_round = later_round
        self._dry_run = dry_run
        self._record = RunRecord(job, target, emit, run_id, shard or job.selected_shard)

    async def plan_and_work(self, to_finish: Sequence[Job[Any]]) -> None:
        async def step(run: Run) -> None:
            await self._work(await self._job.plan(run), to_finish, run)

        await self._supervise(step)

    async def plan(self) -> Plan:
        """The first step of a sharded run."""
        plans = []

        async def step(run: Run) -> None:
            plans.append(await self._job.plan(run))

        self._record.shard = "plan"
        await self._supervise(step)
        return plans[0]

    async def work(self, plan: Plan) -> None:
        """A later step of a sharded run. The last one, which has no shard and no round, finishes the job."""
        if self._later_round and not self._shard:
            self._record.shard = "plan"
        await self._supervise(partial(self._work, plan, [] if self._later_round else [self._job]))

    async def _work(self, plan: Plan, to_finish: Sequence[Job[Any]], run: Run) -> None:
        if run.is_dry:
            await self._job.estimate(plan, run)
            return
        await self._record.declare_reads(self._job.reads(plan))
        await self._job.work(plan, run)
        if to_finish and not run.shard:
            await offload(self._job.finish, to_finish)

    async def _supervise(self, step: Callable[[Run], Awaitable[None]]) -> None:
        job = self._job
        shard = self._shard or job.selected_shard
        job.store.report_outages_to(self._forward)
        async with contextlib.AsyncExitStack() as cleanup:
            if not self._dry_run:
                await cleanup.enter_async_context(self._record.recording())
            self._run = self._record.run = Run(
                run_id=self._run_id,
                shard=self._shard,
                later_round=self._later_round,
                is_dry=self._dry_run,
                emit=self._emit,
                send_progress=self._send_progress,
                settings=job.settings,
                share_of_rate=shard[1] if shard else 1,
                list_counts=job.list_counts,
                cleanup=cleanup,
            )
            try:
                with storage_errors(job.store):
                    await with_progress(partial(step, self._run), self._send_progress)
            except IncompleteError as error:
                raise _with_report(error, job.report()) from error.__cause__
            finally:
                self._send_progress()

    def _send_progress(self) -> None:
        progress = self._job.progress(self._run)
        if progress:
            self._emit(progress)

    def _emit(self, event: Event) -> None:
        if isinstance(event, Progress) and self._target.kind not in KINDS_THAT_REQUEST:
            event = replace(event, job_report=self._job.report())
        self._record.note(event)
        self._forward(event)


def _with_report(error: IncompleteError, report: object) -> IncompleteError:
    """A copy, since the error of a job within a job keeps that job's report."""
    own = copy.copy(error)
    own.report = report
    return own
