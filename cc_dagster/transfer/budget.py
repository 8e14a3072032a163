"""One request budget for each origin, shared through a file by all of the user's processes.

The file is used only from threads. At the usual rate each request claims its turn there. At high
rates a process claims a tenth of a second at a time, and spaces its requests within that by itself.
Answers change this process's copy of the pace at once, and reach the file in batches.
"""

import asyncio
import contextlib
import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from cc_dagster.core.errors import BlockedError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.settings import FIREWALL_WINDOW, SPECS, Settings, state_dir
from cc_dagster.core.wording import human_duration
from cc_dagster.transfer.clock import Clock
from cc_dagster.transfer.pacing import Pace, Recovery
from cc_dagster.transfer.shared_state import SharedState, parse_record

T = TypeVar("T")
_Change = Callable[[Pace, float], T]  # takes the pace and the time

_LEASE_SECONDS = 0.1
_LARGEST_LEASED_GAP = _LEASE_SECONDS / 4
_CATCH_UP_SECONDS = 0.02  # a busy event loop wakes late, which must not lower a high rate
_FRESH_SECONDS = 0.25  # with no rate limit, how old our copy of the pace may be
_POLL_SECONDS = 1.0
_SLOW_POLL_SECONDS = 5.0


@dataclass(frozen=True)
class _Turn:
    """After `wait` seconds, one request may go if the turn is granted. If not, it is time to ask again."""

    wait: float
    is_granted: bool = False
    is_probe: bool = False


def _state_file(url: str, lane: str = "") -> Path:
    parts = urlsplit(url)
    origin = f"{parts.hostname}:{parts.port or {'http': 80, 'https': 443}.get(parts.scheme)}{lane}"
    return state_dir() / "pacing-v1" / f"{hashlib.sha256(origin.encode()).hexdigest()[:16]}.json"


def blocked_until(url: str) -> datetime | None:
    """While the origin's firewall blocks us, the time at which one request may test it. Sends nothing."""
    try:
        pace = parse_record(_state_file(url).read_bytes(), Pace) or Pace()
    except OSError:
        return None
    now = Clock().now()
    pace.repair(now, SPECS["backoff_max"].default)
    return datetime.fromtimestamp(pace.next_probe, UTC) if pace.next_probe > now else None


class Budget:
    """`pace` is this process's copy. Budgets of one origin with different `lane`s are not shared."""

    def __init__(
        self,
        url: str,
        rate: float,
        settings: Settings,
        clock: Clock,
        emit: OnEvent,
        shards: int = 1,
        lane: str = "",
    ) -> None:
        self.clock = clock
        self._settings = settings
        self._emit = emit
        self._shards = shards
        self.base_gap = 1 / rate if rate else 0.0
        self.pace = Pace()
        self.recovery = Recovery()
        self.blocked_seconds = 0.0
        self._state = SharedState(_state_file(url, lane), Pace, "request budget", emit)
        self._unshared: list[tuple[_Change[None], float]] = []
        self._sharing: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        self._syncing = asyncio.Lock()
        self._pauses = 0
        self._unpaused = asyncio.Event()
        self._synced_at = self._last_slot = self._lease_end = -math.inf  # on the monotonic clock
        self._announced_probe = 0.0
        self._blocked_before = 0.0  # by earlier blocks, which have lifted

    @property
    def has_ever_served(self) -> bool:
        return self.pace.last_success > 0

    async def acquire(self) -> bool:
        """Wait for the turn to send one request. True if that request is the probe of a block."""
        async with self._turn:
            while True:
                started = self.clock.monotonic()
                if not self.pace.blocked:
                    self._blocked_before = self.blocked_seconds
                if self._pauses:
                    await self._unpaused.wait()
                else:
                    turn = self._leased_turn(started) or await self._sync(self._claim)
                    if not turn.is_granted:
                        await self._wait_to_ask_again(turn.wait)
                    elif turn.wait > 0:
                        await self.clock.sleep(turn.wait)
                    if turn.is_probe or (turn.is_granted and self._is_open()):
                        return turn.is_probe
                if self.pace.blocked:
                    self.blocked_seconds += self.clock.monotonic() - started

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Gives no turn until an answer that may begin or end a block has been judged."""
        self._pauses += 1
        self._unpaused.clear()
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._unpaused.set()

    def succeeded(self, probe: bool) -> None:
        self.recovery.succeeded(self.clock.monotonic())
        self._note(lambda pace, now: pace.succeeded(now, self.base_gap))
        self._lift_block(probe)

    def refused(self, probe: bool) -> None:
        """An answer that says nothing about load, such as a 404."""
        self._lift_block(probe)

    def overloaded(self, probe: bool, retry_after: float = 0.0) -> None:
        self.recovery.overloaded(self.clock.monotonic())
        hold = min(retry_after, self._settings.backoff_max)
        self._note(lambda pace, now: pace.overloaded(now, self.base_gap, hold))
        self._lift_block(probe)

    def blocked(self, message: str) -> None:
        self._note(lambda pace, now: pace.block(now, message))

    async def seconds_since_success(self) -> float:
        """Of any process's request."""
        if self.clock.monotonic() - self._synced_at > _SLOW_POLL_SECONDS and not self._syncing.locked():
            await self._sync(_no_change)
        return self.clock.now() - self.pace.last_success

    async def close(self) -> None:
        """Shares the last answers."""
        if self._sharing:
            self._sharing.cancel()
            await asyncio.wait([self._sharing])
        if self._unshared:
            await self._sync(_no_change)

    def _own_gap(self, pace: Pace) -> float:
        gap = pace.gap(self.base_gap) * self._shards
        if self._shards > 1 and 0 < gap < FIREWALL_WINDOW:
            # A whole number of requests per window each, so that rounding cannot add up past the limit.
            return FIREWALL_WINDOW / math.floor(FIREWALL_WINDOW / gap)
        return gap

    def _is_open(self) -> bool:
        """An answer that comes while a request waits for its turn can take that turn away."""
        return not (self._pauses or self.pace.blocked or self.pace.held_until > self.clock.now())

    def _leased_turn(self, moment: float) -> _Turn | None:
        """A turn that needs no look at the file."""
        if not self._is_open():
            return None
        gap = self._own_gap(self.pace)
        if not gap:
            return _Turn(0, is_granted=True) if moment - self._synced_at < _FRESH_SECONDS else None
        slot = max(self._last_slot + gap, moment - _CATCH_UP_SECONDS)
        if slot > self._lease_end:
            return None
        self._last_slot = slot
        return _Turn(slot - moment, is_granted=True)

    def _claim(self, pace: Pace, now: float) -> _Turn:
        """Runs in a thread, under the file's lock."""
        moment = self.clock.monotonic()
        gap = self._own_gap(pace)
        wait = max(pace.wait(now, self.base_gap), self._last_slot + gap - moment)
        leases = 0 < gap <= _LARGEST_LEASED_GAP and not pace.blocked and pace.held_until <= now
        if wait > (_LEASE_SECONDS if leases else 0):
            return _Turn(wait - (_LEASE_SECONDS / 2 if leases else 0))
        more = math.floor(_LEASE_SECONDS / gap) if leases else 0
        pace.sent(now + wait + more * pace.gap(self.base_gap))
        self._last_slot = moment + wait
        self._lease_end = self._last_slot + (more + 0.01) * gap
        return _Turn(wait, is_granted=True, is_probe=pace.blocked)

    async def _wait_to_ask_again(self, wait: float) -> None:
        if self._pauses or self.pace.awaits_probe(self.clock.now()):
            longest = _POLL_SECONDS
        else:
            longest = min(_SLOW_POLL_SECONDS, self._endure_block() if self.pace.blocked else math.inf)
        await self.clock.sleep(min(wait, longest))

    def _endure_block(self) -> float:
        """Tells the user of each new wait, or gives up. Returns what is left of `max_blocked`."""
        pace = self.pace
        waited = self.blocked_seconds - self._blocked_before
        quote = f': "{pace.block_message}"' if pace.block_message else ""
        said = f"The origin's firewall is blocking us (403{quote})."
        until = f"{datetime.fromtimestamp(pace.next_probe, UTC):%H:%M:%S} UTC"
        if waited >= self._settings.max_blocked:
            gave_up = f" Gave up after {human_duration(waited)}." if self._settings.max_blocked else ""
            raise BlockedError(
                f"{said}{gave_up} Stop other downloaders on this address, and run again after {until} to "
                "continue. The setting max_blocked (CC_DAGSTER_MAX_BLOCKED) says how long a run waits."
            )
        if self._announced_probe != pace.next_probe:
            self._announced_probe = pace.next_probe
            delay = human_duration(pace.next_probe - self.clock.now())
            self._emit(Notice(f"{said} Sending nothing until a single probe in {delay}, at {until}."))
        return self._settings.max_blocked - waited

    def _lift_block(self, probe: bool) -> None:
        if probe:  # any other answer was on its way before the block began
            self._note(lambda pace, now: pace.unblock())
            self._emit(Notice("The block has lifted. Carrying on."))

    def _note(self, change: _Change[None]) -> None:
        change(self.pace, self.clock.now())
        self._unshared.append((change, self.clock.monotonic()))
        if not self._sharing or self._sharing.done():
            self._sharing = asyncio.create_task(self._share())

    async def _share(self) -> None:
        while self._unshared:
            await self._sync(_no_change)
            await asyncio.sleep(_LEASE_SECONDS)

    async def _sync(self, then: _Change[T]) -> T:
        """Adds our answers to the shared pace, applies `then` to it, and makes it our copy."""

        def change(pace: Pace) -> T:
            pace.repair(self.clock.now(), max(self._settings.backoff_max, SPECS["backoff_max"].default))
            self._replay(answers, pace)
            return then(pace, self.clock.now())

        async with self._syncing:
            answers = self._unshared
            self._unshared = []
            pace, result = await self._state.update(change)
            self._replay(self._unshared, pace)
            self.pace = pace
            self._synced_at = self.clock.monotonic()
            return result

    def _replay(self, answers: list[tuple[_Change[None], float]], pace: Pace) -> None:
        offset = self.clock.now() - self.clock.monotonic()
        for change, moment in answers:
            change(pace, moment + offset)


def _no_change(pace: Pace, now: float) -> None:
    pass
