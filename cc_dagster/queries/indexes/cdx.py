"""The CDX index: finding the blocks that can hold a query's places in cluster.idx, and reading them."""

import io
import json
import re
import sys
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import pyarrow as pa

from cc_dagster.core.concurrency import offload, run_together, stop_check
from cc_dagster.core.gzips import GZIP_ERRORS, open_gzip
from cc_dagster.core.wording import printable
from cc_dagster.crawls.places import Places
from cc_dagster.queries.conditions import Conditions, lacks_types
from cc_dagster.queries.hits import KEYED_HITS, Hit, milliseconds, table_of
from cc_dagster.queries.indexes.files import IndexFiles, NoSuchIndexFile, Piece
from cc_dagster.transfer.failures import Damaged
from cc_dagster.transfer.ranges import Span, merge

WINDOW = 256 << 10  # the smallest section of cluster.idx

_SECTIONS = 32  # of 4.7 MB each in a real crawl
_PROBE = 16 << 10
_MOST_PLACES_TO_SEARCH = 24  # for more, reading all of cluster.idx is quicker
_BLOCKS_IN_A_PIECE = 20  # about 4 MB
_LARGEST_BLOCK = 64 << 20  # unpacked
_NOT_CDX: tuple[type[Exception], ...] = (*GZIP_ERRORS, ValueError, LookupError, TypeError, OverflowError)
_CLUSTER_LINE = re.compile(r"(\S+) [^\t]*\t(cdx-[0-9]+\.gz)\t([0-9]{1,15})\t([0-9]{1,8})\t[0-9]+\r?")

KeyRanges = Sequence[tuple[str, str]]


async def plan_cdx(files: IndexFiles, conditions: Conditions) -> list[Piece]:
    """The pieces in the order of their keys."""
    cluster = _Cluster(files)
    await cluster.load(conditions.places)
    return await offload(lambda: list(_pieces(files, conditions, cluster)))


class _Cluster:
    """The lines of cluster.idx that a query needs. Each gives the first key of a block, and its place.

    The file is cut into sections, and a key's section is found by probing the first lines of others.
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
        try:
            self._size = await self._files.read_end(self.key, 1, lambda _, size: size)
        except NoSuchIndexFile:
            await self._files.listed("cc-index")  # explains a crawl that does not exist
            raise
        self._count = max(1, min(_SECTIONS, self._size // WINDOW))
        sections = set(range(self._count))
        ranges = list(places.key_ranges()) if len(places) <= _MOST_PLACES_TO_SEARCH else []
        if ranges:
            # Every search passes through these, so later ones in this crawl find them in the cache.
            eighths = {self._count * eighth // 8 for eighth in range(8)} - {0}
            await run_together(*map(self._first_key, eighths))
            sections.clear()
            for first, end in ranges:
                sections.update(range(await self._section_of(first), await self._section_of(end) + 1))
        for section in sorted(sections):
            await self._load_section(section, ranges)

    async def _section_of(self, key: str) -> int:
        """The section that has the last line before the key."""
        low = 0
        high = self._count
        while high - low > 1:
            middle = (low + high) // 2
            if await self._first_key(middle) < key:
                low = middle
            else:
                high = middle
        return low

    async def _first_key(self, section: int) -> str:
        if section not in self._first_keys:
            start = self._start(section)
            lines = await self._read(Span(start, start + self._probe_size), start)
            self._first_keys[section] = lines[0][0] if lines else "\x7f"
        return self._first_keys[section]

    async def _load_section(self, section: int, ranges: KeyRanges) -> None:
        start = self._start(section)
        end = self._start(section + 1)
        lines = await self._read(Span(start, min(self._size, end + self._probe_size)), end, ranges)
        if lines and self.keys and (lines[0][1], int(lines[0][2])) == (self.shards[-1], self.offsets[-1]):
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

    @property
    def _probe_size(self) -> int:
        return min(WINDOW, _PROBE)

    def _start(self, section: int) -> int:
        return self._size * section // self._count


def _parse_lines(
    span: Span, until: int, ends_file: bool, ranges: KeyRanges, bodies: list[bytes]
) -> list[tuple[str, ...]] | None:
    """None if the bytes end before the last of those lines does. With ranges, only the lines near them."""
    data = bodies[0].rstrip(b"\n") + b"\n" if ends_file else bodies[0]
    first = data.find(b"\n") + 1 if span.start else 0
    last = data.find(b"\n", max(first, min(until - span.start, len(data) - 1)))
    if last < 0:
        return [] if ends_file else None
    texts = data[first:last].decode(errors="replace").split("\n")
    if ranges:
        near = (
            range(max(0, bisect_left(texts, low) - 1), bisect_left(texts, high) + 1) for low, high in ranges
        )
        texts = [texts[number] for number in sorted(set().union(*near)) if number < len(texts)]
    lines = []
    for text in texts:
        found = _CLUSTER_LINE.fullmatch(text)
        if not found:
            raise Damaged(f"'{printable(text, 80)}' is not a line of cluster.idx")
        lines.append(found.groups())
    return lines


def _pieces(files: IndexFiles, conditions: Conditions, cluster: _Cluster) -> Iterator[Piece]:
    wanted = bytearray([not conditions.places]) * len(cluster.keys)
    check = stop_check()
    for first, end in conditions.places.key_ranges():
        check()
        start = max(0, bisect_left(cluster.keys, first) - 1)  # the block before may end in this range
        stop = bisect_left(cluster.keys, end, start)
        wanted[start:stop] = b"\1" * (stop - start)

    def stretch(block: int) -> tuple[str, int]:
        return cluster.shards[block], block // _BLOCKS_IN_A_PIECE

    version = files.versions.get(cluster.key)
    for (shard, _), group in groupby((block for block, is_wanted in enumerate(wanted) if is_wanted), stretch):
        blocks = list(group)
        key = f"{cluster.folder}/{shard}"
        spans = [Span(cluster.offsets[n], cluster.offsets[n] + cluster.lengths[n]) for n in blocks]
        read = partial(files.read, key, spans, partial(_hits_in, files.crawl, conditions))
        requests = merge(spans, files.ranges.gap)
        size = sum(request.size for request in requests)
        name = f"{key} {spans[0].start} {spans[-1].end} {version}"
        yield Piece(name, cluster.keys[blocks[0]], len(requests), size, read)


def _hits_in(crawl: str, conditions: Conditions, blocks: list[bytes]) -> pa.Table:
    try:
        return pa.concat_tables(
            [conditions.narrow(_lines_taken(crawl, conditions, block)) for block in blocks]
        )
    except _NOT_CDX as error:
        raise Damaged(f"a block does not hold CDX lines ({printable(error)})") from None


def _lines_taken(crawl: str, conditions: Conditions, block: bytes) -> pa.Table:
    keys = []
    hits = []
    redirects = []
    for line in _unpacked(block).decode(errors="replace").rstrip("\n").split("\n"):
        key, time, text = line.split(" ", 2)
        if not conditions.takes_key(key):
            continue
        fields = json.loads(text)
        if conditions.types and "mime" not in fields and "status" not in fields:
            raise lacks_types(crawl)
        if subset_of(fields["filename"]) in conditions.subsets:
            keys.append(key)
            redirects.append(fields.get("redirect"))
            hits.append(hit_from_cdx(fields, time))
    return pa.table([*table_of(hits).columns, keys, redirects], KEYED_HITS)


def _unpacked(block: bytes) -> bytes:
    text = open_gzip(io.BytesIO(block)).read(_LARGEST_BLOCK)
    if len(text) == _LARGEST_BLOCK:
        raise ValueError("it unpacks to over 64 MiB")
    return text


def subset_of(key: str) -> str:
    """Only its folder tells which part of a crawl a CDX line is of."""
    return (
        "robotstxt" if "/robotstxt/" in key else "crawldiagnostics" if "/crawldiagnostics/" in key else "warc"
    )


def hit_from_cdx(fields: Mapping[str, Any], time: str | None) -> Hit:
    """From the JSON of a CDX line, whose values are text. Raises LookupError or ValueError."""

    def text(name: str) -> str | None:
        return str(fields.get(name) or "") or None

    mime = text("mime-detected") or text("mime")
    status = text("status")
    return Hit(
        url=text("url"),
        time=milliseconds(f"{time[:8]}T{time[8:]}") if time else None,
        status=int(status) if status and status.isdecimal() and len(status) == 3 else None,
        mime=mime and mime.partition(";")[0].strip().lower(),
        languages=text("languages"),
        digest=text("digest"),
        key=str(fields["filename"]),
        offset=int(fields["offset"]),
        length=int(fields["length"]),
        truncated=text("truncated"),
    )
