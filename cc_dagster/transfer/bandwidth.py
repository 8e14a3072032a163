"""The limit on bytes a second, shared by all of the user's processes and all origins."""

import asyncio
from dataclasses import dataclass

from cc_dagster.core.events import OnEvent
from cc_dagster.core.settings import state_dir
from cc_dagster.transfer.clock import Clock
from cc_dagster.transfer.shared_state import SharedState

_TURN_SECONDS = 0.1
_LONGEST_QUEUE_SECONDS = 10.0  # anything longer comes from a damaged file or a clock that was set back
_LARGEST_PORTION = 1 << 19


@dataclass
class _Turns:
    """Processes book the link one after another, for a tenth of a second at a time."""

    booked_until: float = 0.0

    def merged(self, other: "_Turns") -> "_Turns":
        return _Turns(max(self.booked_until, other.booked_until))

    def book(self, now: float) -> float:
        """The seconds until the booked turn begins."""
        if not now - _TURN_SECONDS <= self.booked_until <= now + _LONGEST_QUEUE_SECONDS:
            self.booked_until = now
        self.booked_until += _TURN_SECONDS
        return self.booked_until - _TURN_SECONDS - now


class Bandwidth:
    """`portion` is the most to read at a time, so that the bytes come evenly."""

    def __init__(self, bytes_per_second: float, clock: Clock, emit: OnEvent) -> None:
        self._bytes_per_turn = bytes_per_second * _TURN_SECONDS
        self._clock = clock
        self.portion = int(min(self._bytes_per_turn / 2, _LARGEST_PORTION))
        self._turns = SharedState(
            state_dir() / "bandwidth-v1" / "turns.json", _Turns, "bandwidth limit", emit
        )
        self._credit = 0.0
        self._queue = asyncio.Lock()

    async def spend(self, size: int) -> None:
        """Wait until the limit allows for this many more bytes."""
        async with self._queue:
            while self._credit < size:
                _, wait = await self._turns.update(lambda turns: turns.book(self._clock.now()))
                if wait > 0:
                    await self._clock.sleep(wait)
                self._credit += self._bytes_per_turn
            self._credit -= size
