"""Running a download: working through the keys that its plan lacks."""

import asyncio
import contextlib
from collections import deque

import filelock

from cc_dagster.core.concurrency import offload, run_together
from cc_dagster.core.errors import IncompleteError, StorageError
from cc_dagster.core.events import PROGRESS_EVERY, FileDone, OnEvent
from cc_dagster.core.reports.download import Report
from cc_dagster.core.wording import describe_failures, plural
from cc_dagster.mirror.conclusion import confirm_files, write_download_snapshot
from cc_dagster.mirror.job import Job
from cc_dagster.mirror.obtain import FileTask
from cc_dagster.mirror.partials import clear_partials
from cc_dagster.mirror.plan import Plan, make_plan
from cc_dagster.mirror.recorder import COMPACT_PATIENCE, Recorder
from cc_dagster.mirror.shard_gaps import note_share, warn_of_gaps
from cc_dagster.mirror.space import SpaceWarning
from cc_dagster.mirror.tally import Tally
from cc_dagster.store.errors import storage_errors
from cc_dagster.store.holdings import Target
from cc_dagster.store.layout import claim_layout
from cc_dagster.store.runs import RunRecord, record_run
from cc_dagster.transfer.failures import Unavailable
from cc_dagster.transfer.origin import Origin
from cc_dagster.transfer.partial import partial_name

_REFUSALS_BEFORE_STOPPING = 50


async def run_job(job: Job, origin: Origin, emit: OnEvent, *, dry_run: bool = False) -> Report:
    """Raises IncompleteError, with the report, unless every selected file ends up in place."""
    target, shard = Target("download", *job.crawl_subset or (None, None)), job.selection.shard
    async with record_run(job.store, target, emit, run_id=job.run_id, shard=shard, dry_run=dry_run) as record:
        return await run_recorded_job(job, origin, record, dry_run=dry_run)


async def run_recorded_job(job: Job, origin: Origin, record: RunRecord, *, dry_run: bool) -> Report:
    """Like `run_job`, for a caller that began the record earlier."""
    with storage_errors(job.store):
        plan = await offload(make_plan, job)
    if dry_run:
        return Report(
            files_listed=len(job.listed),
            files_selected=len(plan.selected),
            files_skipped=len(plan.selected) - len(plan.lacking),
            files_adopted=plan.files_to_check,
            would_fetch=tuple(plan.lacking),
            estimated_bytes=plan.estimated_bytes,
        )
    tally = Tally(origin.budget, job, plan)
    record.report_with(tally.reports_by_crawl)
    try:
        with storage_errors(job.store):
            tally.data_version = await _Run(job, plan, origin, tally, record.emit).complete()
        return tally.report()
    except IncompleteError as error:
        error.report = tally.report()
        raise
    finally:
        record.emit(tally.progress())


class _Run:
    def __init__(self, job: Job, plan: Plan, origin: Origin, tally: Tally, emit: OnEvent) -> None:
        self._job, self._plan, self._origin, self._tally, self._emit = job, plan, origin, tally, emit
        self._queue = deque(plan.lacking)
        self._recorder = Recorder(job, plan)
        self._space = SpaceWarning(job, emit)
        self._refusals = 0
        self._failures_of_origin = 0  # keys that it lacks or serves damaged
        self._failures_can_pass = False

    async def complete(self) -> str:
        """Returns the data version."""
        job, plan, tally = self._job, self._plan, self._tally
        await offload(self._begin)
        try:
            await self._fetch_all()
            await offload(self._recorder.finish, COMPACT_PATIENCE)
            lost = await offload(confirm_files, job, plan)
        except BaseException:
            with contextlib.suppress(OSError):  # the journals hold the rows even if this fails
                await offload(self._recorder.finish, 0)
            raise
        for key, problem in lost.items():
            tally.count_lost(key, problem)
        for notice in await offload(warn_of_gaps, job):
            self._emit(notice)
        if tally.failures:
            raise self._explain_failures(lost=bool(lost))
        return await offload(write_download_snapshot, job, plan, self._origin.name, tally.missing)

    def _begin(self) -> None:
        job, plan = self._job, self._plan
        job.store.prepare()
        claim_layout(job.store, job.layout)
        self._recorder.begin()
        note_share(job, plan.selected)
        lacking = set(plan.lacking)  # a kill just after a key was recorded leaves its partial file
        clear_partials(job.store, (key for key in plan.selected if key not in lacking))

    async def _fetch_all(self) -> None:
        consumer, threads = self._job.consumer, self._origin.settings.threads
        workers = min(threads, consumer.files_at_once if consumer else threads, len(self._queue))
        await run_together(
            *(self._work() for _ in range(workers)),
            chores=[self._send_progress(), self._recorder.keep_compacting()],
        )

    async def _send_progress(self) -> None:
        while True:
            self._emit(self._tally.progress())
            self._space.check(self._tally.bytes_left())
            await asyncio.sleep(PROGRESS_EVERY)

    async def _work(self) -> None:
        tally, busy_in_a_row = self._tally, 0
        while self._queue:
            key = self._queue.popleft()
            lock = self._job.store.lock("key", partial_name(key))
            try:
                lock.acquire(timeout=0)
            except filelock.Timeout:
                self._queue.append(key)
                busy_in_a_row += 1
                tally.waiting_for_others = busy_in_a_row > len(self._queue)
                await asyncio.sleep(0.2 if tally.waiting_for_others else 0)
                continue
            busy_in_a_row, tally.waiting_for_others = 0, False
            try:
                await self._obtain(key, lock)
            finally:
                lock.release()

    async def _obtain(self, key: str, lock: filelock.BaseFileLock) -> None:
        tally = self._tally
        task = FileTask(key, self._job, self._plan, self._origin, tally.traffic_of(key), self._recorder)
        tally.in_flight[key] = task.partial
        try:
            done = await task.run(lock)
        finally:
            del tally.in_flight[key]
        origin_lacks_it = bool(task.failure and task.failure.origin_lacks_it)
        tally.count(done, task.size, allowed_missing=origin_lacks_it and self._job.allow_missing)
        self._emit(done)
        if tally.outcomes["downloaded"] == 1:
            self._space.check(tally.bytes_left())
        self._failures_of_origin += origin_lacks_it
        if isinstance(task.failure, Unavailable):
            self._stop_if_all_are_refused(done, task.failure)
        elif task.failure and not origin_lacks_it:
            self._failures_can_pass = True

    def _stop_if_all_are_refused(self, done: FileDone, failure: Unavailable) -> None:
        self._refusals += 1
        # A rerun with allow_missing asks only for keys that are known to be missing.
        is_expected = self._job.allow_missing and failure.origin_lacks_it and self._tally.outcomes["skipped"]
        is_hopeless = not (is_expected or self._tally.has_received_anything())
        if self._refusals >= _REFUSALS_BEFORE_STOPPING and is_hopeless and self._queue:
            error = IncompleteError(
                f"Stopped: {self._refusals} keys were missing or closed before any success, such as "
                f"{done.path}: {done.error}. {failure.likely_cause} The origin is {self._origin.name}. "
                "A rerun takes the untried keys first."
            )
            error.can_pass = False
            raise error

    def _explain_failures(self, *, lost: bool) -> IncompleteError:
        message = describe_failures(self._tally.failures, "file", len(self._plan.selected))
        message += " The others are stored; a rerun asks only for what is lacking."
        if self._failures_of_origin and not self._job.allow_missing:
            message += (
                f" The origin has no sound copy of {plural(self._failures_of_origin, 'file')}. "
                "To finish without such files, add --allow-missing (allow_missing in Python and Dagster)."
            )
        error = StorageError(message) if lost else IncompleteError(message)
        error.can_pass = lost or self._failures_can_pass
        return error
