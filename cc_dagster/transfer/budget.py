"""One request budget per origin, shared through a file by all of the user's processes."""

import asyncio
import contextlib
import hashlib
import json
import math
import os
from collections.abc import Iterator
from urllib.parse import urlsplit

import filelock

from cc_dagster.core.errors import BlockedError, InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.settings import FIREWALL_WINDOW, SPECS, Settings, state_dir
from cc_dagster.core.wording import human_duration, printable
from cc_dagster.transfer.clock import Clock
from cc_dagster.transfer.pacing import Pace

_RECORD_SIZE = 4096  # one padded write, never a truncation, so a kill cannot leave half a record
_POLL_SECONDS = 1.0
_LOCK_PATIENCE = 1.0


class Budget:
    """With `shards`, this process also keeps to its share of the rate, for the others may be elsewhere."""

    def __init__(self, url: str, settings: Settings, clock: Clock, emit: OnEvent, shards: int = 1) -> None:
        self._settings, self._clock, self._emit, self._shards = settings, clock, emit, shards
        self._base_gap = 1 / settings.rate if settings.rate else 0.0
        self._turn = asyncio.Lock()
        self._own_last_request = 0.0
        self._announced_probe = 0.0
        self._blocked_before = 0.0  # by earlier blocks, which have lifted
        self._lock_patience = _LOCK_PATIENCE
        self.pace = Pace()
        self.blocked_seconds = 0.0

        parts = urlsplit(url)
        origin = f"{parts.hostname}:{parts.port or {'http': 80, 'https': 443}.get(parts.scheme)}"
        self._path = state_dir() / "pacing-v1" / f"{hashlib.sha256(origin.encode()).hexdigest()[:16]}.json"
        self._lock = filelock.FileLock(self._path.with_suffix(".lock"))
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.open("ab").close()
        except OSError as error:
            raise InputError(
                f"Cannot keep the shared request budget in {self._path.parent}: {error.strerror}. "
                "Set CC_DAGSTER_STATE_DIR to a folder that you can write to."
            ) from None

    async def acquire(self) -> bool:
        """Wait for the turn to send one request. True if that request is the probe of a block."""
        async with self._turn:
            while True:
                with self._shared() as (pace, now):
                    if not pace.blocked:
                        self._blocked_before = self.blocked_seconds
                    wait = max(pace.wait(now, self._base_gap), self._wait_for_share(now))
                    if wait <= 0:
                        pace.sent(now)
                        self._own_last_request = now
                        return pace.blocked
                if pace.blocked:
                    self._endure_block(now)
                await self._clock.sleep(min(wait, _POLL_SECONDS))
                if pace.blocked:
                    self.blocked_seconds += self._clock.now() - now

    def _wait_for_share(self, now: float) -> float:
        if self._shards == 1:
            return 0.0
        gap = self.pace.gap(self._base_gap) * self._shards
        if 0 < gap < FIREWALL_WINDOW:
            # A whole number of requests per window each, so that rounding cannot add up past the limit.
            gap = FIREWALL_WINDOW / math.floor(FIREWALL_WINDOW / gap)
        return min(gap, self._own_last_request + gap - now)

    def _endure_block(self, now: float) -> None:
        said = f'The origin\'s firewall is blocking us (403: "{self.pace.block_message}").'
        waited = self.blocked_seconds - self._blocked_before
        if waited >= self._settings.max_blocked:
            raise BlockedError(
                f"{said} Gave up after {human_duration(waited)}. Stop other downloaders on this address, "
                "then run again to continue; --max-blocked sets how long to wait."
            )
        if self._announced_probe != self.pace.next_probe:
            self._announced_probe = self.pace.next_probe
            delay = human_duration(self.pace.next_probe - now)
            self._emit(Notice(f"{said} Sending nothing until a single probe in {delay}."))

    def succeeded(self, probe: bool) -> None:
        with self._answered(probe) as (pace, now):
            pace.succeeded(now, self._base_gap)

    def refused(self, probe: bool) -> None:
        """An answer that says nothing about load, such as a 404."""
        with self._answered(probe):
            pass

    def overloaded(self, probe: bool, retry_after: float = 0.0) -> None:
        with self._answered(probe) as (pace, now):
            pace.overloaded(now, self._base_gap, min(retry_after, self._settings.backoff_max))

    def blocked(self, message: str) -> None:
        with self._shared() as (pace, now):
            pace.block(now, message)

    def last_success(self) -> float:
        with self._shared() as (pace, _):
            return pace.last_success

    def waiting(self) -> str | None:
        now = self._clock.now()
        if self.pace.blocked:
            return (
                f"blocked by the firewall, next probe in {human_duration(max(0, self.pace.next_probe - now))}"
            )
        if self.pace.held_until > now:
            return f"the origin asked us to wait {human_duration(self.pace.held_until - now)}"
        if self.pace.stretched_gap > self._base_gap:
            return f"slowed to {1 / self.pace.stretched_gap:.1f} requests a second after errors"
        return None

    @contextlib.contextmanager
    def _answered(self, probe: bool) -> Iterator[tuple[Pace, float]]:
        # Only a probe lifts a block: any other answer was on its way before the block began.
        with self._shared() as (pace, now):
            if probe:
                pace.unblock()
            yield pace, now
        if probe:
            self._emit(Notice("The block has lifted. Carrying on."))

    @contextlib.contextmanager
    def _shared(self) -> Iterator[tuple[Pace, float]]:
        """The current pace, saved afterwards. If the file is out of reach, our own copy stands in."""
        with contextlib.ExitStack() as stack:
            descriptor, stored = None, b""
            try:
                stack.enter_context(self._lock.acquire(self._lock_patience, poll_interval=0.001))
                self._lock_patience = _LOCK_PATIENCE
                descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)
                stack.callback(os.close, descriptor)
                stored = os.read(descriptor, _RECORD_SIZE)
                self.pace = _parse(stored) or self.pace
            except OSError:  # includes the lock's timeout: its holder may be suspended
                self._lock_patience = 0
            now = self._clock.now()
            self.pace.bound(now, max(self._settings.backoff_max, SPECS["backoff_max"].default))
            yield self.pace, now
            record = json.dumps(vars(self.pace)).encode().ljust(_RECORD_SIZE)
            if descriptor is not None and record != stored:
                with contextlib.suppress(OSError):
                    os.lseek(descriptor, 0, os.SEEK_SET)
                    os.write(descriptor, record)


def _parse(record: bytes) -> Pace | None:
    try:
        values = json.loads(record.rstrip())
        message = printable(values.pop("block_message"))
        numbers = {name: float(value) for name, value in values.items()}
        valid = all(0 <= number < math.inf for number in numbers.values())
        return Pace(block_message=message, **numbers) if valid else None
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return None
