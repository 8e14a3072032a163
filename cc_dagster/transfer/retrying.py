"""The retry loop, and the counts that it keeps."""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from cc_dagster.transfer.backoff import LONG_WAIT, backoff_delay, should_wake
from cc_dagster.transfer.failures import Blocked, Damaged, FileFailed, Retryable
from cc_dagster.transfer.origin import Origin

T = TypeVar("T")

_TRIES_WHEN_DAMAGED = 3
_POLL_SECONDS = 1.0


@dataclass
class Traffic:
    """The totals of one run."""

    requests: int = 0
    retries: Counter[str] = field(default_factory=Counter)
    max_attempts: int = 0
    bytes_downloaded: int = 0
    bytes_resumed: int = 0
    backoff_seconds: float = 0.0
    backing_off: Counter[str] = field(default_factory=Counter)  # files asleep now, by reason

    def count_request(self) -> None:
        self.requests += 1


class Retrier:
    """One file's tries, which may span several steps. `announce` hears of errors 1, 2, 4, 8 and so on."""

    def __init__(
        self, origin: Origin, traffic: Traffic, announce: Callable[[str], None] | None = None
    ) -> None:
        self.origin, self.traffic, self._announce = origin, traffic, announce
        self.attempts = 0
        self.backoff_seconds = 0.0
        self._errors = self._errors_in_a_row = self._damaged = 0
        self._woken = False

    def made_progress(self) -> None:
        self._errors_in_a_row, self._woken = 0, False

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        self.attempts = max(1, self.attempts)
        while True:
            self.traffic.max_attempts = max(self.traffic.max_attempts, self.attempts)
            try:
                return await attempt()
            except Retryable as failure:
                reason, blocked = failure.reason, isinstance(failure, Blocked)
                if not blocked:
                    self._charge(failure)
            self.traffic.retries[reason] += 1
            if not blocked:
                await self._back_off(reason)
            self.attempts += 1

    def _charge(self, failure: Retryable) -> None:
        self._errors += 1
        self._errors_in_a_row += 1
        self._damaged += isinstance(failure, Damaged)
        if self._damaged >= _TRIES_WHEN_DAMAGED:
            raise FileFailed(f"bad at the origin in {self._damaged} tries: {failure}") from None
        if self._errors > self.origin.settings.retries:
            raise FileFailed(f"gave up after {self._errors - 1:,} retries: {failure}") from None
        if self._announce and self._errors.bit_count() == 1:
            self._announce(str(failure))

    async def _back_off(self, reason: str) -> None:
        clock, settings = self.origin.clock, self.origin.settings
        delay = min(backoff_delay(self._errors_in_a_row, settings, clock.random), self.origin.patience())
        started, slept = clock.now(), 0.0
        self.traffic.backing_off[reason] += 1
        try:
            while (left := delay - slept) > 0:
                if (
                    should_wake(slept=slept, left=left, woken_before=self._woken, settings=settings)
                    and self.origin.budget.last_success() > started
                ):
                    self._woken = True
                    return
                step = _POLL_SECONDS if left > LONG_WAIT else left
                await clock.sleep(step)
                slept += step
                self.backoff_seconds += step
                self.traffic.backoff_seconds += step
        finally:
            self.traffic.backing_off[reason] -= 1
