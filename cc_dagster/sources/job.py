"""What the jobs that read sources share: running the loop, and judging and reporting its outcome."""

import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import describe_failures
from cc_dagster.core.workers import Workers
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.jobs.job import Job, Plan, ReportType, Run
from cc_dagster.sources.base import Sources, Supplied, without
from cc_dagster.sources.finished import Collected, Finished, Totals
from cc_dagster.sources.loop import DamagedHere, Loop
from cc_dagster.sources.manifest import Output
from cc_dagster.sources.outputs import Outputs
from cc_dagster.sources.reader import Reader
from cc_dagster.store.base import Store
from cc_dagster.store.formats import decompress
from cc_dagster.store.snapshot_files import write_sorted_snapshot
from cc_dagster.store.targets import Target
from cc_dagster.transfer.failures import BadAtOrigin


@dataclass(kw_only=True, eq=False)
class SourcesJob(Job[ReportType]):
    """A job that makes one file of rows from each source of one crawl and subset."""

    store: Store
    settings: Settings
    crawl_subset: CrawlSubset
    sources: Sources

    def __post_init__(self) -> None:
        self.outputs = self._outputs()
        self._finished = Finished(self.outputs)
        self._loop: Loop | None = None
        self._supplied = Supplied(files=pa.table({}), about={})
        self._collected = Collected()
        self._failures: dict[str, str] = {}
        self._done = 0
        self._versions: tuple[str | None, str | None] = None, None  # the data's and the content's
        self._started = self._ended = 0.0

    @abstractmethod
    def _outputs(self) -> Outputs: ...

    @abstractmethod
    def _check_new(self, output: Output) -> None:
        """Sees each file that this run has published, and may raise to stop it."""

    def writes(self) -> Target:
        return self.outputs.target

    def reads(self, plan: Plan) -> Collection[Target]:
        return self.sources.reads(self.crawl_subset)

    async def plan(self, run: Run) -> Plan:
        self._started = time.monotonic()
        return await self.sources.plan(self.store, self.crawl_subset, run)

    async def _read_sources(self, plan: Plan, run: Run, reader: Reader) -> None:
        """Try every source that is not finished, and then collect the outputs of all."""
        self._started = self._started or time.monotonic()
        try:
            with Workers(self.settings.workers) as workers:
                run.meter.last_work_at = workers.last_work_at
                loop = self._loop = Loop(
                    finished=self._finished,
                    reader=reader,
                    workers=workers,
                    settings=self.settings,
                    run=run,
                    captures=self.sources.captures,
                    check=self._check_new,
                )
                self._supplied = await self.sources.supply(plan, loop)
            await offload(self._collect, loop)
        finally:
            self._ended = time.monotonic()
        self.has_tried_everything = True

    def _collect(self, loop: Loop) -> None:
        supplied = self._supplied
        if not loop.run.is_dry:
            self.outputs.manifest.compact()
        self._collected = self._finished.collect(without(supplied.files, supplied.missing.keys()))
        self._done = self._collected.totals.files
        failures = self._with_own_failures(supplied.failures)
        for source in self._collected.lacking:
            if loop.run.is_dry:
                self._done += self._finished.has(source)  # a file that the manifest lacks
            else:
                lost = f"its {self.outputs.content} were deleted or found damaged during the run"
                failures.setdefault(source.key, lost)
        self._failures = {key: reason for key, reason in failures.items() if key not in supplied.missing}

    def _with_own_failures(self, of_download: Mapping[str, str]) -> dict[str, str]:
        own = self._loop.failures if self._loop else {}
        return {**of_download, **{key: str(error) for key, error in own.items()}}

    def _require_success(self) -> None:
        supplied = self._supplied
        loop = self._loop
        if not (loop and self._failures):
            return
        causes = {key: loop.failures.get(key) for key in self._failures}
        is_only_absence = supplied.advice and len(causes) == supplied.to_download_again.files
        advice = (
            [] if is_only_absence else [describe_failures(self._failures, "source", self.sources.selected)]
        )
        advice += [supplied.advice, "The other sources are finished." if self._done else ""]
        if any(isinstance(cause, DamagedHere | BadAtOrigin) for cause in causes.values()):
            advice.append(
                "The next run asks the origin about each damaged source, and replaces it if it differs."
            )
        elif not supplied.advice:
            advice.append("A rerun tries only those that failed.")
        if supplied.failures or any(isinstance(cause, BadAtOrigin) for cause in causes.values()):
            advice.append("--allow-missing finishes without what the origin lacks or serves damaged.")
        error = IncompleteError(" ".join(filter(None, advice)))
        error.can_pass = not supplied.advice and any(
            loop.can_pass if key in supplied.failures else not isinstance(cause, BadAtOrigin)
            for key, cause in causes.items()
        )
        raise error

    def _write_snapshot(
        self,
        jobs: Sequence[Self],
        about: Mapping[str, Any],
        extended: Callable[[Iterable[pa.Table]], Iterable[pa.Table]] = iter,
    ) -> None:
        """Write one snapshot of these jobs' outputs.

        `about` is added to the sources' metadata, and `extended` can add columns. There is no snapshot of a
        shard that lies beyond the end of a short list, nor where every source is missing.
        """
        missing = {key: reason for job in jobs for key, reason in job._supplied.missing.items()}
        shared = {**jobs[0]._supplied.about, **({"missing": missing} if missing else {})}
        if len(jobs) > 1 and shared["crawl"]:  # a user's list names no crawl
            shared["crawl"] = ",".join(sorted({job.crawl_subset.crawl for job in jobs}))
            shared["files_listed"] = sum(job.sources.files_listed for job in jobs)
            shared["source_data_version"] = None
        first = next(iter(extended(self._snapshot_rows(jobs))), None)
        if first:
            self._versions = write_sorted_snapshot(
                self.store,
                "tree",
                first.schema,
                lambda: extended(self._snapshot_rows(jobs)),
                {**shared, **about},
            )
        elif self.sources.is_result_when_empty:  # all empty snapshots are one file, which names no job
            empty = self.outputs.snapshot_rows([])
            self._versions = write_sorted_snapshot(self.store, "tree", empty.schema, lambda: [empty], shared)

    def _snapshot_rows(self, jobs: Sequence[Self]) -> Iterator[pa.Table]:
        """The rows of these jobs' outputs, sorted by path."""
        folders = {
            f"{folder}/": pieces for job in jobs for folder, pieces in job._collected.compressed.items()
        }
        return (decompress(piece) for folder in sorted(folders) for piece in folders[folder])

    @property
    def _bytes_to_read(self) -> int:
        """After a dry run, the size of the sources that a real one would read."""
        download = self._supplied.download
        to_download = download.estimated_bytes if download else 0
        return (self._loop.bytes_stored if self._loop else 0) + (to_download or 0)

    @property
    def _totals(self) -> Totals:
        """Those of the selection's files or, until every source has been tried, of this run's."""
        return self._collected.totals if self.has_tried_everything else self._finished.written

    @property
    def _sources_read(self) -> int:
        return self._collected.written if self.has_tried_everything else self._finished.written.files

    def _shared_report(self) -> dict[str, Any]:
        """The fields that the reports of all these jobs have."""
        supplied = self._supplied
        download = supplied.download
        failures = self._failures
        if not self.has_tried_everything:
            download = self._loop.download_job.report() if self._loop and self._loop.download_job else None
            failures = self._with_own_failures(download.failures if download else {})
        return {
            "files_listed": self.sources.files_listed,
            "sources_selected": self.sources.selected,
            "sources_skipped": max(0, self._done - self._sources_read),
            "sources_failed": len(failures),
            "sources_missing": len(supplied.missing),
            "sources_to_download_again": supplied.to_download_again.files,
            "bytes_to_download_again": supplied.to_download_again.bytes,
            "dropped_by_reason": dict(self._totals.dropped.most_common()),
            "bytes_stored": self._totals.bytes,
            "seconds": round((self._ended or time.monotonic()) - self._started, 3) if self._started else 0.0,
            "data_version": self._versions[0],
            "content_version": self._versions[1],
            "failures": failures,
            "missing": dict(supplied.missing),
            "download": download,
        }
