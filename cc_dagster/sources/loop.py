"""The loop: take a source, give its records to the reader, and publish the rows."""

import asyncio
import contextlib
import uuid
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from cc_dagster.core.concurrency import hold_lock, offload, run_together
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.reports.download import Report
from cc_dagster.core.settings import Settings
from cc_dagster.core.workers import WorkerDied, Workers
from cc_dagster.jobs.job import Run
from cc_dagster.jobs.runner import run_job
from cc_dagster.jobs.takedowns import read_takedowns
from cc_dagster.jobs.totals import add_up_shards
from cc_dagster.mirror.job import DownloadJob
from cc_dagster.mirror.order import DownloadOrder, Handover
from cc_dagster.sources.examining import describe_new
from cc_dagster.sources.finished import Finished
from cc_dagster.sources.manifest import Output, Source
from cc_dagster.sources.reader import Archive, Captures, ChangedSource, Reader
from cc_dagster.sources.records import DamagedSource
from cc_dagster.sources.withholding import withhold
from cc_dagster.store.manifest import Manifest, Row, rows_of
from cc_dagster.transfer.failures import BadAtOrigin, FileFailed

_COMPACT_EVERY = 200
_MOST_FAILURES_IN_A_ROW = 20  # a failed source stays on the disk, so they must not pile up without end


class DamagedHere(FileFailed):
    """The source has changed since it was downloaded."""


@dataclass(kw_only=True)
class Loop:
    """Reads sources that lie in the destination, or that a download lends it, a few at a time."""

    finished: Finished
    reader: Reader
    workers: Workers
    settings: Settings
    run: Run
    captures: Callable[[str], Captures]  # for a key. It is called in a thread
    check: Callable[[Output], None]  # sees each new file, and may raise to stop the run

    def __post_init__(self) -> None:
        self.outputs = self.finished.outputs
        self.store = self.outputs.store
        self.downloads = Manifest(self.store, "tree", self.outputs.crawl_subset)
        self.failures: dict[str, FileFailed] = {}  # by key
        self.download_job: DownloadJob | None = None  # the latest
        self.can_pass = True  # whether waiting may mend what that could not get
        self.bytes_stored = 0  # of the stored sources that were read, or in a dry run would be
        self._failures_in_a_row = 0
        self._at_once = self.workers.count + 1  # so that no worker waits while a file is being published

    async def read_lacking(self, files: pa.Table) -> None:
        """Read those sources of the table that are not finished. They lie in the destination."""
        await self.read_stored(await offload(self.finished.lacking, files), files.num_rows)

    async def read_stored(self, sizes: Mapping[Source, int], selected: int) -> None:
        """Read these sources, which are all that is left of the `selected` ones."""
        meter = self.run.meter
        self.bytes_stored += sum(sizes.values())
        if self.run.is_dry or not sizes:
            return
        remaining = iter(sizes.items())

        async def work() -> None:
            for source, size in remaining:
                if await offload(self.store.size, source.key) is None:
                    self.failures[source.key] = FileFailed(
                        "the source is missing: it was discarded or deleted"
                    )
                else:
                    await self._read(source, None)
                meter.advance(1, size)

        await offload(self.store.prepare)
        meter.begin(self.outputs.target.kind, selected, done=selected - len(sizes))
        await run_together(*(work() for _ in range(self._at_once)))
        meter.end()

    async def download(self, order: DownloadOrder) -> Report:
        """Get what can be had, and leave it in the destination. The report has the keys that failed."""
        run = self.run
        job = self.download_job = DownloadJob(order, self.settings)
        try:
            return await run_job(job, run.emit, dry_run=run.is_dry, run_id=run.id)
        except IncompleteError as error:
            if not (error.kind == "origin" and job.has_tried_everything and error.report.failures):
                raise
            self.can_pass = error.can_pass
            report: Report = error.report
            return report

    async def download_and_discard(self, order: DownloadOrder, keys: Collection[str]) -> Report:
        """Download the order's `keys`, and read each new file while it is staged."""
        handover = Handover(self._at_once + 1, await offload(self._finished_keys, keys))
        reports: list[Report] = []

        async def work() -> None:
            while True:
                staged = await handover.queue.get()
                staged.release(await self._read(Source(staged.key, staged.sha256), staged.file))

        async def note_work() -> None:
            while True:
                await asyncio.sleep(1)
                handover.last_work_at = self.workers.last_work_at()

        async def download() -> None:
            reports.append(await self.download(replace(order, handover=handover)))

        await run_together(download(), chores=[note_work(), *(work() for _ in range(self._at_once))])
        if all([await self.finished.adopt(Source(*taken)) for taken in handover.taken_by_others]):
            return reports[0]
        # Another process discarded those for rows of its own, so they must come once more.
        return add_up_shards(await self.download_and_discard(order, keys), [reports[0].as_dict()])

    def downloaded(self, keys: Collection[str]) -> dict[str, Row]:
        """The download's rows for a few keys."""
        batches = self.downloads.batches_of(keys) if keys else ()
        return {row.path: row for batch in batches for row in rows_of(batch)}

    def failures_of(self, *kinds: type[FileFailed]) -> dict[str, str]:
        return {key: str(error) for key, error in self.failures.items() if isinstance(error, kinds)}

    def _finished_keys(self, keys: Collection[str]) -> set[str]:
        rows = (row for batch in self.downloads.batches_of(keys) for row in rows_of(batch))
        return {row.path for row in rows if row.sha256 and self.finished.has(Source(row.path, row.sha256))}

    async def _read(self, source: Source, file: Path | None) -> FileFailed | None:
        """Finish one source, or return why it failed. Without a `file`, it lies in the destination."""
        output = None
        try:
            async with hold_lock(self.store.lock("documents", source.identity)):
                if not await self.finished.adopt(source):
                    with contextlib.ExitStack() as stack:
                        local = contextlib.nullcontext(file) if file else self.store.local_copy(source.key)
                        output = await self._publish(source, await offload(stack.enter_context, local))
                    await self.finished.record_written(output)
        except FileFailed as failure:
            self._note_failure(source.key, failure)
            return failure
        self.failures.pop(source.key, None)
        self._failures_in_a_row = 0
        if output:
            self.check(output)
            if self.finished.written.files % _COMPACT_EVERY == 0:
                await offload(lambda: self.outputs.manifest.compact(patience=0))
        return None

    async def _publish(self, source: Source, file: Path) -> Output:
        store = self.store
        path = self.outputs.path(source)
        captures = await offload(self.captures, source.key)
        archive = Archive(source, file, captures, await offload(read_takedowns, store))
        for leftover in store.partials.glob(f"{source.identity}-*.parquet"):
            leftover.unlink(missing_ok=True)
        # A name of its own, as a killed run's worker may still be writing.
        staged = store.partials / f"{source.identity}-{uuid.uuid4().hex[:8]}.parquet"
        try:
            await self.reader.run(self.workers, archive, staged)
            takedowns = await offload(read_takedowns, store)  # again, as one can come at any time
            asked = self.finished.to_withhold.get(source, "")
            if takedowns or asked:
                await self.workers.run(withhold, staged, takedowns, asked)
            output = await offload(describe_new, staged, path, self.finished.lost.get(source.identity))
            await offload(self.outputs.publish, staged, output)
        except ChangedSource as error:
            raise DamagedHere(f"damaged source: {error}") from None
        except DamagedSource as error:
            raise BadAtOrigin(f"damaged source: {error}") from None
        except WorkerDied as error:
            raise FileFailed(f"{error}; --workers 1 needs the least") from None
        finally:
            staged.unlink(missing_ok=True)
        return output

    def _note_failure(self, key: str, failure: FileFailed) -> None:
        self.failures[key] = failure
        self._failures_in_a_row += not isinstance(failure, DamagedHere | BadAtOrigin)
        if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            raise IncompleteError(
                f"Stopped: {_MOST_FAILURES_IN_A_ROW} sources in a row failed, such as {key}: {failure}."
            )
