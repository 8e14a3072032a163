"""Small charts: of a run's throughput and retries, and of what a corpus kept and dropped.

Dagster puts markdown of 1,000 characters or more behind a click, so the SVG is as terse as it can be. It has
no background, and its colours suit both the light theme and the dark one.
"""

import base64
import html
from collections.abc import Sequence
from itertools import pairwise

from cc_dagster.core.wording import human_duration, human_size, printable
from cc_dagster.jobs.history import Point
from cc_dagster.orchestration.metadata.previews import LONGEST_SHOWN

_COLUMNS = 20
_HEIGHT = 50
_LONGEST_BAR = 80
_TEXT_STYLE = ' style="font:12px Arial;fill:#888"'


def chart_markdown(points: list[Point]) -> str:
    duration = points[-1].seconds
    edges = [_bytes_at(points, duration * column / _COLUMNS) for column in range(_COLUMNS + 1)]
    speeds = [(after - before) * _COLUMNS / (duration or 1) for before, after in pairwise(edges)]
    bars = "".join(f"V{speed / (max(speeds) or 1) * _HEIGHT:.0f}h1" for speed in speeds)
    marks = "".join(f"M{column}.5-2v-7" for column in _columns_with_retries(points))
    retries = f'<text x="220" y="12" fill="#c70">retries: {points[-1].retries:,}</text>' if marks else ""
    body = (
        f'<g transform="matrix(16 0 0-1 0 68)"><path d="M0 0{bars}V0" fill="#69b"/>'
        f'<path d="{marks}" stroke="#c70" stroke-width=".3"/></g>'
        f'<text y="12">peak {human_size(max(speeds))}/s</text>{retries}'
        f'<text y="92">over {human_duration(duration)}</text>'
    )
    return _image("Throughput and retries", 320, 96, body)


def _bytes_at(points: list[Point], seconds: float) -> float:
    """Taking them to grow evenly between two points."""
    for a, b in pairwise(points):
        if a.seconds <= seconds < b.seconds:
            return a.bytes + (b.bytes - a.bytes) * (seconds - a.seconds) / (b.seconds - a.seconds)
    return points[-1].bytes


def _columns_with_retries(points: list[Point]) -> list[int]:
    moments = [(a.seconds + b.seconds) / 2 for a, b in pairwise(points) if b.retries > a.retries]
    duration = points[-1].seconds or 1
    return sorted({min(int(moment / duration * _COLUMNS), _COLUMNS - 1) for moment in moments})


def outcomes_markdown(kept: int, dropped: Sequence[tuple[str, int]]) -> str:
    """A bar for each cause of dropping, in the order given. The smallest share one if there are too many."""
    shown = [row for row in dropped if row[1]]
    others = 0
    while True:
        markdown = _outcome_bars([("kept", kept), *shown, *([("other causes", others)] if others else [])])
        if len(markdown) <= LONGEST_SHOWN or not shown:
            return markdown
        smallest = min(shown, key=lambda row: row[1])
        shown.remove(smallest)
        others += smallest[1]


def _outcome_bars(rows: Sequence[tuple[str, int]]) -> str:
    most = max(count for _, count in rows) or 1
    bars = [
        f"M{_LONGEST_BAR} {20 * at + 10}h-{max(1, count * _LONGEST_BAR // most)}"
        for at, (_, count) in enumerate(rows)
    ]
    labels = "\n".join(html.escape(f"{count:,} {printable(name, 36)}") for name, count in rows)
    body = (
        f'<g stroke-width="14"><path stroke="#3a7" d="{bars[0]}"/>'
        f'<path stroke="#c70" d="{"".join(bars[1:])}"/></g>'
        '<foreignObject x="88" width="272" height="100%"><pre xmlns="http://www.w3.org/1999/xhtml" '
        f'style="margin:0;font:13px/20px Arial;color:#888">{labels}</pre></foreignObject>'
    )
    return _image("Kept and dropped", 360, 20 * len(rows), body, style="")


def _image(name: str, width: int, height: int, body: str, style: str = _TEXT_STYLE) -> str:
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"{style}>{body}</svg>'
    return f"![{name}](data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()})"
