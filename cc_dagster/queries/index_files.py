"""Reading parts of a crawl's index files: from the destination's own copy, its cache, or the origin."""

import contextlib
import hashlib
import zlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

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
from cc_dagster.transfer.ranges import Ranges, Span, cut_out, merge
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


def cache_folder(crawl: str) -> str:
    return f"{PRIVATE}/index-cache/crawl={crawl}"


class IndexFiles:
    """A `parse` runs in a thread. If it raises Damaged, the bytes are read again, and are not cached."""

    def __init__(self, store: Store, crawl: str, ranges: Ranges, emit: OnEvent) -> None:
        self.crawl, self.ranges = crawl, ranges
        self.keeps_what_it_reads = True
        self._store, self._emit = store, emit
        self._local_sizes: dict[str, int | None] = {}

    async def listed(self, subset: str) -> list[str]:
        """The keys in one of the crawl's lists. Raises InputError if it has no such list."""
        key = list_key(self.crawl, subset)
        if cached := await offload(self._recall, key, "all"):
            return zlib.decompress(cached).decode().split("\n")
        keys = await fetch_list(self.ranges.origin, CrawlSubset(self.crawl, subset), self._emit)
        await offload(self._keep, key, "all", zlib.compress("\n".join(keys).encode()))
        return keys

    async def read_end(self, key: str, size: int, parse: Callable[[bytes, int], T]) -> T:
        """`parse` gets the file's last bytes and its size."""
        if total := await self._local_size(key):
            with self._falling_back(key):
                end = await offload(self._store.read_range, key, max(0, total - size), total)
                return await offload(parse, end, total)
        if cached := await offload(self._recall, key, -size):
            return await offload(parse, cached[8:], int.from_bytes(cached[:8]))

        async def attempt() -> T:
            end, total = await self.ranges.read_end(key, size)
            parsed = await offload(parse, end, total)
            await offload(self._keep, key, -size, total.to_bytes(8) + end)
            return parsed

        with self._explaining(key):
            return await self._retrier(key).run(attempt)

    async def read(self, key: str, spans: Sequence[Span], parse: Callable[[list[bytes]], T]) -> T:
        """`spans` are sorted, and `parse` gets the bytes of each."""
        if await self._local_size(key):
            with self._falling_back(key):
                return await offload(lambda: parse([self._store.read_range(key, *span) for span in spans]))
        cached = await offload(lambda: {span: self._recall(key, tuple(span)) for span in spans})
        lacking, retrier = [span for span in spans if not cached[span]], self._retrier(key)

        async def attempt() -> T:
            bodies: dict[Span, bytes] = {}
            for request in merge(lacking, self.ranges.gap):
                bodies |= await retrier.run(partial(self.ranges.read, key, [request]))
            fresh = dict(zip(lacking, cut_out(bodies, lacking), strict=True))
            bodies.clear()
            parsed = await offload(parse, [cached[span] or fresh[span] for span in spans])
            for span in lacking if self.keeps_what_it_reads else ():
                await offload(self._keep, key, tuple(span), fresh[span])
            return parsed

        with self._explaining(key):
            return await retrier.run(attempt)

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
                raise NoSuchIndexFile(
                    f"{self.ranges.origin.name} has no {key}. A new crawl's index may not be published yet."
                ) from None
            raise IncompleteError(
                f"Could not read the index file {key}: {failure}. Run again to continue the scan."
            ) from None

    def _cache_path(self, key: str, part: object) -> str:
        name = hashlib.sha256(f"{self.ranges.origin.name} {key} {part}".encode()).hexdigest()[:32]
        return f"{cache_folder(self.crawl)}/{_CACHE_VERSION}/{name}"

    def _recall(self, key: str, part: object) -> bytes | None:
        stored = self._store.read(self._cache_path(key, part))
        return stored[4:] if stored and stored[:4] == zlib.crc32(stored[4:]).to_bytes(4) else None

    def _keep(self, key: str, part: object, data: bytes) -> None:
        self._store.write(self._cache_path(key, part), zlib.crc32(data).to_bytes(4) + data, durable=False)


class NoSuchIndexFile(IncompleteError):
    """The origin answers 404 for a file of the index."""
