"""A run's counts, turned into its report and its progress."""

import time
from collections import Counter, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from cc_dagster.core.events import FileDone, Progress
from cc_dagster.core.reports.download import Report
from cc_dagster.crawls.keys import crawl_subset_of
from cc_dagster.mirror.order import DownloadOrder
from cc_dagster.mirror.plan import DownloadPlan
from cc_dagster.store.targets import Target
from cc_dagster.transfer.budget import Budget
from cc_dagster.transfer.partial import Partial
from cc_dagster.transfer.retrying import Traffic
from cc_dagster.transfer.waits import current_wait

_SPEED_SAMPLES = 60


@dataclass
class _CrawlCounts:
    """A user's list can span crawls, and each has its own row in the table of runs."""

    selected: int
    outcomes: Counter[str]
    traffic: Traffic = field(default_factory=Traffic)


class DownloadCounts:
    def __init__(self, budget: Budget, order: DownloadOrder, plan: DownloadPlan) -> None:
        self.failures: dict[str, str] = {}
        self.missing: dict[str, str] = {}
        self.in_flight: dict[str, Partial] = {}
        self.waiting_for_others = False
        self.data_version: str | None = None
        self.outcomes = Counter(skipped=len(plan.selected) - len(plan.lacking))
        self._budget = budget
        self._order = order
        self._plan = plan
        lacking = Counter(map(crawl_subset_of, plan.lacking))
        self._crawls = {
            crawl_subset: _CrawlCounts(len(keys), Counter(skipped=len(keys) - lacking[crawl_subset]))
            for crawl_subset, keys in plan.keys_by_crawl_subset.items()
        }
        self._fetched: dict[str, str] = {}  # the outcome of each key that this run dealt with
        self._started = time.monotonic()
        self._samples = deque([(self._started, 0)], maxlen=_SPEED_SAMPLES)
        self._sized_files = self._sized_bytes = 0
        self._last_progress_at = time.time()
        self._last_failure = 0.0, ""

    def traffic_of(self, key: str) -> Traffic:
        return self._crawls[crawl_subset_of(key)].traffic

    def count(self, done: FileDone, size: int | None, *, allowed_missing: bool) -> None:
        self._fetched[done.path] = outcome = "missing" if allowed_missing else done.outcome
        self._add(done.path, outcome, 1)
        self._last_progress_at = time.time()
        if done.error:
            (self.missing if allowed_missing else self.failures)[done.path] = done.error
            self._last_failure = self._budget.clock.now(), f"{done.path}: {done.error}"
        if size is not None:
            self._sized_files += 1
            self._sized_bytes += size

    def count_lost(self, key: str, problem: str) -> None:
        """A file that was counted as being there has failed after all."""
        self._add(key, self._fetched.get(key, "skipped"), -1)
        self._add(key, "failed", 1)
        self.missing.pop(key, None)
        self.failures[key] = problem

    def has_received_anything(self) -> bool:
        files = self.outcomes["downloaded"] + self.outcomes["adopted"]
        return files > 0 or any(crawl.traffic.bytes_downloaded for crawl in self._crawls.values())

    def bytes_left(self) -> float | None:
        """Estimated from the sizes seen so far."""
        sized = [(held, size) for held, size in self._transfers().values() if size is not None]
        files = self._sized_files + len(sized)
        if not files:
            return None
        mean = (self._sized_bytes + sum(size for _, size in sized)) / files
        unseen = len(self._plan.selected) - self.outcomes.total() - len(sized)
        return max(0.0, mean * unseen + sum(size - held for held, size in sized))

    def report(self) -> Report:
        return self._report(self._crawls.values(), self.failures, self.missing)

    def reports_by_crawl(self) -> dict[Target, Report]:
        """Without the keys of failed and missing files."""
        return {
            Target("download", *crawl_subset): self._report([counts], {}, {})
            for crawl_subset, counts in self._crawls.items()
        }

    def progress(self) -> Progress:
        now = time.monotonic()
        traffic = _add_up([crawl.traffic for crawl in self._crawls.values()])
        if traffic.bytes_downloaded > self._samples[-1][1]:
            self._last_progress_at = time.time()
        then, downloaded_then = self._samples[0]
        self._samples.append((now, traffic.bytes_downloaded))
        speed = (traffic.bytes_downloaded - downloaded_then) / max(now - then, 1e-3)
        left = 0.0 if self.outcomes.total() == len(self._plan.selected) else self.bytes_left()
        wait = current_wait(self._budget, traffic)
        others = "waiting for files that another process is fetching" if self.waiting_for_others else None
        reasons = (wait and wait.reason), others, self._order.store.waiting
        all_are_asleep = 0 < len(self.in_flight) <= traffic.backing_off.total()
        is_halted = (wait and wait.blocked) or all_are_asleep or self._order.store.waiting
        handover = self._order.handover
        return Progress(
            report=self.report(),
            files_done=self.outcomes.total(),
            bytes_per_second=speed,
            seconds_left=0.0 if left == 0 else left / speed if left and speed and not is_halted else None,
            waiting="; ".join(reason for reason in reasons if isinstance(reason, str)) or None,
            transfers=self._transfers(),
            waiting_until=wait.until if wait else None,
            blocked=bool(wait and wait.blocked),
            last_error=max(self._last_failure, (traffic.last_error_at or 0, traffic.last_error or ""))[1]
            or None,
            last_progress_at=max(self._last_progress_at, handover.last_work_at if handover else 0),
        )

    def _add(self, key: str, outcome: str, count: int) -> None:
        self.outcomes[outcome] += count
        self._crawls[crawl_subset_of(key)].outcomes[outcome] += count

    def _report(
        self, crawls: Collection[_CrawlCounts], failures: Mapping[str, str], missing: Mapping[str, str]
    ) -> Report:
        traffic = _add_up([crawl.traffic for crawl in crawls])
        seconds = time.monotonic() - self._started
        outcomes = sum((crawl.outcomes for crawl in crawls), Counter[str]())
        return Report(
            files_listed=len(self._order.listed),
            files_selected=sum(crawl.selected for crawl in crawls),
            files_downloaded=outcomes["downloaded"],
            files_skipped=outcomes["skipped"],
            files_adopted=outcomes["adopted"],
            files_failed=outcomes["failed"],
            files_missing=outcomes["missing"],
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
            data_version=self.data_version,
            failures=dict(failures),
            missing=dict(missing),
        )

    def _transfers(self) -> Mapping[str, tuple[int, int | None]]:
        return {
            key: (part.size, part.version.size if part.version else None)
            for key, part in self.in_flight.items()
        }


def _add_up(parts: list[Traffic]) -> Traffic:
    if len(parts) == 1:
        return parts[0]
    latest = max(parts, key=lambda part: part.last_error_at or 0, default=Traffic())
    return Traffic(
        requests=sum(part.requests for part in parts),
        retries=sum((part.retries for part in parts), Counter()),
        max_attempts=max((part.max_attempts for part in parts), default=0),
        bytes_downloaded=sum(part.bytes_downloaded for part in parts),
        bytes_resumed=sum(part.bytes_resumed for part in parts),
        backoff_seconds=sum(part.backoff_seconds for part in parts),
        backing_off=sum((part.backing_off for part in parts), Counter()),
        retry_times={file: due for part in parts for file, due in part.retry_times.items()},
        last_error=latest.last_error,
        last_error_at=latest.last_error_at,
    )
