"""The counts of a run for pages, turned into its report and its progress."""

import time
from collections import Counter, deque
from dataclasses import replace

from cc_dagster.core.events import Progress
from cc_dagster.core.progress import PROGRESS_EVERY
from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.transfer.origin import Origin
from cc_dagster.transfer.retrying import Traffic
from cc_dagster.transfer.waits import Wait, current_wait

_SPEED_SAMPLES = 60


class PageCounts:
    """`known` is what the report has besides these counts. `index_requests` is None during the scan."""

    def __init__(self, origin: Origin, known: PagesReport) -> None:
        self.known = known
        self.traffic = Traffic()
        self.pieces = self.pieces_done = 0
        self.index_requests: int | None = None
        self.outcomes: Counter[str] = Counter()
        self.failures: dict[str, str] = {}
        self.missing: dict[str, str] = {}
        self.waiting_for_others = False
        self._budget = origin.budget
        self._started = time.monotonic()
        self._samples = deque([(self._started, 0, 0)], maxlen=_SPEED_SAMPLES)
        self._position = (0, 0)
        self._last_progress_at = time.time()

    def report(self, *, with_pages: bool = True) -> PagesReport:
        """`with_pages` names each failed page, which is too much to do twice a second."""
        traffic = self.traffic
        seconds = time.monotonic() - self._started
        return replace(
            self.known,
            files_downloaded=self.outcomes["fetched"],
            files_adopted=self.outcomes["copied"],
            files_skipped=self.outcomes["skipped"],
            files_failed=len(self.failures),
            files_missing=len(self.missing),
            bytes_downloaded=traffic.bytes_downloaded,
            bytes_resumed=traffic.bytes_resumed,
            requests=traffic.requests,
            index_requests=traffic.requests if self.index_requests is None else self.index_requests,
            retries=traffic.retries.total(),
            retries_by_reason=dict(traffic.retries),
            max_attempts=traffic.max_attempts,
            backoff_seconds=round(traffic.backoff_seconds, 3),
            blocked_seconds=round(self._budget.blocked_seconds, 3),
            seconds=round(seconds, 3),
            throughput_mb_s=round(traffic.bytes_downloaded / 1e6 / max(seconds, 1e-3), 3),
            failures=dict(sorted(self.failures.items())) if with_pages else {},
            missing=dict(sorted(self.missing.items())) if with_pages else {},
        )

    def progress(self) -> Progress:
        report = self.report(with_pages=False)
        is_scanning = self.index_requests is None
        worked = self.pieces_done if is_scanning else report.files_downloaded
        done = (
            self.pieces_done
            if is_scanning
            else self.outcomes.total() + len(self.failures) + len(self.missing)
        )
        report = replace(report, files_selected=self.pieces) if is_scanning else report
        now = time.monotonic()
        (then, bytes_then, worked_then) = self._samples[0]
        if self._position != (report.bytes_downloaded, done) or self.waiting_for_others:
            self._position = (report.bytes_downloaded, done)
            self._last_progress_at = time.time()
        self._samples.append((now, report.bytes_downloaded, worked))
        seconds = max(now - then, 1e-3)
        left = report.files_selected - done
        wait = current_wait(self._budget, self.traffic)
        wait = wait or (
            Wait("waiting for another process with the same query") if self.waiting_for_others else None
        )
        return Progress(
            stage="index" if is_scanning else "download",
            unit="pieces of the index" if is_scanning else "pages",
            report=report,
            files_done=done,
            bytes_per_second=(report.bytes_downloaded - bytes_then) / seconds,
            seconds_left=left * seconds / (worked - worked_then) if worked > worked_then else None,
            transfers={},
            waiting=wait.reason if wait else None,
            waiting_until=wait.until if wait else None,
            blocked=bool(wait and wait.blocked),
            last_error=self.traffic.last_error,
            last_progress_at=self._last_progress_at,
        )

    @property
    def has_begun(self) -> bool:
        """False for a query that was refused at once, which must leave no alarm behind."""
        is_slow = time.monotonic() - self._started > PROGRESS_EVERY
        return bool(is_slow or self.pieces or self.index_requests is not None or self.traffic.retries)

    def start_over(self) -> None:
        """The hits have changed. What was sent and received still counts."""
        self.index_requests = None
        self.outcomes.clear()
        self.failures.clear()
        self.missing.clear()

    def end_scan(self) -> None:
        self.index_requests = self.traffic.requests
        self._samples = deque([(time.monotonic(), self.traffic.bytes_downloaded, 0)], maxlen=_SPEED_SAMPLES)
