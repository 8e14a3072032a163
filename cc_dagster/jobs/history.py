"""How a run's bytes and retries grew over time."""

from typing import NamedTuple

from cc_dagster.core.reports.download import Report

_MOST_POINTS = 100


class Point(NamedTuple):
    """Totals since the start of the run."""

    seconds: float
    bytes: int
    retries: int


class History:
    """At most 100 points however long the run, by halving their number when they fill up."""

    def __init__(self) -> None:
        self.points = [Point(0, 0, 0)]
        self._spacing = 0.4

    def add(self, report: Report) -> None:
        point = Point(report.seconds, report.bytes_downloaded, report.retries)
        if len(self.points) > 1 and self.points[-1].seconds - self.points[-2].seconds < self._spacing:
            self.points[-1] = point
        elif point.seconds > self.points[-1].seconds:
            self.points.append(point)
        if len(self.points) > _MOST_POINTS:
            self.points = self.points[::2]
            self._spacing = self._spacing * 2


def add_up_histories(histories: list[list[Point]]) -> list[Point]:
    """The history of shards that ran side by side."""

    def totals_at(seconds: float) -> Point:
        reached = [max(point for point in points if point.seconds <= seconds) for points in histories]
        return Point(seconds, sum(p.bytes for p in reached), sum(p.retries for p in reached))

    longest = max(histories, key=lambda points: points[-1].seconds)
    return [totals_at(point.seconds) for point in longest]
