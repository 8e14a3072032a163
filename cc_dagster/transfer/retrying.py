"""The retry loop, and the counts that it keeps."""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from cc_dagster.core.backoff import backoff_delay
from cc_dagster.core.wording import printable
from cc_dagster.transfer.backoff import ShortWaits, should_wake
from cc_dagster.transfer.failures import (
    BadAtOrigin,
    Blocked,
    Damaged,
    FileFailed,
    NoWorkingSignature,
    Retryable,
    SignatureRefused,
    Unavailable,
    UnexpectedStatus,
)
from cc_dagster.transfer.origin import Origin

T = TypeVar("T")

_TRIES_WHEN_DAMAGED = 3
_TRIES_WHEN_SIGNATURE_REFUSED = 6  # in a row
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
    retry_times: dict[object, float] = field(default_factory=dict)  # when each is due, by the wall clock
    last_error: str | None = None
    last_error_at: float | None = None  # by the wall clock

    def count_request(self) -> None:
        self.requests += 1


class Retrier:
    """One file's tries, which may span several steps. `announce` hears of errors 1, 2, 4, 8 and so on."""

    def __init__(
        self,
        origin: Origin,
        traffic: Traffic,
        announce: Callable[[str], None] | None = None,
        *,
        key: str = "",
    ) -> None:
        self._key = key
        self.origin = origin
        self.traffic = traffic
        self._announce = announce
        self.attempts = 0
        self.backoff_seconds = 0.0
        self._errors = self._errors_in_a_row = self._damaged = self._refused_signatures = 0
        self._woken = False
        self._short_waits: ShortWaits | None = None

    def made_progress(self) -> None:
        self._errors_in_a_row = 0
        self._woken = False

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        self.attempts = max(1, self.attempts)
        while True:
            self.traffic.max_attempts = max(self.traffic.max_attempts, self.attempts)
            try:
                return await attempt()
            except Retryable as error:
                failure = error.with_traceback(None)  # its frames hold the buffers of the attempt
            await self.wait_after(failure)

    async def wait_after(self, failure: Retryable) -> None:
        """Counts the failure and backs off. Raises FileFailed if no try is left."""
        self.traffic.last_error = printable(f"{self._key}: {failure}" if self._key else failure, 500)
        self.traffic.last_error_at = self.origin.clock.now()
        blocked = isinstance(failure, Blocked)
        if not blocked:
            self._charge(failure)
        self.traffic.retries[failure.reason] += 1
        if not blocked:
            await self._back_off(failure.reason)
        self.attempts += 1

    def _charge(self, failure: Retryable) -> None:
        self._errors += 1
        self._errors_in_a_row += 1
        self._damaged += isinstance(failure, Damaged)
        if self._damaged >= _TRIES_WHEN_DAMAGED:
            if isinstance(failure, UnexpectedStatus):
                raise Unavailable(failure.status, f"refused in {self._damaged} tries: {failure}")
            raise BadAtOrigin(f"bad at the origin in {self._damaged} tries: {failure}")
        self._refused_signatures = (
            self._refused_signatures + 1 if isinstance(failure, SignatureRefused) else 0
        )
        if self._refused_signatures >= _TRIES_WHEN_SIGNATURE_REFUSED:
            raise NoWorkingSignature(f"refused in {self._refused_signatures} tries: {failure}")
        if self._errors > self.origin.settings.retries:
            raise FileFailed(f"gave up after {self._errors - 1:,} retries: {failure}")
        if self._announce and self._errors.bit_count() == 1:
            self._announce(str(failure))

    async def _back_off(self, reason: str) -> None:
        clock = self.origin.clock
        settings = self.origin.settings
        traffic = self.traffic
        drawn = backoff_delay(self._errors_in_a_row, settings, clock.random)
        slept = 0.0
        delay = self.origin.patience()
        started = clock.monotonic()
        if self._errors_in_a_row == 1 and self.origin.may_shorten_waits:
            self._short_waits = ShortWaits(settings, self.origin.budget.recovery)
        traffic.backing_off[reason] += 1
        try:
            while True:
                delay = min(delay, self._adjusted(drawn))
                left = delay - slept
                if left <= 0:
                    break
                traffic.retry_times[self] = clock.now() + left
                if (
                    should_wake(slept=slept, left=left, woken_before=self._woken, settings=settings)
                    and await self.origin.budget.seconds_since_success() < clock.monotonic() - started
                ):
                    self._woken = True
                    return
                step = min(left, _POLL_SECONDS)
                await clock.sleep(step)
                slept += step
                self.backoff_seconds += step
                traffic.backoff_seconds += step
            if self._short_waits:
                self._short_waits.waited(drawn, slept)
        finally:
            traffic.backing_off[reason] -= 1
            traffic.retry_times.pop(self, None)

    def _adjusted(self, drawn: float) -> float:
        if not self._short_waits:
            return drawn
        sleepers = self.traffic.backing_off.total()
        now = self.origin.clock.monotonic()
        return self._short_waits.delay(drawn, self._errors_in_a_row, sleepers=sleepers, now=now)
