"""cluster.idx, the directory of the CDX index: reading only those of its lines that a query needs."""

import re
import sys
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from statistics import mean

from cc_dagster.core.concurrency import run_together
from cc_dagster.core.wording import printable
from cc_dagster.crawls.places import Places
from cc_dagster.queries.indexes.files import IndexChanged, IndexFiles, Position
from cc_dagster.transfer.failures import Damaged
from cc_dagster.transfer.ranges import Span

WINDOW = 256 << 10  # the smallest section of cluster.idx
SECTIONS = 32  # of 4.7 MB each in a real crawl
MOST_PLACES_TO_SEARCH = 24  # for more, reading all of cluster.idx is quicker

_PROBE = 8 << 10
_MOST_PROBES = 9  # as many as a search without a guess takes
_MISSES_REMEMBERED = 4
_LINE = re.compile(r"(\S+) [^\t]*\t(cdx-[0-9]+\.gz)\t([0-9]{1,15})\t([0-9]{1,8})\t[0-9]+\r?")

KeyRanges = Sequence[tuple[str, str]]


class Cluster:
    """The lines of cluster.idx that a query needs. Each gives the first key of a block, and its address.

    The file is cut into sections, and a key's section is found by probing the first lines of others.
    With a guess from another crawl the same number of probes leads to a far smaller section.
    """

    def __init__(self, files: IndexFiles) -> None:
        self.folder = f"cc-index/collections/{files.crawl}/indexes"
        self.key = f"{self.folder}/cluster.idx"
        self.keys: list[str] = []
        self.shards: list[str] = []
        self.offsets = array("q")
        self.lengths = array("q")
        self._files = files
        self._size = 0
        self._count = 1
        self._first_keys: dict[int, str] = {}

    async def load(self, places: Places) -> None:
        self._size = await self._files.read_end(self.key, 1, lambda _, size: size)
        ranges = sorted(places.key_ranges()) if len(places) <= MOST_PLACES_TO_SEARCH else []
        guess = self._files.guess if ranges else None
        self._count = max(1, self._size // WINDOW if guess else min(SECTIONS, self._size // WINDOW))
        if guess:
            await self._load_near(guess, ranges)
            return
        sections = await self._sections_of(ranges) if ranges else range(self._count)
        for section in sections:
            await self._load(section, section + 1, ranges)
        if ranges and sections[-1] - sections[0] <= 1:
            self._files.position = Position((sections[0] + 0.5) / self._count, (0.25 / self._count,))

    async def _sections_of(self, ranges: KeyRanges) -> list[int]:
        # Every search passes through these, so later ones in this crawl find them in the cache.
        eighths = {self._count * eighth // 8 for eighth in range(8)} - {0}
        await run_together(*map(self._probe, eighths))
        sections: set[int] = set()
        for first, end in ranges:
            sections.update(range((await self._around(first))[0], (await self._around(end))[1]))
        return sorted(sections)

    async def _load_near(self, guess: Position, ranges: KeyRanges) -> None:
        """Probes on both sides of the guess first, twice as far away as the last guesses were off."""
        middle = round(guess.share * self._count)
        reach = max(1, round(2 * mean(guess.misses) * self._count))
        steps = [-reach, reach, -4 * reach, 4 * reach] if reach <= max(1, self._count // 8) else []
        low, _ = await self._around(ranges[0][0], [middle + step for step in steps])
        _, high = await self._around(max(end for _, end in ranges), [low + 2, low + 8])
        await self._load(low, high, ranges)
        share = (low + 0.5) / self._count
        misses = (*guess.misses, abs(share - guess.share))
        self._files.position = Position(share, misses[-_MISSES_REMEMBERED:])

    async def _around(self, key: str, guesses: Sequence[int] = ()) -> tuple[int, int]:
        """The start and the end of a range of sections that has the last line before the key."""
        while True:
            known = self._first_keys.items()
            low = max((section for section, first in known if first < key), default=0)
            high = min((section for section, first in known if first >= key), default=self._count)
            self._require(low < high)
            if high - low <= (max(1, self._count // SECTIONS) if len(known) >= _MOST_PROBES else 1):
                return low, high
            await self._probe(next((each for each in guesses if low < each < high), (low + high) // 2))

    async def _probe(self, section: int) -> None:
        start = self._start(section)
        lines = await self._read(Span(start, min(self._size, start + self._probe_size)), start)
        self._first_keys[section] = lines[0][0] if lines else "\x7f"

    async def _load(self, low: int, high: int, ranges: KeyRanges) -> None:
        end = self._start(high)
        lines = await self._read(Span(self._start(low), min(self._size, end + self._probe_size)), end, ranges)
        if not lines:
            return
        # A line at the start of an answer has no line before it there, by which damage would show.
        first_key, shard, offset, _ = lines[0]
        self._require(self._first_keys.get(low, first_key) == first_key and self.keys[-1:] <= [first_key])
        if self.keys and (shard, int(offset)) == (self.shards[-1], self.offsets[-1]):
            del lines[0]  # a line that is longer than a section
        self.keys += (line[0] for line in lines)
        self.shards += (sys.intern(line[1]) for line in lines)
        self.offsets.extend(int(line[2]) for line in lines)
        self.lengths.extend(int(line[3]) for line in lines)

    async def _read(self, span: Span, until: int, ranges: KeyRanges = ()) -> list[tuple[str, ...]]:
        """The lines that start after the span does, up to the one in which the byte `until` lies."""
        while True:
            parse = partial(_parse_lines, span, until, span.end == self._size, ranges)
            lines = await self._files.read(self.key, [span], parse)
            if lines is not None:
                return lines
            span = Span(span.start, min(self._size, span.end + span.size))  # its last line is a long one

    def _require(self, is_consistent: bool) -> None:
        if not is_consistent:
            raise IndexChanged(f"The parts of {self.key} that were read contradict each other. Run again.")

    @property
    def _probe_size(self) -> int:
        return min(WINDOW, _PROBE)

    def _start(self, section: int) -> int:
        return self._size * section // self._count


def _parse_lines(
    span: Span, until: int, ends_file: bool, ranges: KeyRanges, bodies: list[bytes]
) -> list[tuple[str, ...]] | None:
    """Parses the lines for `Cluster._read`, or with ranges only the first and those near them.

    Gives None if the bytes end before the last of the lines does.
    """
    data = bodies[0].rstrip(b"\n") + b"\n" if ends_file else bodies[0]
    first = data.find(b"\n") + 1 if span.start else 0
    last = data.find(b"\n", max(first, min(until - span.start, len(data) - 1)))
    if last < 0:
        return [] if ends_file else None
    keys = [line.partition(b" ")[0] for line in data[first:].split(b"\n")[:-1]]
    if keys != sorted(keys):
        raise Damaged("its lines are out of order")
    texts = data[first:last].decode(errors="replace").split("\n")
    if ranges:
        near = (
            range(max(0, bisect_left(texts, low) - 1), bisect_left(texts, high) + 1) for low, high in ranges
        )
        texts = [texts[number] for number in sorted({0}.union(*near)) if number < len(texts)]
    lines = []
    for text in texts:
        found = _LINE.fullmatch(text)
        if not found:
            raise Damaged(f"'{printable(text, 80)}' is not a line of cluster.idx")
        lines.append(found.groups())
    return lines
