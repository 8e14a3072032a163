"""Why jitter and shared pacing matter: many clients on one origin, in simulated time.

The waits come from the product's own backoff and pacing code.
"""

import heapq
import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.sandbox import Lab
from cc_dagster.core.backoff import backoff_ceiling, backoff_delay
from cc_dagster.core.settings import Settings
from cc_dagster.transfer.backoff import LONG_WAIT, should_wake
from cc_dagster.transfer.pacing import Pace

CLIENTS, FILES = 1000, 30
CAPACITY = 500  # requests a second, admitted in slices of a tenth of a second
ROUND_TRIP, TRANSFER = 0.1, 1.0
STRATEGIES = ("greedy retry", "backoff, no jitter", "backoff with jitter", "cc-dagster")
PLOT = Path(__file__).parent.parent / "docs" / "simulation.png"


@dataclass
class _Client:
    files_left: int = FILES
    pace: Pace = field(default_factory=lambda: Pace(last_request=-1e9))


class _World:
    def __init__(self, strategy: str, seed: int) -> None:
        self.strategy, self.rng, self.settings = strategy, random.Random(seed), Settings()
        self.now, self.refused = 0.0, 0
        self.finished: list[float] = []
        self._slice, self._admitted = 0, 0

    def run(self) -> None:
        order, events = itertools.count(), []
        for _ in range(CLIENTS):  # all start within a second, as scheduled jobs do
            client, start = _Client(), self.rng.random()
            events += [(start, next(order), self._worker(client)) for _ in range(self.settings.threads)]
        heapq.heapify(events)
        while events:
            self.now, _, worker = heapq.heappop(events)
            if (pause := next(worker, None)) is not None:
                heapq.heappush(events, (self.now + pause, next(order), worker))

    def _admit(self) -> bool:
        if (current := int(self.now * 10)) != self._slice:
            self._slice, self._admitted = current, 0
        self._admitted += 1
        return self._admitted <= CAPACITY / 10

    def _worker(self, client: _Client) -> Iterator[float]:
        """Yields the seconds to sleep."""
        pace, gap, is_paced = client.pace, 1 / self.settings.rate, self.strategy == "cc-dagster"
        while client.files_left:
            client.files_left -= 1
            woken = False
            for errors in itertools.count(1):
                while is_paced and (wait := pace.wait(self.now, gap)) > 1e-9:
                    yield wait
                pace.sent(self.now)
                admitted = self._admit()
                yield ROUND_TRIP
                if admitted:
                    break
                self.refused += 1
                pace.overloaded(self.now, gap)
                started, until = self.now, self.now + self._delay(errors)
                while (left := until - self.now) > 1e-9:
                    may_wake = should_wake(
                        slept=self.now - started, left=left, woken_before=woken, settings=self.settings
                    )
                    if is_paced and may_wake and pace.last_success > started:
                        woken = True
                        break
                    yield 1.0 if is_paced and left > LONG_WAIT else left
            pace.succeeded(self.now, gap)
            yield TRANSFER
            self.finished.append(self.now)

    def _delay(self, errors: int) -> float:
        if self.strategy == "greedy retry":
            return 0.0
        if self.strategy == "backoff, no jitter":
            return backoff_ceiling(errors, self.settings)
        return backoff_delay(errors, self.settings, self.rng)


def compare_strategies(lab: Lab) -> None:
    """1,000 clients of 10 workers and 30 files each, on an origin that admits 500 requests a second"""
    from matplotlib.figure import Figure

    figure = Figure((10, 3.6), layout="constrained")
    bars, curves = figure.subplots(1, 2)
    for strategy in STRATEGIES:
        world = _World(strategy, seed=0)
        world.run()
        print(
            f"{strategy:24} {world.refused:9,} refused, finished after {world.finished[-1]:,.0f} s",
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
