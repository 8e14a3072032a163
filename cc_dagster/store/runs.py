"""Recording a run of any job: its heartbeat while it works, and its rows in the table of runs."""

import asyncio
import contextlib
import json
import os
import time
import uuid
from collections.abc import AsyncIterator, Callable, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, Protocol, TypeVar

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import CommonCrawlError, InputError
from cc_dagster.core.events import Event, FileDone, Notice, OnEvent, Progress
from cc_dagster.core.sharding import Shard
from cc_dagster.core.wording import printable
from cc_dagster.store.base import Store
from cc_dagster.store.heartbeats import (
    Heartbeat,
    delete_heartbeats,
    read_heartbeats,
    this_machine,
    write_heartbeat,
)
from cc_dagster.store.holdings import Target
from cc_dagster.store.layout import Layout, read_layout
from cc_dagster.store.removals import clear_removed
from cc_dagster.store.run_table import NO_TRAFFIC, write_rows

_LOOK_EVERY = 0.5
_BEAT_EVERY_ON_DISK, _BEAT_EVERY_IN_BUCKET = 3.0, 10.0
_LAST_WRITE_PATIENCE = 30.0
# Other jobs get their files through a download, which has a row of its own.
_KINDS_THAT_REQUEST = ("download", "pages")
_current: ContextVar["RunRecord | None"] = ContextVar("run_record", default=None)


class AnyReport(Protocol):
    def as_dict(self) -> dict[str, Any]: ...


Result = TypeVar("Result", bound=AnyReport)


@contextlib.asynccontextmanager
async def record_run(
    store: Store,
    target: Target,
    emit: OnEvent,
    *,
    run_id: str | None = None,
    shard: Shard | None = None,
    dry_run: bool = False,
) -> AsyncIterator["RunRecord"]:
    """Wrap a job in this, send its events to `record.emit`, and pass its report to `record.finish`.

    Nothing is written for a dry run, nor until the destination has a layout. A run that completes
    also clears the record that its target was removed.
    """
    record = RunRecord(store, target, emit, run_id or str(uuid.uuid4()), shard)
    store.report_outages_to(emit)
    if dry_run:
        yield record
        return
    beating, failure = asyncio.create_task(record._keep_beating()), None
    outer = _current.get()
    _current.set(record)
    try:
        yield record
    except BaseException as error:
        failure = error
        raise
    finally:
        _current.set(outer)
        beating.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_WRITE_PATIENCE):
                await asyncio.wait([beating])
                await record._end(failure)


def count_list_requests(count: int) -> None:
    """Add them to the innermost run that is being recorded, if there is one."""
    if record := _current.get():
        record.list_requests += count


class RunRecord:
    """`list_requests` is for the job to set: requests that its report does not count."""

    def __init__(self, store: Store, target: Target, emit: OnEvent, run_id: str, shard: Shard | None) -> None:
        self.run_id, self.list_requests = run_id, 0
        self._store, self._target, self._forward = store, target, emit
        self._shard = shard and f"{shard[0]}/{shard[1]}"
        self._started = self._last_progress_at = time.time()
        self._name = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:12]}"
        self._layout: Layout | None = None
        self._progress: Progress | None = None
        self._last_error: str | None = None
        self._result: AnyReport | None = None
        self._reports: Callable[[], Mapping[Target, AnyReport]] | None = None
        self._has_written = self._has_warned = False

    def emit(self, event: Event) -> None:
        """Note an event of the job, and pass it on."""
        if isinstance(event, Progress):
            if event.last_progress_at is not None:
                self._last_progress_at = event.last_progress_at
            elif not self._progress or _position(event) != _position(self._progress):
                self._last_progress_at = time.time()
            self._progress, self._last_error = event, event.last_error or self._last_error
        elif isinstance(event, FileDone) and event.error:
            self._last_error = f"{event.path}: {event.error}"
        self._forward(event)

    def finish(self, report: Result) -> Result:
        """The row takes the report's numbers by their names, and keeps all of it as JSON."""
        self._result = report
        return report

    def report_with(self, reports: Callable[[], Mapping[Target, AnyReport]]) -> None:
        """Ask this function for the numbers at each heartbeat, and write a row for each of its targets."""
        self._reports = reports

    async def _keep_beating(self) -> None:
        every = _BEAT_EVERY_ON_DISK if self._store.is_local else _BEAT_EVERY_IN_BUCKET
        due, shown = 0.0, None
        while True:
            await asyncio.sleep(_LOOK_EVERY if self._has_written else _LOOK_EVERY / 5)
            trouble = self._progress and (self._progress.blocked, bool(self._last_error))
            if time.monotonic() >= due or trouble != shown:
                await self._save(self._heartbeat(None), self._rows("unfinished", None))
                due, shown = time.monotonic() + (every if self._has_written else _LOOK_EVERY), trouble

    async def _end(self, error: BaseException | None) -> None:
        was_refused = isinstance(error, InputError) and not (self._progress or self._has_written)
        if was_refused:
            return
        self._result = getattr(error, "report", None) or self._result
        outcome = "failed" if isinstance(error, Exception) else "interrupted" if error else "complete"
        rows = self._rows(outcome, error if isinstance(error, Exception) else None)
        # A mistyped crawl is never run again, so its heartbeat would be an alarm for good.
        is_trouble = outcome == "failed" and (self._progress or not isinstance(error, InputError))
        heartbeat = self._heartbeat(error)
        await self._save(heartbeat, rows, keep_heartbeat=bool(is_trouble))

    async def _save(
        self, heartbeat: Heartbeat, rows: list[dict[str, Any]], *, keep_heartbeat: bool = True
    ) -> None:
        """The job goes on even if its record cannot be written."""
        try:
            await offload(self._write, heartbeat, rows, keep_heartbeat)
        except (OSError, CommonCrawlError) as error:
            if isinstance(error, OSError) and not self._has_warned:
                self._has_warned = True
                self._forward(Notice(f"Could not record this run in the table of runs: {printable(error)}"))

    def _write(self, heartbeat: Heartbeat, rows: list[dict[str, Any]], keep_heartbeat: bool) -> None:
        store = self._store
        self._layout = self._layout or read_layout(store)
        if not self._layout:
            return
        if not self._has_written:
            store.prepare()
        try:
            write_rows(store, self._layout, self._name, rows)
        finally:  # on a full disk, what can be deleted still must be
            self._update_state(heartbeat, rows, keep_heartbeat)

    def _update_state(self, heartbeat: Heartbeat, rows: list[dict[str, Any]], keep_heartbeat: bool) -> None:
        store = self._store
        if not self._has_written or rows[0]["finished_at"]:
            earlier = read_heartbeats(store).items()
            delete_heartbeats(store, [n for n, beat in earlier if heartbeat.repeats(beat) and beat.has_ended])
        self._has_written = True
        if keep_heartbeat:
            write_heartbeat(store, self._name, heartbeat)
        else:
            delete_heartbeats(store, [self._name])
        if rows[0]["outcome"] == "complete":
            clear_removed(
                store, [Target(row["kind"], row["crawl"], row["subset"], row["name"]) for row in rows]
            )

    def _current_reports(self) -> Mapping[Target, AnyReport | None]:
        if self._reports and (reports := self._reports()):
            return reports
        so_far = self._progress.job_report if self._progress else None
        if self._progress and not so_far and self._target.kind in _KINDS_THAT_REQUEST:
            so_far = self._progress.report
        return {self._target: self._result or so_far}

    def _rows(self, outcome: str, error: Exception | None) -> list[dict[str, Any]]:
        now, rows = datetime.now(UTC), list[dict[str, Any]]()
        for target, report in self._current_reports().items():
            values = report.as_dict() if report else {}
            rows.append(
                {"seconds": now.timestamp() - self._started, **NO_TRAFFIC, **values, **target._asdict()}
                | ({} if target.kind in _KINDS_THAT_REQUEST else dict(NO_TRAFFIC))
                | {
                    "run_id": self.run_id,
                    "shard": self._shard,
                    "host": this_machine()[0],
                    "started_at": datetime.fromtimestamp(self._started, UTC),
                    "heartbeat_at": now,
                    "finished_at": None if outcome == "unfinished" else now,
                    "outcome": outcome,
                    "failure_kind": _failure_kind(error),
                    "error": error and printable(error, 1000),
                    "last_error": self._last_error,
                    "list_requests": 0 if rows else self.list_requests,
                    # The manifest has the failed keys, of which there can be 100,000.
                    "report": json.dumps(_without_keys(values), default=str),
                }
            )
        return rows

    def _heartbeat(self, error: BaseException | None) -> Heartbeat:
        progress, (host, pid_namespace) = self._progress, this_machine()
        return Heartbeat(
            kind=self._target.kind,
            crawls=[(target.crawl, target.subset) for target in self._current_reports()],
            name=self._target.name,
            shard=self._shard,
            run_id=self.run_id,
            host=host,
            pid_namespace=pid_namespace,
            pid=os.getpid(),
            started_at=self._started,
            heartbeat_at=time.time(),
            last_progress_at=self._last_progress_at,
            progress=progress.position if progress else None,
            waiting=progress.waiting if progress and not error else None,
            waiting_until=progress.waiting_until if progress and not error else None,
            blocked=bool(progress and progress.blocked),
            last_error=printable(error, 1000) if error else self._last_error,
            failure_kind=_failure_kind(error),
        )


def _position(progress: Progress) -> object:
    return progress.stage, progress.files_done, progress.report.bytes_downloaded, progress.transfers


def _failure_kind(error: BaseException | None) -> str | None:
    if not isinstance(error, Exception):
        return None
    return error.kind if isinstance(error, CommonCrawlError) else "unexpected"


def _without_keys(report: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _without_keys(value) if name == "download" and value else value
        for name, value in report.items()
        if name not in ("failures", "missing")
    }
