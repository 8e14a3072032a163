"""A small chart of throughput and retries over a run."""

import base64
from itertools import pairwise

from cc_dagster.core.history import Point
from cc_dagster.core.wording import human_duration, human_size

_WIDTH, _TOP, _BOTTOM = 480, 24, 124


def chart_markdown(points: list[Point]) -> str:
    spans = [(a, b) for a, b in pairwise(points) if b.seconds > a.seconds]
    speeds = [(b.bytes - a.bytes) / (b.seconds - a.seconds) for a, b in spans]
    retries = [b.retries - a.retries for a, b in spans]
    duration, top_speed, most_retries = points[-1].seconds, max(speeds, default=0), max(retries, default=0)
    line, bars = [], []
    for (a, b), speed, count in zip(spans, speeds, retries, strict=True):
        left, right = a.seconds / duration * _WIDTH, b.seconds / duration * _WIDTH
        level = _BOTTOM - speed / (top_speed or 1) * (_BOTTOM - _TOP)
        line.append(f"{left:.0f},{level:.0f} {right:.0f},{level:.0f}")
        if count:
            bars.append(f"M{left:.0f} {_BOTTOM}v-{count / most_retries * 60:.0f}H{right:.0f}V{_BOTTOM}")
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="500" height="146" viewBox="-10 0 500 146" '
        f'font-family="sans-serif" font-size="12"><rect x="-10" width="500" height="146" fill="#fff"/>'
        f'<path d="{"".join(bars)}" fill="#f0b37e"/><path d="M0 {_BOTTOM}H{_WIDTH}" stroke="#999"/>'
        f'<polyline points="{" ".join(line)}" fill="none" stroke="#2458b3" stroke-width="2"/>'
        f'<text y="14" fill="#2458b3">throughput, peak {human_size(top_speed)}/s</text>'
        f'<text x="{_WIDTH}" y="14" text-anchor="end" fill="#a85400">'
        f"retries, tallest bar {most_retries:,}</text>"
        f'<text y="140">0</text><text x="{_WIDTH}" y="140" text-anchor="end">'
        f"{human_duration(duration)}</text></svg>"
    )
    return f"![Throughput and retries](data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()})"
