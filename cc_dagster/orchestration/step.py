"""Running any job inside a Dagster step."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import cached_property
from types import NoneType
from typing import Any, TypeVar

import dagster as dg

from cc_dagster.api.crawls import list_crawls_async
from cc_dagster.core.concurrency import run_blocking
from cc_dagster.core.errors import CommonCrawlError, IncompleteError, InputError
from cc_dagster.core.events import OnEvent, Progress
from cc_dagster.core.history import Point, add_up_histories
from cc_dagster.core.reports.download import Report
from cc_dagster.core.settings import Settings
from cc_dagster.core.sharding import ShardPlan
from cc_dagster.orchestration.failures import (
    DagsterExecutionInterruptedError,
    can_pass,
    failure_metadata,
    to_failure,
)
from cc_dagster.orchestration.metadata.chart import chart_markdown
from cc_dagster.orchestration.metadata.downloads import transfer_metadata
from cc_dagster.orchestration.metadata.values import Metadata, in_display_order
from cc_dagster.orchestration.monitor import StepMonitor
from cc_dagster.orchestration.partitions import CRAWLS, add_crawls, crawl_of, crawl_partitions
from cc_dagster.orchestration.work.base import Work
from cc_dagster.store import open_store
from cc_dagster.store.base import Store
from cc_dagster.store.errors import storage_errors

T = TypeVar("T")
Context = dg.AssetExecutionContext | dg.OpExecutionContext

_STOPPED = "Stopped early. What was finished is kept, so re-execute the run to continue."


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
    ) -> None:
        self.context = context.op_execution_context
        self.asset = asset or _only_asset(self.context)
        self.work: Work[Any] | None = None  # once known, it adds its request and stats to a failure
        self._destination, self._make_settings = destination, make_settings
        self._monitor = StepMonitor(self.context, self.announce, self._observe_now)

    @cached_property
    def settings(self) -> Settings:
        return self._make_settings()

    @cached_property
    def store(self) -> Store:
        return open_store(self._destination, self.settings)

    @property
    def partition(self) -> str:
        if not self.context.has_partition_key:
            raise InputError(
                "This run has no partition, so it names no crawl. Choose one in the launchpad, or pass "
                "--partition: a crawl such as CC-MAIN-2024-22, or for news a month such as 2024-05."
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
        self._monitor.job_report = None
        return run_blocking(start, self._monitor.on_event)

    def announce(self, start: Progress | ShardPlan) -> None:
        if self.work and (line := self.work.opening(start)):
            self.context.log.info(line)

    def materialize(self, work: Work[Any]) -> dg.MaterializeResult[Any]:
        self.work = work
        return self.present(work, self.run(work.run))

    def present(
        self, work: Work[T], result: T, shards: Sequence[list[Point]] = ()
    ) -> dg.MaterializeResult[Any]:
        """The materialization of a complete job. `shards` has the history of each step that shared it."""
        with storage_errors(self.store):
            outcome = work.outcome(result)
        metadata = {"summary": outcome.summary} | work.request() | work.stats(result) | outcome.metadata
        metadata |= self._chart(shards) | ({"shards": len(shards)} if shards else {})
        return dg.MaterializeResult(
            asset_key=self.asset,
            value=outcome.value if self._takes_a_value() else None,
            metadata=in_display_order(metadata),
            data_version=dg.DataVersion(outcome.data_version),
        )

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
                    "`cc-dagster crawls --refresh` asks it again and lists them all."
                )

    def _takes_a_value(self) -> bool:
        """A multi-asset that is declared with specs has outputs of the type Nothing, and refuses one."""
        if not (self.asset and self._is_in_a_run()):
            return True
        output = self.context.op_def.outs[self.context.output_for_asset_key(self.asset)]
        return getattr(output.dagster_type, "typing_type", Any) is not NoneType

    def _stats(self, report: object) -> Metadata:
        report = report or self._monitor.job_report
        stats = (self.work.request() if self.work else {}) | self._chart()
        if download := report if isinstance(report, Report) else self._monitor.download:
            stats |= transfer_metadata(download)
        if self.work and report and type(report) is not Report:
            stats |= self.work.stats(report)
        return stats

    def _chart(self, shards: Sequence[list[Point]] = ()) -> Metadata:
        points = add_up_histories([*shards, self._monitor.history.points])
        has_downloaded = self._monitor.download or len(points) > 1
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

    def _observe_now(self, description: str, metadata: Metadata) -> None:
        """`context.log_event` would hold the observation back until the step ends."""
        if self.asset:
            run = {"run": dg.MetadataValue.dagster_run(self.context.run_id)}
            observation = self._observation(self.asset, description, metadata | run)
            self.context.instance.report_runless_asset_event(observation)

    def _observation(self, asset: dg.AssetKey, description: str, metadata: Metadata) -> dg.AssetObservation:
        """The UI renders `description` as markdown, so text from servers belongs in `metadata`."""
        partition = self.context.partition_key if self.context.has_partition_key else None
        return dg.AssetObservation(asset, description, in_display_order(metadata), partition)


def _only_asset(context: dg.OpExecutionContext) -> dg.AssetKey | None:
    try:
        return context.asset_key
    except dg.DagsterError:  # an op, or a step with several assets
        return None
