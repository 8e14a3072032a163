"""Running any job inside a Dagster step."""

import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import cached_property
from types import NoneType
from typing import Any, TypeVar

import dagster as dg

from cc_dagster.api.crawls import list_crawls_async
from cc_dagster.core.concurrency import run_blocking
from cc_dagster.core.errors import CommonCrawlError, IncompleteError, InputError
from cc_dagster.core.events import Event, OnEvent
from cc_dagster.core.progress import ListCounts
from cc_dagster.core.settings import Settings
from cc_dagster.jobs.caller import Caller
from cc_dagster.jobs.history import Point, add_up_histories
from cc_dagster.jobs.job import Job
from cc_dagster.migration import open_for_job
from cc_dagster.orchestration.advice import for_dagster
from cc_dagster.orchestration.assets.progress_check import show_trouble
from cc_dagster.orchestration.attempts import ATTEMPT, FailedAttempts, failed_attempts
from cc_dagster.orchestration.failures import (
    DagsterExecutionInterruptedError,
    can_pass,
    failure_metadata,
    to_failure,
)
from cc_dagster.orchestration.metadata.chart import chart_markdown
from cc_dagster.orchestration.metadata.presenter import Presenter
from cc_dagster.orchestration.metadata.presenters import presenter_of
from cc_dagster.orchestration.metadata.previews import HiddenPages
from cc_dagster.orchestration.metadata.values import (
    Metadata,
    in_display_order,
    run_line,
    warnings_metadata,
)
from cc_dagster.orchestration.monitor import StepMonitor
from cc_dagster.orchestration.partitions import CRAWLS, add_crawls, crawl_of, crawl_partitions
from cc_dagster.store.base import Store, storage_errors

T = TypeVar("T")
Context = dg.AssetExecutionContext | dg.OpExecutionContext

_STOPPED = "Stopped early. What was finished is kept, so materialize it again or re-execute the run."


class Step:
    """One step's context, settings and destination. Use it inside `with step.reporting_failures()`.

    `asset` is where observations go. It may be left out if the step computes exactly one asset.
    """

    def __init__(
        self,
        context: Context,
        destination: str,
        make_settings: Callable[[], Settings],
        asset: dg.AssetKey | None = None,
        has_progress_check: bool = False,
    ) -> None:
        self.context = context.op_execution_context
        self.asset = asset or _only_asset(self.context)
        self._job: Job[Any] | None = None  # once known, it adds what was asked and its stats to a failure
        self._presenter: Presenter | None = None
        self._destination = destination
        self._make_settings = make_settings
        self.list_counts = ListCounts()
        self._has_progress_check = has_progress_check
        self._monitor = StepMonitor(self.context, self.announce, self.observe, self._show_trouble, self.warn)
        self.warnings: list[str] = []
        self._shards: Sequence[list[Point]] = ()
        self._started = time.monotonic()
        self._earlier_retries = 0  # of the jobs before the last, in a step that runs several

    @cached_property
    def settings(self) -> Settings:
        return self._make_settings()

    @cached_property
    def store(self) -> Store:
        return self.run(lambda emit: open_for_job(self._destination, self.settings, emit, writes=True))

    @property
    def partition(self) -> str:
        if not self.context.has_partition_key:
            raise InputError(
                "This run has no partition, so it names no crawl. Choose one when you launch it: a crawl "
                "such as CC-MAIN-2024-22, or for news a month such as 2024-05."
            )
        return self.context.partition_key

    @property
    def crawl(self) -> str:
        return crawl_of(self.partition)

    @contextlib.contextmanager
    def reporting_failures(self) -> Iterator[None]:
        """Leaves the reason and the stats on the asset, since a Failure shows only in the run's log."""
        try:
            self._add_partition_if_new()
            yield
        except CommonCrawlError as error:
            stats = self._stats(error.report if isinstance(error, IncompleteError) else None)
            self._observe_failure(stats | failure_metadata(error))
            raise to_failure(error, stats, allow_retries=can_pass(error) and self._has_retries()) from None
        except (KeyboardInterrupt, dg.DagsterExecutionInterruptedError):
            self.context.log.warning(_STOPPED)
            self._observe_failure(self._stats(None) | {"error": _STOPPED})
            raise DagsterExecutionInterruptedError(_STOPPED) from None

    def run(self, start: Callable[[OnEvent], Awaitable[T]]) -> T:
        """Runs `start(emit)` with a progress log, and stops it cleanly if the run is terminated."""
        return run_blocking(start, self._monitor.on_event)

    def carry_out(self, sequence: Callable[[Caller], Awaitable[T]]) -> T:
        """Runs one of the library's sequences of jobs, and takes on each job as it starts."""
        store = self.store

        def start(emit: Callable[[Any], object]) -> Awaitable[T]:
            def on_job(job: Job[Any]) -> None:
                job.list_counts = self.list_counts
                emit(job)  # behind the earlier job's events

            run_id = self.context.run_id
            return sequence(
                Caller(store=store, settings=self.settings, emit=emit, run_id=run_id, on_job=on_job)
            )

        def receive(event: Event | Job[Any]) -> None:
            if isinstance(event, Job):
                self.take_on(event)
            else:
                self.emit(event)

        return run_blocking(start, receive)

    def emit(self, event: Event) -> None:
        self._monitor.on_event(event)

    def warn(self, message: str) -> None:
        """Log a warning, and keep it for the top of the asset's page."""
        message = for_dagster(message)
        self.context.log.warning(message)
        self.warnings.append(message)

    def take_on(self, job: Job[Any]) -> None:
        if self._job and self._presenter and self._presenter.retries:
            self._earlier_retries += self._presenter.retries(self._job.report()) or 0
        self._job = job
        self._presenter = presenter_of(job)
        job.list_counts = self.list_counts

    def announce(self, report: object) -> None:
        line = report and self._presenter and self._presenter.opening(self._job, report)
        if line:
            self.context.log.info(line)

    def join_shards(self, histories: Sequence[list[Point]], seconds: float, warnings: Sequence[str]) -> None:
        """Counts the earlier steps of a sharded run as a part of this one."""
        self._shards = histories
        self._started -= seconds
        self.warnings[:0] = warnings

    def present(
        self,
        report: Any,
        more: Metadata | None = None,
        tags: Mapping[str, str] | None = None,
        exclusion_files: Sequence[str] = (),
    ) -> dg.MaterializeResult[Any]:
        """The materialization of the complete job. No preview shows a page of `exclusion_files`."""
        assert self._job and self._presenter
        failed = self._failed_attempts()
        totals = self._totals(report, failed)
        with storage_errors(self._job.store):
            previews = self._previews(report, exclusion_files)
            completed = self._presenter.completed(self._job, report)
        metadata = self._presenter.asked(self._job) | self._presenter.stats(report) | totals | self._chart()
        metadata |= completed.metadata | previews | (more or {})
        metadata |= {"shards": len(self._shards)} if self._shards else {}
        if "unmatched" in completed.metadata:
            self.warn(metadata["unmatched"])
        if "missing" in metadata:
            self.warn(f"`allow_missing` left out the {len(report.missing):,} that `missing` names.")
        metadata |= warnings_metadata([*failed.warnings, *self.warnings])
        metadata |= {"summary": completed.summary, "run_summary": run_line(totals)}
        self._show_trouble(None)
        return dg.MaterializeResult(
            asset_key=self.asset,
            value=completed.value if self._takes_a_value() else None,
            metadata=in_display_order(metadata),
            data_version=dg.DataVersion(report.data_version),
            tags=tags,
        )

    def _previews(self, report: object, exclusion_files: Sequence[str]) -> Metadata:
        assert self._job and self._presenter
        if not self._presenter.previews:
            return {}
        try:
            hidden = HiddenPages(self._job.store, exclusion_files)
        except InputError as error:
            self.warn(f"There is no preview, as it could show an excluded page. {error}")
            return {}
        return self._presenter.previews(self._job, report, hidden)

    def _add_partition_if_new(self) -> None:
        """A run from the command line can come before the sensor or the catalog asset has added its crawl."""
        context = self.context
        if not (context.has_partition_key and self._is_in_a_run() and context.has_assets_def):
            return
        is_by_crawl = any(spec.partitions_def == crawl_partitions for spec in context.assets_def.specs)
        if is_by_crawl and not context.instance.has_dynamic_partition(CRAWLS, self.partition):
            crawls = self.run(lambda emit: list_crawls_async(settings=self.settings, on_event=emit))
            add_crawls(context.instance, crawls)
            if self.partition not in crawls:
                raise InputError(
                    f"The catalog does not list {self.partition}; its newest crawl is {crawls[-1]}. "
                    "Materialize the asset `catalog` to ask it again."
                )

    def _takes_a_value(self) -> bool:
        """A multi-asset that is declared with specs has outputs of the type Nothing, and refuses one."""
        if not (self.asset and self._is_in_a_run()):
            return True
        output = self.context.op_def.outs[self.context.output_for_asset_key(self.asset)]
        return getattr(output.dagster_type, "typing_type", Any) is not NoneType

    def _stats(self, report: object) -> Metadata:
        """All that is known of an attempt that failed."""
        stats = warnings_metadata(self.warnings) | self._chart()
        if self._job and self._presenter:
            report = report or self._job.report()
            stats |= self._presenter.asked(self._job) | (self._presenter.stats(report) if report else {})
        own = {"retries": self._retries(report) or 0, "warnings": self.warnings, **self.list_counts.as_dict()}
        return stats | self._totals(report, self._failed_attempts()) | {ATTEMPT: dg.MetadataValue.json(own)}

    def _retries(self, report: object) -> int | None:
        """The retries of this attempt's jobs, or None if they made no request."""
        count = self._presenter.retries if self._presenter else None
        retries = count(report) if count and report else None
        return (retries or 0) + self._earlier_retries if self._earlier_retries else retries

    def _failed_attempts(self) -> FailedAttempts:
        return failed_attempts(self.context) if self._is_in_a_run() else FailedAttempts()

    def _totals(self, report: object, failed: FailedAttempts) -> Metadata:
        """The whole run's time and retries. A report leaves out the lists, and any attempt that failed."""
        seconds = time.time() - failed.run_started if failed.run_started else time.monotonic() - self._started
        totals: Metadata = {"total_seconds": round(seconds, 3)}
        if failed.number:
            totals["failed_attempts"] = failed.number
        own = self.list_counts
        lists = ListCounts(own.retries + failed.list_retries, own.seconds + failed.list_seconds)
        retries = self._retries(report)
        if retries is not None or failed.retries or lists.seconds:
            totals |= lists.as_dict()
            totals["total_retries"] = (retries or 0) + failed.retries + lists.retries
        return totals

    def _chart(self) -> Metadata:
        points = add_up_histories([*self._shards, self._monitor.history.points])
        has_downloaded = self._monitor.has_downloaded or len(points) > 1
        return {"chart": dg.MetadataValue.md(chart_markdown(points))} if has_downloaded else {}

    def _has_retries(self) -> bool:
        """After the last retry, Dagster would replace our message with "Exceeded max_retries"."""
        policy = self.context.op_def.retry_policy if self._is_in_a_run() else None
        return not policy or self.context.retry_number < policy.max_retries

    def _is_in_a_run(self) -> bool:
        """False when a test calls an asset directly, with a context that it built."""
        return self.context.instance.get_run_by_id(self.context.run_id) is not None

    def _observe_failure(self, metadata: Metadata) -> None:
        if self.asset:
            self.context.log_event(self._observation(self.asset, "Incomplete.", metadata))

    def observe(self, description: str, metadata: Metadata) -> None:
        """Leave an observation on the asset at once. `context.log_event` would wait for the step's end."""
        if self.asset:
            run = {"run": dg.MetadataValue.dagster_run(self.context.run_id)}
            observation = self._observation(self.asset, description, metadata | run)
            self.context.instance.report_runless_asset_event(observation)

    def _show_trouble(self, trouble: Metadata | None) -> None:
        if self.asset and self._has_progress_check:
            run = {"run": dg.MetadataValue.dagster_run(self.context.run_id)}
            show_trouble(self.context.instance, self.asset, trouble and trouble | run)

    def _observation(self, asset: dg.AssetKey, description: str, metadata: Metadata) -> dg.AssetObservation:
        """The UI renders `description` as markdown, so text from servers belongs in `metadata`."""
        partition = self.context.partition_key if self.context.has_partition_key else None
        return dg.AssetObservation(asset, description, in_display_order(metadata), partition)


def _only_asset(context: dg.OpExecutionContext) -> dg.AssetKey | None:
    try:
        return context.asset_key
    except dg.DagsterError:  # an op, or a step with several assets
        return None
