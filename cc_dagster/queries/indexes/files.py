"""Reading parts of a crawl's index files: from the destination's own copy, its cache, or the origin."""

import contextlib
import hashlib
import json
import zlib
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.crawls.ids import list_key
from cc_dagster.crawls.keys import CrawlSubset, crawl_subset_of
from cc_dagster.origin.listing import fetch_list
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.manifest import Manifest
from cc_dagster.transfer.failures import Damaged, FileFailed, Unavailable
from cc_dagster.transfer.ranges import Ranges, Span, Version, cut_out, merge
from cc_dagster.transfer.retrying import Retrier

T = TypeVar("T")

_CACHE_VERSION = "v1"


@dataclass(frozen=True)
class Piece:
    """One step of a scan. None of its hits has a key before `first_key`. The costs are upper bounds."""

    name: str
    first_key: str
    requests: int
    size: int
    read: Callable[[], Awaitable[pa.Table]]


class Position(NamedTuple):
    """Where a query's places lie in one crawl's cluster.idx, which is a good guess for the next crawl.

    `misses` say how far off the last guesses were. Like `share`, they are fractions of the file's size.
    """

    share: float
    misses: tuple[float, ...]


def cache_folder(crawl: str) -> str:
    return f"{PRIVATE}/index-cache/crawl={crawl}"


class IndexFiles:
    """Reads parts of one crawl's index files, and caches them in the store.

    A `parse` runs in a thread. If it raises Damaged, the bytes are read again, and are not cached.
    `versions` has that of each file that was read, as it was when its first bytes were cached.
    `guess` is the `position` that the same query had in another crawl.
    """

    def __init__(
        self, store: Store, crawl: str, ranges: Ranges, emit: OnEvent, guess: Position | None = None
    ) -> None:
        self.crawl = crawl
        self.guess = guess
        self.position: Position | None = None
        self.has_cdx = True  # until its cluster.idx turns out to be missing
        self.ranges = ranges
        self.keeps_what_it_reads = True
        self.has_used_cache = False
        self.versions: dict[str, Version] = {}
        self._store = store
        self._emit = emit
        self._local_sizes: dict[str, int | None] = {}
        self.has_started_afresh = False

    async def listed(self, subset: str) -> list[str]:
        """The keys in one of the crawl's lists. Raises InputError if it has no such list."""
        key = list_key(self.crawl, subset)
        cached = await offload(self._recall, key, "all")
        if cached:
            return zlib.decompress(cached).decode().split("\n")
        keys = await fetch_list(self.ranges.origin, CrawlSubset(self.crawl, subset), self._emit)
        await offload(self._keep, key, "all", zlib.compress("\n".join(keys).encode()))
        return keys

    async def read_end(self, key: str, size: int, parse: Callable[[bytes, int], T]) -> T:
        """Reads the end of a file, and gives `parse` those bytes and the file's size."""
        total = await self._local_size(key)
        if total:
            with self._falling_back(key):
                end = await offload(self._store.read_range, key, max(0, total - size), total)
                return await offload(parse, end, total)
        await self._recall_version(key)
        cached = await offload(self._recall, key, -size)
        if cached:
            total = int.from_bytes(cached[:8])
            self.versions.setdefault(key, Version(total, None))
            return await offload(parse, cached[8:], total)

        async def attempt() -> T:
            end, total = await self.ranges.read_end(key, size)
            await self._require_same_version(key)
            parsed = await offload(parse, end, total)
            await offload(self._keep, key, -size, total.to_bytes(8) + end)
            return parsed

        with self._explaining(key):
            return await self._retrier(key).run(attempt)

    async def read(self, key: str, spans: Sequence[Span], parse: Callable[[list[bytes]], T]) -> T:
        """Reads some sorted spans of a file, and gives `parse` the bytes of each."""
        if await self._local_size(key):
            with self._falling_back(key):
                return await offload(lambda: parse([self._store.read_range(key, *span) for span in spans]))
        await self._recall_version(key)
        cached = await offload(lambda: {span: self._recall(key, tuple(span)) for span in spans})
        retrier = self._retrier(key)

        async def attempt() -> T:
            lacking = [span for span in spans if not cached[span]]
            bodies: dict[Span, bytes] = {}
            for request in merge(lacking, self.ranges.gap):
                bodies |= await retrier.run(partial(self.ranges.read, key, [request]))
                await self._require_same_version(key)
            fresh = dict(zip(lacking, cut_out(bodies, lacking), strict=True))
            bodies.clear()
            try:
                parsed = await offload(parse, [cached[span] or fresh[span] for span in spans])
            except Damaged:
                cached.update(dict.fromkeys(spans))  # they may have been cached with the damage
                raise
            if self.keeps_what_it_reads:
                for span in lacking:
                    await offload(self._keep, key, tuple(span), fresh[span])
            return parsed

        with self._explaining(key):
            return await retrier.run(attempt)

    async def differ_from(self, versions: Mapping[str, Sequence[Any]]) -> bool:
        """Whether the origin now has other content for one of these files. Each takes a small request."""
        for key, version in versions.items():
            try:
                await self._retrier(key).run(partial(self.ranges.read_end, key, 1))
            except FileFailed as failure:
                return isinstance(failure, Unavailable) and failure.status == 404
            if self._is_other(Version(*version), self.ranges.versions[key]):
                return True
        return False

    async def start_afresh(self) -> None:
        """Drops the crawl's cached index.

        Some mirrors' servers disagree on ETags, so from now on only a new size counts as a change.
        """
        self._emit(Notice(f"The index of {self.crawl} may have changed at the origin. Reading it again."))
        await offload(lambda: self._store.delete(self._store.list(cache_folder(self.crawl))))
        self.versions.clear()
        self.keeps_what_it_reads = True
        self.has_started_afresh = True

    async def _recall_version(self, key: str) -> None:
        if key not in self.versions:
            stored = await offload(self._recall, key, "version")
            if stored:
                self.versions[key] = Version(*json.loads(stored))

    async def _require_same_version(self, key: str) -> None:
        now = self.ranges.versions[key]
        if key not in self.versions:
            self.versions[key] = now
            await offload(self._keep, key, "version", json.dumps(now).encode())
        elif self._is_other(self.versions[key], now):
            raise IndexChanged(f"The index file {key} changed at the origin while it was read. Run again.")

    def _is_other(self, before: Version, now: Version) -> bool:
        has_etags = not self.has_started_afresh and before.etag and now.etag
        return before.size != now.size or bool(has_etags and before.etag != now.etag)

    def _retrier(self, key: str) -> Retrier:
        return Retrier(self.ranges.origin, self.ranges.traffic, key=key)

    async def _local_size(self, key: str) -> int | None:
        if key not in self._local_sizes:
            self._local_sizes[key] = await offload(self._find_local, key)
        return self._local_sizes[key]

    def _find_local(self, key: str) -> int | None:
        size = self._store.size(key)
        if size and key.endswith(".idx"):  # unlike gzip and Parquet, text does not show that it was cut
            row = Manifest(self._store, "tree", crawl_subset_of(key)).row(key)
            return size if row and row.status == "complete" and row.size == size else None
        return size

    @contextlib.contextmanager
    def _falling_back(self, key: str) -> Iterator[None]:
        try:
            yield
        except (Damaged, FileNotFoundError) as problem:
            self._local_sizes[key] = None
            self._emit(Notice(f"The destination's copy of {key} is unusable ({problem}). Asking the origin."))

    @contextlib.contextmanager
    def _explaining(self, key: str) -> Iterator[None]:
        try:
            yield
        except FileFailed as failure:
            if isinstance(failure, Unavailable) and failure.status == 404:
                raise NoSuchIndexFile(f"{self.ranges.origin.name} has no {key}.") from None
            kind = UnusableIndex if failure.origin_lacks_it else IncompleteError
            raise kind(
                f"Could not read the index file {key}: {failure}. Run again to continue the scan."
            ) from None

    def _cache_path(self, key: str, part: object) -> str:
        name = hashlib.sha256(f"{self.ranges.origin.name} {key} {part}".encode()).hexdigest()[:32]
        return f"{cache_folder(self.crawl)}/{_CACHE_VERSION}/{name}"

    def _recall(self, key: str, part: object) -> bytes | None:
        stored = self._store.read(self._cache_path(key, part))
        if not stored or stored[:4] != zlib.crc32(stored[4:]).to_bytes(4):
            return None
        self.has_used_cache = True
        return stored[4:]

    def _keep(self, key: str, part: object, data: bytes) -> None:
        self._store.write(self._cache_path(key, part), zlib.crc32(data).to_bytes(4) + data, durable=False)


class UnusableIndex(IncompleteError):
    """What the origin serves does not fit. The cause may be that what we have cached is out of date."""


class IndexChanged(UnusableIndex):
    """An index file does not fit the parts of it that we have read before."""


class NoSuchIndexFile(UnusableIndex):
    """The origin answers 404 for a file of the index."""


class NoIndex(IncompleteError):
    """The origin has neither index of a crawl."""
