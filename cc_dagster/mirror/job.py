"""The job that downloads whole files: it works through the keys that the destination lacks."""

import asyncio
import contextlib
import os
import shutil
from collections import deque
from collections.abc import Mapping
from dataclasses import replace

import filelock

from cc_dagster.core.concurrency import offload, run_together
from cc_dagster.core.errors import IncompleteError, StorageError
from cc_dagster.core.events import FileDone, Notice, Progress
from cc_dagster.core.reports.download import Report
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import describe_failures, human_size, plural
from cc_dagster.crawls.days import NEW
from cc_dagster.crawls.selection import select
from cc_dagster.inventory.partials import clear_partials
from cc_dagster.jobs.job import Job, Plan, Run
from cc_dagster.jobs.news.follower import NewsFollower
from cc_dagster.mirror.conclusion import confirm_files, write_download_snapshot
from cc_dagster.mirror.counts import DownloadCounts
from cc_dagster.mirror.obtain import FileTask
from cc_dagster.mirror.order import DownloadOrder
from cc_dagster.mirror.plan import DownloadPlan, make_plan
from cc_dagster.mirror.recorder import Recorder
from cc_dagster.mirror.shard_gaps import note_share, warn_of_gaps
from cc_dagster.origin.listing import fetch_list_with_progress
from cc_dagster.store.journaled import COMPACT_PATIENCE
from cc_dagster.store.layout import claim_layout
from cc_dagster.store.targets import Target
from cc_dagster.transfer.failures import BadAtOrigin, Unavailable
from cc_dagster.transfer.origin import Origin
from cc_dagster.transfer.partial import partial_name

_REFUSALS_BEFORE_STOPPING = 50


class DownloadJob(Job[Report]):
    def __init__(
        self, order: DownloadOrder, settings: Settings, follower: NewsFollower | None = None
    ) -> None:
        self.order = order
        self._follower = follower
        self.store = order.store
        self.settings = settings
        self.selected_shard = order.selection.shard
        self._downloader: _Downloader | None = None
        self._report: Report | None = None
        self._reports_by_crawl: Mapping[Target, Report] = {}
        self._last_progress: Progress | None = None

    def writes(self) -> Target:
        return Target("download", *self.order.crawl_subset or (None, None))

    async def plan(self, run: Run) -> Plan:
        listed = self.order.listed
        if not listed and self.order.crawl_subset:
            listed = await fetch_list_with_progress(await run.origin(), self.order.crawl_subset, run.emit)
        new = self.order.new
        if self._follower and self.order.crawl_subset and self.order.selection.days == NEW:
            new = await self._follower.new_keys(self.order.crawl_subset, listed, run)
        selected = await offload(select, listed, self.order.selection, new)
        self._report = Report(files_listed=len(listed), files_selected=len(selected))
        return Plan({"new": None if new is None else list(new)}, listed)

    async def estimate(self, plan: Plan, run: Run) -> None:
        found = await offload(make_plan, self._order_for(plan, run))
        self._report = Report(
            files_listed=len(plan.items),
            files_selected=len(found.selected),
            files_skipped=len(found.selected) - len(found.lacking),
            files_adopted=found.files_to_check,
            would_fetch=tuple(found.lacking),
            estimated_bytes=found.estimated_bytes,
        )

    async def work(self, plan: Plan, run: Run) -> None:
        order = self._order_for(plan, run)
        downloader = _Downloader(order, await offload(make_plan, order), await run.origin(), run)
        self._downloader = downloader
        try:
            await downloader.complete()
        finally:  # only the numbers stay, since the plan of a whole crawl takes 45 MB
            self._report = downloader.counts.report()
            self._reports_by_crawl = downloader.counts.reports_by_crawl()
            self._last_progress = downloader.counts.progress()
            self.has_tried_everything = downloader.has_tried_every_key
            self._downloader = None
        if self._follower and order.crawl_subset:
            await self._follower.note_run(order.crawl_subset, order.listed, order.selection, run)

    def report(self) -> Report | None:
        return self._downloader.counts.report() if self._downloader else self._report

    def reports_by_target(self) -> Mapping[Target, Report]:
        return self._downloader.counts.reports_by_crawl() if self._downloader else self._reports_by_crawl

    def progress(self, run: Run) -> Progress | None:
        if not self._downloader:
            return self._last_progress
        self._downloader.warn_if_it_will_not_fit()
        return self._downloader.counts.progress()

    def _order_for(self, plan: Plan, run: Run) -> DownloadOrder:
        order = replace(self.order, listed=plan.items, new=plan.options["new"], run_id=run.id)
        if not run.shard:
            return order
        return replace(order, selection=replace(order.selection, shard=run.shard), writes_snapshot=False)


class _Downloader:
    def __init__(self, order: DownloadOrder, plan: DownloadPlan, origin: Origin, run: Run) -> None:
        self.counts = DownloadCounts(origin.budget, order, plan)
        self.has_tried_every_key = False
        self._order = order
        self._plan = plan
        self._origin = origin
        self._emit = run.emit
        self._send_progress = run.send_progress
        self._queue = deque(plan.lacking)
        self._recorder = Recorder(order, plan)
        self._watches_space = order.store.is_local and not order.handover
        self._refusals = 0
        self._failures_of_origin = 0  # keys that it lacks or serves damaged
        self._failures_can_pass = False

    async def complete(self) -> None:
        order = self._order
        plan = self._plan
        counts = self.counts
        await offload(self._begin)
        self._send_progress()
        try:
            await self._fetch_all()
            await offload(self._recorder.finish, COMPACT_PATIENCE)
            lost = await offload(confirm_files, order, plan)
        except BaseException:
            with contextlib.suppress(OSError):  # the journals hold the rows even if this fails
                await offload(self._recorder.finish, 0)
            raise
        for key, problem in lost.items():
            counts.count_lost(key, problem)
        for notice in await offload(warn_of_gaps, order):
            self._emit(notice)
        self.has_tried_every_key = True
        if counts.failures:
            raise self._explain_failures(lost=bool(lost))
        origin = self._origin.name
        counts.data_version = await offload(write_download_snapshot, order, plan, origin, counts.missing)

    def warn_if_it_will_not_fit(self) -> None:
        """At most once, and only if the files stay on a local disk."""
        needed = self.counts.bytes_left()
        root = self._order.store.root
        if not (self._watches_space and needed and os.path.isdir(root)):
            return
        free = shutil.disk_usage(root).free
        if needed > free:
            self._watches_space = False
            self._emit(
                Notice(
                    f"The selection will probably not fit: about {human_size(needed)} is still to come, and "
                    f"{root} has {human_size(free)} free. Free some space, or select fewer files."
                )
            )

    def _begin(self) -> None:
        order = self._order
        plan = self._plan
        order.store.prepare()
        claim_layout(order.store, order.layout)
        self._recorder.begin()
        note_share(order, plan.selected)
        lacking = set(plan.lacking)  # a kill just after a key was recorded leaves its partial file
        clear_partials(order.store, (key for key in plan.selected if key not in lacking))

    async def _fetch_all(self) -> None:
        handover = self._order.handover
        threads = self._origin.settings.threads
        workers = min(threads, handover.files_at_once if handover else threads, len(self._queue))
        await run_together(
            *(self._work() for _ in range(workers)),
            chores=[self._recorder.keep_compacting()],
        )

    async def _work(self) -> None:
        counts = self.counts
        busy_in_a_row = 0
        while self._queue:
            key = self._queue.popleft()
            lock = self._order.store.lock("key", partial_name(key))
            try:
                lock.acquire(timeout=0)
            except filelock.Timeout:
                self._queue.append(key)
                busy_in_a_row += 1
                counts.waiting_for_others = busy_in_a_row > len(self._queue)
                await asyncio.sleep(0.2 if counts.waiting_for_others else 0)
                continue
            busy_in_a_row = 0
            counts.waiting_for_others = False
            try:
                await self._obtain(key, lock)
            finally:
                lock.release()

    async def _obtain(self, key: str, lock: filelock.BaseFileLock) -> None:
        counts = self.counts
        task = FileTask(key, self._order, self._plan, self._origin, counts.traffic_of(key), self._recorder)
        counts.in_flight[key] = task.partial
        try:
            done = await task.run(lock)
        finally:
            del counts.in_flight[key]
        origin_lacks_it = bool(task.failure and task.failure.origin_lacks_it)
        counts.count(done, task.size, allowed_missing=origin_lacks_it and self._order.allow_missing)
        self._emit(done)
        if counts.outcomes["downloaded"] == 1:
            self.warn_if_it_will_not_fit()
        self._failures_of_origin += origin_lacks_it
        if isinstance(task.failure, Unavailable | BadAtOrigin):
            self._stop_if_all_are_refused(done, task.failure)
        elif task.failure and not origin_lacks_it:
            self._failures_can_pass = True

    def _stop_if_all_are_refused(self, done: FileDone, failure: Unavailable | BadAtOrigin) -> None:
        self._refusals += 1
        # A rerun with allow_missing asks only for keys that are known to be missing.
        is_expected = (
            self._order.allow_missing and failure.origin_lacks_it and self.counts.outcomes["skipped"]
        )
        if isinstance(failure, BadAtOrigin):  # its bytes were received, but they were no good
            has_succeeded = bool(self.counts.outcomes["downloaded"] + self.counts.outcomes["adopted"])
            cause = "A proxy may be changing the files, or base_url is wrong."
            how = "damaged"
        else:
            has_succeeded = self.counts.has_received_anything()
            cause = failure.likely_cause
            how = "missing or closed"
        is_hopeless = not (is_expected or has_succeeded)
        if self._refusals >= _REFUSALS_BEFORE_STOPPING and is_hopeless and self._queue:
            error = IncompleteError(
                f"Stopped: {self._refusals} keys were {how} before any success, such as "
                f"{done.path}: {done.error}. {cause} The origin is {self._origin.name}. "
                "A rerun takes the untried keys first."
            )
            error.can_pass = False
            raise error

    def _explain_failures(self, *, lost: bool) -> IncompleteError:
        message = describe_failures(self.counts.failures, "file", len(self._plan.selected))
        message += " The others are stored; a rerun asks only for what is lacking."
        if self._failures_of_origin and not self._order.allow_missing:
            message += (
                f" The origin has no sound copy of {plural(self._failures_of_origin, 'file')}. "
                "To finish without such files, add --allow-missing (allow_missing in Python and Dagster)."
            )
        error = StorageError(message) if lost else IncompleteError(message)
        error.can_pass = lost or self._failures_can_pass
        return error
