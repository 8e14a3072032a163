"""The CDX index: reading the blocks that can hold a query's places."""

import io
import json
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import groupby
from typing import Any

import pyarrow as pa

from cc_dagster.core.concurrency import offload, stop_check
from cc_dagster.core.gzips import GZIP_ERRORS, open_gzip
from cc_dagster.core.wording import printable
from cc_dagster.queries.conditions import Conditions, is_sure_to_have_statuses, lacks_types
from cc_dagster.queries.hits import KEYED_HITS, Hit, milliseconds, table_of
from cc_dagster.queries.indexes.cluster import Cluster
from cc_dagster.queries.indexes.files import IndexFiles, Piece
from cc_dagster.transfer.failures import Damaged
from cc_dagster.transfer.ranges import Span, merge

_BLOCKS_IN_A_PIECE = 20  # about 4 MB
_LARGEST_BLOCK = 64 << 20  # decompressed
_NOT_CDX: tuple[type[Exception], ...] = (*GZIP_ERRORS, ValueError, LookupError, TypeError, OverflowError)


async def plan_cdx(files: IndexFiles, conditions: Conditions) -> list[Piece]:
    """Plans which blocks to read, as pieces in the order of their keys."""
    cluster = Cluster(files)
    await cluster.load(conditions.places)
    return await offload(lambda: list(_pieces(files, conditions, cluster)))


def _pieces(files: IndexFiles, conditions: Conditions, cluster: Cluster) -> Iterator[Piece]:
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
    # Before crawls had diagnostics, their lines had no status by which to tell a page that is gone.
    of_gone = conditions.of_gone if is_sure_to_have_statuses(crawl) else None
    asked = [conditions, of_gone] if of_gone else [conditions]
    subsets = {subset for each in asked for subset in each.subsets}
    try:
        lines = (_lines_taken(crawl, conditions, subsets, block) for block in blocks)
        return pa.concat_tables([each.narrow(hits) for hits in lines for each in asked])
    except _NOT_CDX as error:
        raise Damaged(f"a block does not hold CDX lines ({printable(error)})") from None


def _lines_taken(crawl: str, conditions: Conditions, subsets: set[str], block: bytes) -> pa.Table:
    keys = []
    hits = []
    redirects = []
    for line in _decompressed(block).decode(errors="replace").rstrip("\n").split("\n"):
        key, time, text = line.split(" ", 2)
        if not conditions.takes_key(key):
            continue
        fields = json.loads(text)
        if conditions.types and "mime" not in fields and "status" not in fields:
            raise lacks_types(crawl)
        if subset_of(fields["filename"]) in subsets:
            keys.append(key)
            redirects.append(fields.get("redirect"))
            hits.append(hit_from_cdx(fields, time))
    return pa.table([*table_of(hits).columns, keys, redirects], KEYED_HITS)


def _decompressed(block: bytes) -> bytes:
    text = open_gzip(io.BytesIO(block)).read(_LARGEST_BLOCK)
    if len(text) == _LARGEST_BLOCK:
        raise ValueError("it decompresses to over 64 MiB")
    return text


def subset_of(key: str) -> str:
    """The part of a crawl that a file is in. A CDX line tells that only by its file's folder."""
    return (
        "robotstxt" if "/robotstxt/" in key else "crawldiagnostics" if "/crawldiagnostics/" in key else "warc"
    )


def hit_from_cdx(fields: Mapping[str, Any], time: str | None) -> Hit:
    """Makes a hit from the JSON of a CDX line, whose values are text. Raises LookupError or ValueError."""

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
