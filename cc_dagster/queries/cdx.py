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

from cc_dagster.core.concurrency import offload, stop_check
from cc_dagster.core.gzips import GZIP_ERRORS, open_gzip
from cc_dagster.core.wording import printable
from cc_dagster.queries.conditions import Conditions, lacks_types
from cc_dagster.queries.hits import Hit, milliseconds, table_of
from cc_dagster.queries.index_files import IndexFiles, NoSuchIndexFile, Piece
from cc_dagster.transfer.failures import Damaged
from cc_dagster.transfer.ranges import MOST_BYTES, Span, merge

WINDOW = 256 << 10  # cluster.idx is read and cached in pieces of this size

_MOST_PLACES_TO_SEARCH = 24  # for more, reading all of cluster.idx is quicker
_BLOCKS_IN_A_PIECE = 20  # about 4 MB
_LARGEST_BLOCK = 64 << 20  # unpacked
_NOT_CDX: tuple[type[Exception], ...] = (*GZIP_ERRORS, ValueError, LookupError, TypeError, OverflowError)
_CLUSTER_LINE = re.compile(r"(\S+) [^\t]*\t(cdx-[0-9]+\.gz)\t([0-9]{1,15})\t([0-9]{1,8})\t[0-9]+\r?")


async def plan_cdx(files: IndexFiles, conditions: Conditions) -> list[Piece]:
    """The pieces in the order of their keys."""
    cluster = _Cluster(files)
    await cluster.load(conditions)
    return await offload(lambda: list(_pieces(files, conditions, cluster)))


class _Cluster:
    """The lines of cluster.idx that a query needs. Each gives the first key of a block, and its place."""

    def __init__(self, files: IndexFiles) -> None:
        self.folder = f"cc-index/collections/{files.crawl}/indexes"
        self.keys: list[str] = []
        self.shards: list[str] = []
        self.offsets, self.lengths = array("q"), array("q")
        self._files, self._key, self._size = files, f"{self.folder}/cluster.idx", 0
        self._first_keys: dict[int, str] = {}

    async def load(self, conditions: Conditions) -> None:
        try:
            self._size = await self._files.read_end(self._key, 1, lambda _, size: size)
        except NoSuchIndexFile:
            await self._files.listed("cc-index")  # explains a crawl that does not exist
            raise
        count = max(1, self._size // WINDOW)  # the last window also has the remainder
        windows = set(range(count))
        if 0 < len(conditions.places) <= _MOST_PLACES_TO_SEARCH:
            windows.clear()
            for first, end in conditions.places.key_ranges():
                start, stop = await self._bisect(first, count), await self._bisect(end, count)
                windows.update(range(max(0, start - 1), min(stop + 1, count)))
        for _, numbered in groupby(enumerate(sorted(windows)), lambda pair: pair[1] - pair[0]):
            await self._load_run([window for _, window in numbered])

    async def _bisect(self, key: str, high: int) -> int:
        """The first window whose first whole line is at or after the key."""
        low = 0
        while low < high:
            middle = (low + high) // 2
            if middle not in self._first_keys:
                parse = partial(_parse_lines, b"" if middle == 0 else None)
                lines, _ = await self._files.read(self._key, [self._span(middle)], parse)
                self._first_keys[middle] = lines[0][0]
            low, high = (middle + 1, high) if self._first_keys[middle] < key else (low, middle)
        return low

    async def _load_run(self, windows: Sequence[int]) -> None:
        rest, step = b"" if windows[0] == 0 else None, MOST_BYTES // WINDOW // 2
        for start in range(0, len(windows), step):
            spans = [self._span(window) for window in windows[start : start + step]]
            parse = partial(_parse_lines, rest, ends_file=spans[-1].end == self._size)
            lines, rest = await self._files.read(self._key, spans, parse)
            self.keys += (line[0] for line in lines)
            self.shards += (sys.intern(line[1]) for line in lines)
            self.offsets.extend(int(line[2]) for line in lines)
            self.lengths.extend(int(line[3]) for line in lines)

    def _span(self, window: int) -> Span:
        end = (window + 1) * WINDOW
        return Span(window * WINDOW, end if end + WINDOW <= self._size else self._size)


def _parse_lines(
    before: bytes | None, windows: list[bytes], ends_file: bool = False
) -> tuple[list[tuple[str, ...]], bytes]:
    """The whole lines, and the start of the next. `before` is that of the windows before, if it is known."""
    data = b"".join(windows)
    data = data.partition(b"\n")[2] if before is None else before + data
    whole, _, rest = (data.rstrip(b"\n") + b"\n" if ends_file else data).rpartition(b"\n")
    lines = []
    for text in whole.decode(errors="replace").split("\n"):
        if not (found := _CLUSTER_LINE.fullmatch(text)):
            raise Damaged(f"'{printable(text, 80)}' is not a line of cluster.idx")
        lines.append(found.groups())
    return lines, rest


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

    for (shard, _), group in groupby((block for block, is_wanted in enumerate(wanted) if is_wanted), stretch):
        blocks, key = list(group), f"{cluster.folder}/{shard}"
        spans = [Span(cluster.offsets[n], cluster.offsets[n] + cluster.lengths[n]) for n in blocks]
        read = partial(files.read, key, spans, partial(_hits_in, files.crawl, conditions))
        requests = merge(spans, files.ranges.gap)
        size = sum(request.size for request in requests)
        yield Piece(f"{key} {spans[0].start}", cluster.keys[blocks[0]], len(requests), size, read)


def _hits_in(crawl: str, conditions: Conditions, blocks: list[bytes]) -> pa.Table:
    try:
        return pa.concat_tables(
            [conditions.narrow(_lines_taken(crawl, conditions, block)) for block in blocks]
        )
    except _NOT_CDX as error:
        raise Damaged(f"a block does not hold CDX lines ({printable(error)})") from None


def _lines_taken(crawl: str, conditions: Conditions, block: bytes) -> pa.Table:
    keys, hits, subsets = [], [], conditions.subsets
    for line in _unpacked(block).decode(errors="replace").rstrip("\n").split("\n"):
        key, time, text = line.split(" ", 2)
        if not conditions.takes_key(key):
            continue
        fields = json.loads(text)
        if conditions.types and "mime" not in fields and "status" not in fields:
            raise lacks_types(crawl)
        if subset_of(fields["filename"]) in subsets:
            keys.append(key)
            hits.append(hit_from_cdx(fields, time))
    return table_of(hits).append_column("url_surtkey", pa.array(keys, pa.string()))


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

    mime, status = text("mime-detected") or text("mime"), text("status")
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
    )
