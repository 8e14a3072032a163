"""Recording a run of any job: its heartbeat while it works, and its rows in the table of runs."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Collection, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import CommonCrawlError, InputError
from cc_dagster.core.events import Event, FileDone, Notice, OnEvent, Progress
from cc_dagster.core.progress import ListCounts
from cc_dagster.core.wording import printable
from cc_dagster.jobs.heartbeats import (
    Heartbeat,
    beat_interval,
    delete_heartbeats,
    forget_earlier_tries,
    new_heartbeat_name,
    write_heartbeat,
)
from cc_dagster.jobs.job import Job, JobReport, Run, Shard
from cc_dagster.jobs.run_table import NO_TRAFFIC, write_rows
from cc_dagster.store.layout import Layout, read_layout
from cc_dagster.store.targets import Target, clear_removed

# Other jobs get their files through a download, which has a row of its own.
KINDS_THAT_REQUEST = ("download", "pages")

_LOOK_EVERY = 0.5
_LAST_WRITE_PATIENCE = 30.0


class RunRecord:
    """Nothing is written until the destination has a layout."""

    def __init__(
        self, job: Job[Any], target: Target, emit: OnEvent, run_id: str, shard: Shard | None
    ) -> None:
        self.shard = shard and f"{shard[0]}/{shard[1]}"
        self.run: Run | None = None
        self._job = job
        self._store = job.store
        self._target = target
        self._emit = emit
        self._first_beat = Heartbeat.first(target, run_id)
        self._name = new_heartbeat_name()
        self._reads: Collection[Target] = ()
        self._layout: Layout | None = None
        self._progress: Progress | None = None
        self._last_progress_at = time.time()
        self._last_error: str | None = None
        self._saving = asyncio.Lock()
        self._has_written = False
        self._has_warned = False

    @contextlib.asynccontextmanager
    async def recording(self) -> AsyncIterator[None]:
        """A run that completes also clears the record that its target was removed."""
        beating = asyncio.create_task(self._keep_beating())
        failure = None
        try:
            yield
        except BaseException as error:
            failure = error
            raise
        finally:
            beating.cancel()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LAST_WRITE_PATIENCE):
                    await asyncio.wait([beating])
                    await self._end(failure)

    async def declare_reads(self, targets: Collection[Target]) -> None:
        """Returns once a removal can see that these are in use."""
        self._reads = targets
        if targets:
            await self._save("unfinished")

    def note(self, event: Event) -> None:
        if isinstance(event, Progress):
            if event.last_progress_at is not None:
                self._last_progress_at = event.last_progress_at
            self._progress = event
            self._last_error = event.last_error or self._last_error
        elif isinstance(event, FileDone) and event.error:
            self._last_error = f"{event.path}: {event.error}"

    async def _keep_beating(self) -> None:
        due = 0.0
        shown = None
        while True:
            await asyncio.sleep(_LOOK_EVERY if self._has_written else _LOOK_EVERY / 5)
            trouble = self._progress and (self._progress.blocked, bool(self._last_error))
            if time.monotonic() >= due or trouble != shown:
                await self._save("unfinished")
                due = time.monotonic() + (beat_interval(self._store) if self._has_written else _LOOK_EVERY)
                shown = trouble

    async def _end(self, error: BaseException | None) -> None:
        was_refused = isinstance(error, InputError) and not self._progress
        if was_refused and not self._has_written:
            return
        if isinstance(error, Exception):
            # A mistyped crawl is never run again, so its heartbeat would be an alarm for good.
            await self._save("failed", error, keep_heartbeat=not was_refused)
        else:
            await self._save("interrupted" if error else "complete", keep_heartbeat=False)

    async def _save(
        self, outcome: str, error: Exception | None = None, *, keep_heartbeat: bool = True
    ) -> None:
        """The job goes on even if its record cannot be written."""
        async with self._saving:
            reports = self._reports()
            heartbeat = self._heartbeat(reports, error)
            rows = self._rows(reports, heartbeat, outcome)
            try:
                await offload(self._write, heartbeat, rows, outcome, keep_heartbeat)
            except (OSError, CommonCrawlError) as problem:
                if isinstance(problem, OSError) and not self._has_warned:
                    self._has_warned = True
                    self._emit(
                        Notice(f"Could not record this run in the table of runs: {printable(problem)}")
                    )

    def _write(self, heartbeat: Heartbeat, rows: list[dict[str, Any]], outcome: str, keep: bool) -> None:
        store = self._store
        self._layout = self._layout or read_layout(store)
        if not self._layout:
            return
        if not self._has_written:
            store.prepare()
        try:
            write_rows(store, self._layout, self._name, rows)
        finally:  # on a full disk, what can be deleted still must be
            if not self._has_written or outcome != "unfinished":
                forget_earlier_tries(store, heartbeat)
            self._has_written = True
            if keep:
                write_heartbeat(store, self._name, heartbeat)
            else:
                delete_heartbeats(store, [self._name])
            if outcome == "complete" and self.shard != "plan":
                clear_removed(store, heartbeat.targets)

    def _reports(self) -> Mapping[Target, JobReport | None]:
        by_target = self._job.reports_by_target()
        if by_target:
            return by_target
        report = self._job.report()
        if not report and self._progress and self._target.kind in KINDS_THAT_REQUEST:
            report = self._progress.report  # that of getting the list
        return {self._target: report}

    def _rows(
        self, reports: Mapping[Target, JobReport | None], heartbeat: Heartbeat, outcome: str
    ) -> list[dict[str, Any]]:
        now = datetime.now(UTC)
        of_run = {
            "run_id": heartbeat.run_id,
            "shard": self.shard,
            "host": heartbeat.host,
            "started_at": datetime.fromtimestamp(heartbeat.started_at, UTC),
            "heartbeat_at": now,
            "finished_at": None if outcome == "unfinished" else now,
            "outcome": outcome,
            "failure_kind": heartbeat.failure_kind,
            "error": heartbeat.failure_kind and heartbeat.last_error,
            "last_error": self._last_error,
        }
        # A new destination gets no row for a plan, so the last step of a sharded run has its lists.
        is_handed_on = self.shard == "plan" and outcome == "complete"
        rows: list[dict[str, Any]] = []
        for target, report in reports.items():
            values = report.as_dict() if report else {}
            row = {"seconds": now.timestamp() - heartbeat.started_at, **NO_TRAFFIC, **values}
            lists = ListCounts() if rows or is_handed_on else self._job.list_counts
            row["report"] = json.dumps(_without_lists(values) | lists.as_dict(), default=str)
            rows.append(row | target._asdict() | of_run)
        requests_sent = self.run.requests_sent if self.run else 0
        rows[0]["list_requests"] = max(0, requests_sent - sum(row["requests"] for row in rows))
        return rows

    def _heartbeat(self, targets: Collection[Target], error: Exception | None) -> Heartbeat:
        progress = self._progress
        return replace(
            self._first_beat,
            crawls=[(target.crawl, target.subset) for target in targets],
            reads=list(self._reads),
            shard=self.shard,
            heartbeat_at=time.time(),
            last_progress_at=self._last_progress_at,
            progress=progress.position if progress else None,
            waiting=progress.waiting if progress and not error else None,
            waiting_until=progress.waiting_until if progress and not error else None,
            blocked=bool(progress and progress.blocked),
            last_error=printable(error, 1000) if error else self._last_error,
            failure_kind=_failure_kind(error),
        )


def _failure_kind(error: Exception | None) -> str | None:
    if error is None:
        return None
    return error.kind if isinstance(error, CommonCrawlError) else "unexpected"


def _without_lists(report: Mapping[str, Any]) -> dict[str, Any]:
    """The manifest has the failed keys, and a line of an exclusion file can tell who asked for a takedown."""
    return {
        name: _without_lists(value) if name == "download" and value else value
        for name, value in report.items()
        if name not in ("failures", "missing", "preview", "exclusions_unmatched")
    }
