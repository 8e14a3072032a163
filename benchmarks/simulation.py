"""Why jitter and shared pacing matter, and what an outage costs, in simulated time.

The waits come from the product's own backoff and pacing code.
"""

import heapq
import itertools
import math
import random
import statistics
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.sandbox import Lab
from cc_dagster.core.backoff import backoff_ceiling, backoff_delay
from cc_dagster.core.settings import Settings
from cc_dagster.transfer.backoff import ShortWaits, should_wake
from cc_dagster.transfer.pacing import Pace, Recovery

CAPACITY = 500  # requests a second, admitted in slices of a tenth of a second
ROUND_TRIP, TRANSFER = 0.1, 1.0
OURS = "cc-dagster"
UNSHORTENED = "cc-dagster, backoff flags given"  # at their defaults, so waits are never shortened
STRATEGIES = ("greedy retry", "backoff, no jitter", "backoff with jitter", UNSHORTENED, OURS)
PLOT = Path(__file__).parent.parent / "docs" / "simulation.png"

_SEEDS = 200
_OUTAGE_START, _OUTAGE_END = 30, 3630


@dataclass
class _Client:
    files_left: int
    sleepers: int = 0
    pace: Pace = field(default_factory=lambda: Pace(last_request=-1e9))
    recovery: Recovery = field(default_factory=Recovery)


class _World:
    """`admits(now)` is the origin."""

    def __init__(self, strategy: str, seed: int, admits: Callable[[float], bool]) -> None:
        self.strategy, self.rng, self.admits = strategy, random.Random(seed), admits
        self.settings = Settings()
        self.now, self.refused = 0.0, 0
        self.finished: list[float] = []

    def run(self, clients: int, files: int, workers: int = 10) -> "_World":
        order, events = itertools.count(), []
        for _ in range(clients):  # all start within a second, as scheduled jobs do
            client, start = _Client(files), self.rng.random()
            events += [(start, next(order), self._worker(client)) for _ in range(workers)]
        heapq.heapify(events)
        while events:
            self.now, _, worker = heapq.heappop(events)
            pause = next(worker, None)
            if pause is not None:
                heapq.heappush(events, (self.now + pause, next(order), worker))
        return self

    def _worker(self, client: _Client) -> Iterator[float]:
        """Yields the seconds to sleep."""
        pace, gap, is_paced = client.pace, 1 / self.settings.rate, self.strategy in (OURS, UNSHORTENED)
        while client.files_left:
            client.files_left -= 1
            woken, short_waits = False, ShortWaits(self.settings, client.recovery)
            for errors in itertools.count(1):
                while is_paced and (wait := pace.wait(self.now, gap)) > 1e-9:
                    yield wait
                pace.sent(self.now)
                admitted = self.admits(self.now)
                yield ROUND_TRIP
                if admitted:
                    break
                self.refused += 1
                pace.overloaded(self.now, gap)
                client.recovery.overloaded(self.now)
                if is_paced:
                    client.sleepers += 1
                    woken |= yield from self._back_off(client, errors, woken, short_waits)
                    client.sleepers -= 1
                else:
                    yield self._delay(errors)
            pace.succeeded(self.now, gap)
            client.recovery.succeeded(self.now)
            yield TRANSFER
            self.finished.append(self.now)

    def _back_off(
        self, client: _Client, errors: int, woken: bool, short_waits: ShortWaits
    ) -> Generator[float, None, bool]:
        """As Retrier does it. Returns whether another file's success woke this one."""
        started, settings, drawn = self.now, self.settings, self._delay(errors)
        delay = math.inf if self.strategy == OURS else drawn
        while True:
            if self.strategy == OURS:
                delay = min(delay, short_waits.delay(drawn, errors, sleepers=client.sleepers, now=self.now))
            slept = self.now - started
            left = delay - slept
            if left < 1e-9:
                short_waits.waited(drawn, slept)
                return False
            if client.pace.last_success > started and should_wake(
                slept=slept, left=left, woken_before=woken, settings=settings
            ):
                return True
            yield min(left, 1.0)

    def _delay(self, errors: int) -> float:
        if self.strategy == "greedy retry":
            return 0.0
        if self.strategy == "backoff, no jitter":
            return backoff_ceiling(errors, self.settings)
        return backoff_delay(errors, self.settings, self.rng)


def _crowded_origin() -> Callable[[float], bool]:
    arrivals: Counter[int] = Counter()

    def admits(now: float) -> bool:
        arrivals[int(now * 10)] += 1
        return arrivals[int(now * 10)] <= CAPACITY / 10

    return admits


def _outage_cost(strategy: str, seed: int, workers: int, share_refused: float) -> int:
    """The requests that one client sends into the outage."""
    dice, wasted = random.Random(-seed - 1), []

    def admits(now: float) -> bool:
        if _OUTAGE_START < now < _OUTAGE_END:
            wasted.append(now)
            return False
        return now > _OUTAGE_END or dice.random() >= share_refused

    _World(strategy, seed, admits).run(clients=1, files=200, workers=workers)
    return len(wasted)


def _print_outages() -> None:
    print(f"an hour's outage: requests sent into it, mean of {_SEEDS} seeds")
    for workers, share_refused in itertools.product((10, 1), (0, 0.5)):
        before, after = (
            statistics.mean(_outage_cost(strategy, seed, workers, share_refused) for seed in range(_SEEDS))
            for strategy in (UNSHORTENED, OURS)
        )
        print(
            f"  {workers:2} at once, {share_refused:3.0%} refused before it: {after:6.1f}; "
            f"with backoff flags given {before:6.1f}",
            flush=True,
        )


def compare_strategies(lab: Lab) -> None:
    """1,000 clients of 10 workers and 30 files each, on an origin that admits 500 requests a second"""
    from matplotlib.figure import Figure

    figure = Figure((10, 3.6), layout="constrained")
    bars, curves = figure.subplots(1, 2)
    for strategy in STRATEGIES:
        world = _World(strategy, 0, _crowded_origin()).run(clients=1000, files=30)
        print(
            f"{strategy:32} {world.refused:9,} refused, finished after {world.finished[-1]:,.0f} s",
            flush=True,
        )
        bars.bar_label(bars.barh(strategy, world.refused), [f"{world.refused:,}"], padding=3)
        left = range(len(world.finished), 0, -1)
        curves.plot(world.finished, left, label=f"{strategy}: {world.finished[-1]:,.0f} s")
    bars.set(title="Refused requests", xscale="log", xlim=(1e4, 2e7))
    bars.invert_yaxis()
    curves.set(
        title="Time to finish",
        xlabel="seconds",
        ylabel="files left",
        xscale="log",
        yscale="log",
        xlim=(10, None),
    )
    curves.legend(fontsize="small")
    figure.savefig(PLOT, dpi=100)
    _print_outages()
