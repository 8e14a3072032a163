"""Grouping hits into as few requests as pays."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from cc_dagster.queries.hits import Hit
from cc_dagster.transfer.ranges import MOST_BYTES, MOST_RANGES, Span, merge

_NEIGHBOURS = 2000  # the most bytes between two responses that follow each other in a WARC


class RangeRequest(NamedTuple):
    """The hits are sorted, and all of one source."""

    hits: Sequence[Hit]
    spans: Sequence[Span]


def plan_requests(hits: Iterable[Hit], gap: int, several: Callable[[], bool]) -> Iterator[RangeRequest]:
    """For sorted hits. `several` is asked anew for each source, since a run learns what the origin serves."""
    for _, group in groupby(hits, lambda hit: hit.key):
        waiting = list(group)
        spans = merge((hit.span for hit in waiting), gap)
        most = 1
        if len(spans) > 1 and several():
            # In one request a gap costs nothing to skip, until the header is full.
            narrow = merge((hit.span for hit in waiting), min(gap, _NEIGHBOURS))
            spans = narrow if len(narrow) <= MOST_RANGES else spans
            most = MOST_RANGES
        waiting.reverse()
        for together in _batches(spans, most):
            inside = []
            while waiting and waiting[-1].offset < together[-1].end:
                inside.append(waiting.pop())
            yield RangeRequest(inside, together)


def _batches(spans: Sequence[Span], most: int) -> Iterator[list[Span]]:
    batch: list[Span] = []
    size = 0
    for span in spans:
        if batch and (len(batch) == most or size + span.size > MOST_BYTES):
            yield batch
            batch = []
            size = 0
        batch.append(span)
        size += span.size
    yield batch
