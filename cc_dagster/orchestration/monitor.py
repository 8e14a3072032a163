"""Doing the work inside a step: logging it, stopping it, and keeping its stats if it fails."""

import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

import dagster as dg

from cc_dagster.core.concurrency import run_blocking
from cc_dagster.core.errors import CommonCrawlError, IncompleteError
from cc_dagster.core.events import Event, Notice, OnEvent, Progress
from cc_dagster.core.history import History
from cc_dagster.core.reports.download import Report
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.crawls.selection import Selection
from cc_dagster.orchestration.metadata.reports import Metadata, extraction_metadata, transfer_metadata

T = TypeVar("T")

_LOG_EVERY = 60.0
_CHECK_RUN_EVERY = 2.0
_MOST_FAILURES_LOGGED = 50
_ENDED = (dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED, dg.DagsterRunStatus.CANCELING)


@contextlib.contextmanager
def as_failure() -> Iterator[None]:
    """Our errors as one message in the UI."""
    try:
        yield
    except CommonCrawlError as error:
        raise dg.Failure(str(error), allow_retries=isinstance(error, IncompleteError)) from None


class StepMonitor:
    def __init__(self, context: dg.OpExecutionContext, asset: dg.AssetKey, selection: Selection) -> None:
        self._context, self._asset, self._selection = context, asset, selection
        self.history = History()
        self._download: Report | None = None
        self._failures_logged = 0
        self._next_log = time.monotonic() + 10
        self._next_check = time.monotonic() + _CHECK_RUN_EVERY

    def run(self, start: Callable[[OnEvent], Awaitable[T]]) -> T:
        try:
            return run_blocking(start, self._on_event)
        except BaseException as error:
            # A Failure's metadata shows only in the run's log; an observation shows on the asset.
            result = error.report if isinstance(error, IncompleteError) else None
            if metadata := self.metadata(result if isinstance(result, Extraction) else None):
                # Not in the description, which the UI renders as markdown.
                metadata["error"] = str(error) if isinstance(error, CommonCrawlError) else "Stopped early."
                partition = self._context.partition_key
                self._context.log_event(dg.AssetObservation(self._asset, "Incomplete.", metadata, partition))
            raise

    def metadata(self, extraction: Extraction | None = None) -> Metadata:
        download = self._download
        return {
            **(transfer_metadata(download, self._selection, self.history.points) if download else {}),
            **(extraction_metadata(extraction) if extraction else {}),
        }

    def _on_event(self, event: Event) -> None:
        log = self._context.log
        if isinstance(event, Progress):
            if event.stage == "download":
                self._download = event.report
                self.history.add(event.report)
            if time.monotonic() >= self._next_log:
                self._next_log = time.monotonic() + _LOG_EVERY
                log.info(str(event))
        elif isinstance(event, Notice):
            log.warning(event.message)
        elif event.error and self._failures_logged < _MOST_FAILURES_LOGGED:
            self._failures_logged += 1
            last = " Further failures are only in the manifest." * (
                self._failures_logged == _MOST_FAILURES_LOGGED
            )
            log.warning(f"Failed: {event.path}: {event.error}.{last}")
        self._stop_if_run_ended()

    def _stop_if_run_ended(self) -> None:
        """A step outlives a run worker that was killed, and on a remote worker gets no signal."""
        if time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + _CHECK_RUN_EVERY
            run = self._context.instance.get_run_by_id(self._context.run_id)
            if run and run.status in _ENDED:
                self._next_check = float("inf")
                raise dg.DagsterExecutionInterruptedError("The run has ended, so this step stops too.")
