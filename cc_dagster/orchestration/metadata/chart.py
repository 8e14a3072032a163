"""A small chart of throughput and retries over a run."""

import base64
from itertools import pairwise

from cc_dagster.core.wording import human_duration, human_size
from cc_dagster.jobs.history import Point

# Dagster puts markdown of more than 1,000 characters behind a click, so the SVG is as terse as it can be.
_COLUMNS = 20
_HEIGHT = 50


def chart_markdown(points: list[Point]) -> str:
    duration = points[-1].seconds
    edges = [_totals_at(points, duration * column / _COLUMNS) for column in range(_COLUMNS + 1)]
    speeds = [(b[0] - a[0]) * _COLUMNS / (duration or 1) for a, b in pairwise(edges)]
    retries = [b[1] - a[1] for a, b in pairwise(edges)]
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="320" height="90" '
        'style="background:#fff;font:12px sans-serif">'
        f'<g transform="matrix(16 0 0 -1 0 72)"><path d="{_bars(speeds, _HEIGHT)}" fill="#8ab"/>'
        f'<path d="{_bars(retries, _HEIGHT // 2)}" fill="#e809"/></g>'
        f'<text y="12" fill="#246">peak {human_size(max(speeds))}/s</text>'
        f'<text x="160" y="12" fill="#a50">retries: {points[-1].retries:,}</text>'
        f'<text y="86">took {human_duration(duration)}</text></svg>'
    )
    return f"![Throughput and retries](data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()})"


def _totals_at(points: list[Point], seconds: float) -> tuple[float, float]:
    """The bytes and retries at a moment, taking both to grow evenly between two points."""
    for a, b in pairwise(points):
        if a.seconds <= seconds < b.seconds:
            share = (seconds - a.seconds) / (b.seconds - a.seconds)
            return a.bytes + (b.bytes - a.bytes) * share, a.retries + (b.retries - a.retries) * share
    return points[-1].bytes, points[-1].retries


def _bars(values: list[float], height: int) -> str:
    """The outline of bars that are each one unit wide."""
    return "M0 0" + "".join(f"V{value / (max(values) or 1) * height:.0f}h1" for value in values) + "V0"
