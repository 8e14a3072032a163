"""Running a download: working through its plan, then writing its snapshot."""

import asyncio
import contextlib
import shutil
from collections import deque

import filelock
import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.concurrency import offload, run_together
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.reports.download import Report
from cc_dagster.core.wording import describe_failures, human_size
from cc_dagster.crawls.selection import selection_record
from cc_dagster.mirror.job import Job
from cc_dagster.mirror.obtain import FileTask
from cc_dagster.mirror.plan import Plan, make_plan
from cc_dagster.mirror.recorder import COMPACT_PATIENCE, Recorder
from cc_dagster.mirror.tally import Tally
from cc_dagster.store.errors import storage_errors
from cc_dagster.store.layout import claim_layout
from cc_dagster.store.manifest import SCHEMA
from cc_dagster.store.snapshot_files import FILE_COLUMNS, data_version, mark_latest, write_snapshot
from cc_dagster.transfer.failures import Unavailable
from cc_dagster.transfer.origin import Origin
from cc_dagster.transfer.partial import Partial, partial_name

PROGRESS_EVERY = 0.5
_UNAVAILABLE_BEFORE_STOPPING = 50


async def run_job(job: Job, origin: Origin, emit: OnEvent, *, dry_run: bool = False) -> Report:
    """Raises IncompleteError, with the report, unless every selected file ends up in place."""
    with storage_errors(job.store):
        plan = await offload(make_plan, job)
    if dry_run:
        return Report(
            files_listed=len(job.listed),
            files_selected=len(plan.selected),
            files_skipped=len(plan.selected) - len(plan.lacking),
            would_fetch=tuple(plan.lacking),
            estimated_bytes=plan.estimated_bytes,
        )
    run = _Run(job, plan, origin, emit)
    try:
        with storage_errors(job.store):
            return run.tally.report(await run.complete())
    except IncompleteError as error:
        error.report = run.tally.report()
        raise
    finally:
        emit(run.tally.progress())


class _Run:
    def __init__(self, job: Job, plan: Plan, origin: Origin, emit: OnEvent) -> None:
        self._job, self._plan, self._origin, self._emit = job, plan, origin, emit
        self._queue = deque(plan.lacking)
        self._recorder = Recorder(job, plan)
        self._unavailable = 0
        self._warned_of_space = False
        self.tally = Tally(
            origin.budget, listed=len(job.listed), selected=len(plan.selected), lacking=len(plan.lacking)
        )

    async def complete(self) -> str:
        await offload(self._begin)
        try:
            await self._fetch_all()
        except BaseException:
            with contextlib.suppress(OSError):  # the journals hold the rows even if this fails
                await offload(self._recorder.finish, 0)
            raise
        await offload(self._recorder.finish, COMPACT_PATIENCE)
        if self.tally.failures:
            failures = describe_failures(self.tally.failures, "file", len(self._plan.selected))
            raise IncompleteError(f"{failures} The others are stored; a rerun asks only for what is lacking.")
        return await offload(self._snapshot)

    def _begin(self) -> None:
        self._job.store.prepare()
        claim_layout(self._job.store, self._job.layout)
        self._recorder.begin()
        self._remove_spent_partials()

    def _remove_spent_partials(self) -> None:
        """Those of finished keys, left by a kill just after the key was recorded."""
        store = self._job.store
        if staged := {path.stem for path in store.partials.iterdir()}:
            for key in set(self._plan.selected).difference(self._plan.lacking):
                if (name := partial_name(key)) in staged:
                    with contextlib.suppress(filelock.Timeout), store.lock("key", name).acquire(0):
                        Partial(store.partials, key).clear()

    async def _fetch_all(self) -> None:
        consumer, threads = self._job.consumer, self._origin.settings.threads
        workers = min(threads, consumer.files_at_once if consumer else threads, len(self._queue))
        await run_together(
            *(self._work() for _ in range(workers)), chores=[self._tick(), self._recorder.keep_compacting()]
        )

    async def _tick(self) -> None:
        while True:
            self._emit(self.tally.progress())
            self._warn_of_space()
            await asyncio.sleep(PROGRESS_EVERY)

    def _warn_of_space(self) -> None:
        store = self._job.store
        if self._warned_of_space or self._job.consumer or not store.is_local:
            return
        needed, free = self.tally.bytes_left() or 0, shutil.disk_usage(store.scratch).free
        if needed > free:
            self._warned_of_space = True
            self._emit(
                Notice(
                    f"The selection will probably not fit: about {human_size(needed)} is still to come, and "
                    f"{store.root} has {human_size(free)} free. Free some space, or select fewer files."
                )
            )

    async def _work(self) -> None:
        busy_in_a_row = 0
        while self._queue:
            key = self._queue.popleft()
            lock = self._job.store.lock("key", partial_name(key))
            try:
                lock.acquire(timeout=0)
            except filelock.Timeout:
                self._queue.append(key)
                busy_in_a_row += 1
                self.tally.waiting_for_others = busy_in_a_row > len(self._queue)
                await asyncio.sleep(0.2 if self.tally.waiting_for_others else 0)
                continue
            busy_in_a_row, self.tally.waiting_for_others = 0, False
            try:
                await self._obtain(key)
            finally:
                lock.release()

    async def _obtain(self, key: str) -> None:
        tally = self.tally
        task = FileTask(key, self._job, self._plan, self._origin, tally.traffic, self._recorder)
        tally.in_flight[key] = task.partial
        try:
            done = await task.run()
        finally:
            del tally.in_flight[key]
        tally.count(done, task.size)
        self._emit(done)
        if tally.outcomes["downloaded"] == 1:
            self._warn_of_space()
        self._unavailable += isinstance(task.failure, Unavailable)
        any_success = (
            tally.outcomes["downloaded"] or tally.outcomes["adopted"] or tally.traffic.bytes_downloaded
        )
        if self._unavailable >= _UNAVAILABLE_BEFORE_STOPPING and not any_success and self._queue:
            raise IncompleteError(
                f"Stopped: {self._unavailable} keys were missing or closed before any success, such as "
                f"{key}: {done.error}. Check the list and the origin ({self._origin.name}). "
                "A rerun takes the untried keys first."
            )

    def _snapshot(self) -> str:
        job, plan = self._job, self._plan
        held = pa.array(["complete", "discarded"] if job.consumer else ["complete"])
        tables = [
            batch.select(FILE_COLUMNS).filter(pc.is_in(batch["status"], held))
            for crawl_subset, keys in plan.keys_by_crawl_subset.items()
            for batch in plan.manifests[crawl_subset].batches_of(keys)
        ]
        files = pa.concat_tables([SCHEMA.empty_table().select(FILE_COLUMNS), *tables])
        if files.num_rows != len(plan.selected):
            raise IncompleteError(
                "Another process found damaged files during this run. Run again to repair them."
            )
        if not job.writes_snapshot or not plan.selected:  # a shard can lie beyond the end of a short list
            return data_version(files)
        about = {
            "origin": self._origin.name,
            "crawl": job.crawl_subset and job.crawl_subset.crawl,
            "subset": job.crawl_subset and job.crawl_subset.subset,
            "selection": selection_record(job.selection),
            "files_listed": len(job.listed),
            "recipe": None,
        }
        version = write_snapshot(job.store, job.layout, files, about)
        for crawl_subset in plan.keys_by_crawl_subset if not job.selection.shard else ():
            mark_latest(job.store, crawl_subset, version)
        return version
