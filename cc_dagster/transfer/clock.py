"""Time and randomness, injected so that hours of waiting can be tested in milliseconds."""

import asyncio
import random
import time


class Clock:
    def __init__(self, seed: int | None = None) -> None:
        self.random = random.Random(seed)

    def now(self) -> float:
        """Wall time, which processes can compare with each other and across restarts. It can jump."""
        return time.time()

    def monotonic(self) -> float:
        """For measuring durations within this process."""
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
