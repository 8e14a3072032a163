"""Following a job's events inside a step: logging them, and keeping its history."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

import dagster as dg

from cc_dagster.core.events import STUCK_AFTER, Event, FileDone, Notice, Progress
from cc_dagster.core.wording import human_duration
from cc_dagster.jobs.history import History
from cc_dagster.orchestration.advice import for_dagster
from cc_dagster.orchestration.metadata.values import Metadata

_FIRST_LOG_AFTER = 10.0
_LOG_EVERY = 60.0
_CHECK_RUN_EVERY = 2.0
_OBSERVE_TROUBLE_EVERY = 1800.0
_MOST_FAILURES_LOGGED = 50
_STATES = {
    "blocked": "Blocked by the origin's firewall. The run is waiting for the block to lift.",
    "stuck": f"Stuck: no progress for {human_duration(STUCK_AFTER)}. The run keeps trying.",
    "running": "Making progress again.",
}
_ENDED = (dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED, dg.DagsterRunStatus.CANCELING)


class StepMonitor:
    """Turns a job's events into the step's log, and stops the step once its run has ended.

    `announce` gets the report of the first progress, and `observe(description, metadata)` of trouble.

    `show_trouble` gets the trouble every few seconds while it lasts, and None when it ends. `warn` gets
    each notice.
    """

    def __init__(
        self,
        context: dg.OpExecutionContext,
        announce: Callable[[object], None],
        observe: Callable[[str, Metadata], None],
        show_trouble: Callable[[Metadata | None], None],
        warn: Callable[[str], None],
    ) -> None:
        self._warn = warn
        self._show_trouble = show_trouble
        self._trouble: Metadata | None = None
        self._context = context
        self._announce = announce
        self._observe = observe
        self._has_announced = False
        self.history = History()
        self.has_downloaded = False
        self._failures_logged = 0
        self._state = "running"
        self._state_observed = 0.0
        self._next_log = time.monotonic() + _FIRST_LOG_AFTER
        self._next_check = time.monotonic() + _CHECK_RUN_EVERY

    def on_event(self, event: Event) -> None:
        if isinstance(event, Progress):
            self._on_progress(event)
        elif isinstance(event, Notice):
            self._warn(event.message)
        else:
            self._on_file(event)
        if time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + _CHECK_RUN_EVERY
            self._stop_if_run_ended()
            if self._trouble:
                self._show_trouble(self._trouble)

    def _on_progress(self, progress: Progress) -> None:
        if not self._has_announced and progress.stage != "list":
            self._has_announced = True
            self._announce(progress.job_report or progress.report)
        if progress.stage == "download":
            self.has_downloaded = True
            self.history.add(progress.report)
        if time.monotonic() >= self._next_log:
            self._next_log = time.monotonic() + _LOG_EVERY
            self._context.log.info(str(progress))
        self._observe_trouble(progress)

    def _observe_trouble(self, progress: Progress) -> None:
        """When trouble begins, now and then while it lasts, and when it ends."""
        state = "blocked" if progress.blocked else "stuck" if progress.stuck else "running"
        is_due = state != "running" and time.monotonic() > self._state_observed + _OBSERVE_TROUBLE_EVERY
        if state != self._state or is_due:
            self._state = state
            self._state_observed = time.monotonic()
            until = progress.waiting_until and datetime.fromtimestamp(progress.waiting_until, UTC)
            details = {
                "summary": str(progress),
                "state": state,
                "waiting_until": until and dg.MetadataValue.timestamp(until),
                "last_error": progress.last_error,
            }
            details = {name: value for name, value in details.items() if value}
            self._observe(_STATES[state], details)
            partition = f"{self._context.partition_key}: " if self._context.has_partition_key else ""
            self._trouble = None if state == "running" else details | {"summary": partition + _STATES[state]}
            self._show_trouble(self._trouble)

    def _on_file(self, done: FileDone) -> None:
        if done.error and self._failures_logged < _MOST_FAILURES_LOGGED:
            self._failures_logged += 1
            is_last = self._failures_logged == _MOST_FAILURES_LOGGED
            rest = " Further failures are only in the manifest." if is_last else ""
            self._context.log.warning(for_dagster(f"Failed: {done.path}: {done.error}.{rest}"))

    def _stop_if_run_ended(self) -> None:
        """A step outlives a run worker that was killed, and on a remote worker gets no signal."""
        run = self._context.instance.get_run_by_id(self._context.run_id)
        if run and run.status in _ENDED:
            self._next_check = float("inf")
            raise dg.DagsterExecutionInterruptedError("The run has ended, so this step stops too.")
