"""A run's counts, turned into its report and its progress."""

import time
from collections import Counter, deque
from collections.abc import Mapping

from cc_dagster.core.events import FileDone, Progress
from cc_dagster.core.reports.download import Report
from cc_dagster.core.wording import plural
from cc_dagster.transfer.budget import Budget
from cc_dagster.transfer.partial import Partial
from cc_dagster.transfer.retrying import Traffic

_SPEED_SAMPLES = 60


class Tally:
    def __init__(self, budget: Budget, *, listed: int, selected: int, lacking: int) -> None:
        self.traffic = Traffic()
        self.outcomes = Counter(skipped=selected - lacking)
        self.failures: dict[str, str] = {}
        self.in_flight: dict[str, Partial] = {}
        self.waiting_for_others = False
        self._budget, self._listed, self._selected = budget, listed, selected
        self._started = time.monotonic()
        self._samples = deque([(self._started, 0)], maxlen=_SPEED_SAMPLES)
        self._sized_files = self._sized_bytes = 0

    def count(self, done: FileDone, size: int | None) -> None:
        self.outcomes[done.outcome] += 1
        if done.error:
            self.failures[done.path] = done.error
        if size is not None:
            self._sized_files, self._sized_bytes = self._sized_files + 1, self._sized_bytes + size

    def bytes_left(self) -> float | None:
        """Estimated from the sizes seen so far."""
        sized = [(held, size) for held, size in self._transfers().values() if size is not None]
        if not (files := self._sized_files + len(sized)):
            return None
        mean = (self._sized_bytes + sum(size for _, size in sized)) / files
        unseen = self._selected - self.outcomes.total() - len(sized)
        return max(0.0, mean * unseen + sum(size - held for held, size in sized))

    def report(self, data_version: str | None = None) -> Report:
        traffic, seconds = self.traffic, time.monotonic() - self._started
        return Report(
            files_listed=self._listed,
            files_selected=self._selected,
            files_downloaded=self.outcomes["downloaded"],
            files_skipped=self.outcomes["skipped"],
            files_adopted=self.outcomes["adopted"],
            files_failed=self.outcomes["failed"],
            bytes_downloaded=traffic.bytes_downloaded,
            bytes_resumed=traffic.bytes_resumed,
            requests=traffic.requests,
            retries=traffic.retries.total(),
            retries_by_reason=dict(traffic.retries),
            max_attempts=traffic.max_attempts,
            backoff_seconds=round(traffic.backoff_seconds, 3),
            blocked_seconds=round(self._budget.blocked_seconds, 3),
            seconds=round(seconds, 3),
            throughput_mb_s=round(traffic.bytes_downloaded / 1e6 / max(seconds, 1e-3), 3),
            data_version=data_version,
            failures=dict(self.failures),
        )

    def progress(self) -> Progress:
        now, downloaded = time.monotonic(), self.traffic.bytes_downloaded
        then, downloaded_then = self._samples[0]
        self._samples.append((now, downloaded))
        speed = (downloaded - downloaded_then) / max(now - then, 1e-3)
        left = 0.0 if self.outcomes.total() == self._selected else self.bytes_left()
        return Progress(
            report=self.report(),
            files_done=self.outcomes.total(),
            bytes_per_second=speed,
            seconds_left=left / speed if left and speed else None if left else left,
            waiting=self._waiting(),
            transfers=self._transfers(),
        )

    def _transfers(self) -> Mapping[str, tuple[int, int | None]]:
        return {
            key: (part.size, part.version.size if part.version else None)
            for key, part in self.in_flight.items()
        }

    def _waiting(self) -> str | None:
        reasons = [self._budget.waiting()]
        if asleep := +self.traffic.backing_off:
            reasons.append(f"{plural(asleep.total(), 'file')} backing off ({', '.join(sorted(asleep))})")
        if self.waiting_for_others:
            reasons.append("waiting for files that another process is fetching")
        return "; ".join(filter(None, reasons)) or None
