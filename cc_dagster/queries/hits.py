"""Hits, and dividing any number of them into the parts that become our files."""

import hashlib
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.concurrency import stop_check
from cc_dagster.crawls.keys import key_problem
from cc_dagster.store.formats import BATCH_ROWS
from cc_dagster.transfer.ranges import Span

# The names are those of Common Crawl's table, so that our Parquet files are lists of hits themselves.
HITS = pa.schema(
    {
        "url": pa.string(),
        "fetch_time": pa.timestamp("ms", "UTC"),
        "fetch_status": pa.int16(),
        "content_mime_type": pa.string(),
        "content_languages": pa.string(),
        "content_digest": pa.string(),
        "warc_filename": pa.string(),
        "warc_record_offset": pa.int64(),
        "warc_record_length": pa.int64(),
        "content_truncated": pa.string(),
    }
)
KEYED_HITS = pa.schema([*HITS, ("url_surtkey", pa.string()), ("fetch_redirect", pa.string())])
LONGEST_RECORD = 64 << 20  # payloads are cut at 5 MiB, so more is surely a mistake

# Changing either limit changes the files, and so the version, of every query.
PAGES_IN_A_PART = 5000  # a part also takes the rest of the hits in its last source
BYTES_IN_A_PART = 1_000_000_000

_SORTED_AT_ONCE = 100_000
_MOST_PASSES = 40
_BY_ADDRESS = [
    (name, "ascending") for name in ("warc_filename", "warc_record_offset", "warc_record_length", "url")
]
_HOST = re.compile(r"//(?:[^/?#]*@)?([^/?#:]+)")
_key_problem = lru_cache(maxsize=16)(key_problem)  # hits come sorted by key


class Hit(NamedTuple):
    """One record, as an index describes it. Only its address is always known. `time` is in milliseconds."""

    url: str | None
    time: int | None
    status: int | None
    mime: str | None
    languages: str | None
    digest: str | None
    key: str
    offset: int
    length: int
    truncated: str | None = None  # why the crawler cut the payload

    @property
    def span(self) -> Span:
        return Span(self.offset, self.offset + self.length)

    @property
    def address(self) -> tuple[str, int, int]:
        return self.key, self.offset, self.length

    @property
    def name(self) -> str:
        return f"{self.key}@{self.offset}"

    @property
    def host(self) -> str | None:
        found = _HOST.search(self.url or "")
        return found[1].lower() if found else None

    def problem(self) -> str | None:
        """Why no request may be sent for it, or None."""
        problem = _key_problem(self.key or "")
        if problem:
            return f"its file is not a key: {problem}"
        if self.key.endswith(".arc.gz"):
            return "it is in an ARC file, and only WARC records can be stored"
        if self.offset is None or not 0 <= self.offset < 1 << 48:
            return "its offset is not a position in a file"
        return None if 0 < (self.length or 0) <= LONGEST_RECORD else "its length is not from 1 byte to 64 MiB"


def hits_of(table: pa.Table | pa.RecordBatch) -> list[Hit]:
    columns = [table[name].cast(pa.int64()) if name == "fetch_time" else table[name] for name in HITS.names]
    return list(map(Hit._make, zip(*(column.to_pylist() for column in columns), strict=True)))


def table_of(hits: Sequence[Hit]) -> pa.Table:
    return (
        pa.table([list(column) for column in zip(*hits, strict=True)], HITS) if hits else HITS.empty_table()
    )


def milliseconds(time: str) -> int:
    """Of an ISO 8601 time in UTC, cut to whole seconds."""
    return int(datetime.fromisoformat(time.removesuffix("Z") + "Z").timestamp()) * 1000


def digest_of(hits: Iterable[Hit]) -> str:
    """The same for the same records in the same order."""
    return hashlib.sha256("".join(f"{hit.name}+{hit.length}\n" for hit in hits).encode()).hexdigest()


def _between(hits: pa.RecordBatch, first: str, last: str) -> pa.RecordBatch:
    keys = hits["warc_filename"]
    return hits.filter(pc.and_(pc.greater_equal(keys, first), pc.less_equal(keys, last)))


class HitSorter:
    """Takes hits in any order, and keeps them in a temporary file until they are asked for in parts."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.clear()

    def clear(self) -> None:
        self._file.seek(0)
        self._file.truncate()
        self._writer = pa.ipc.new_stream(
            self._file, HITS, options=pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        )
        self._counts: Counter[str] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, hits: pa.Table) -> None:
        self._writer.write_table(hits.select(HITS.names), max_chunksize=BATCH_ROWS)
        self._counts.update(hits["warc_filename"].to_pylist())

    def parts(self) -> Iterator[list[Hit]]:
        """Each record once, sorted by key and offset. The cuts depend on nothing but the records."""
        part: list[Hit] = []
        size = 0
        for hit in self._sorted():
            if part and hit.address == part[-1].address:
                continue
            is_full = len(part) >= PAGES_IN_A_PART and hit.key != part[-1].key
            if part and (is_full or size + hit.length > BYTES_IN_A_PART):
                yield part
                part = []
                size = 0
            part.append(hit)
            size += hit.length
        if part:
            yield part

    def _sorted(self) -> Iterator[Hit]:
        self._writer.close()
        check = stop_check()
        for first, last in self._stretches():
            pa.default_memory_pool().release_unused()
            self._file.seek(0)
            stream = pa.ipc.open_stream(self._file, options=pa.ipc.IpcReadOptions(use_threads=False))
            batches = (pa.table(_between(batch, first, last)) for batch in stream)
            table = pa.concat_tables(batches).combine_chunks()
            order = pc.sort_indices(table, _BY_ADDRESS)
            for start in range(0, len(order), BATCH_ROWS):
                check()
                yield from hits_of(table.take(order[start : start + BATCH_ROWS]))
            del table  # before the next one is read

    def _stretches(self) -> Iterator[tuple[str, str]]:
        """The first and last key of each run of sources whose hits fit in memory together."""
        most = max(_SORTED_AT_ONCE, self._counts.total() // _MOST_PASSES)
        keys: list[str] = []
        held = 0
        for key in sorted(self._counts):
            keys.append(key)
            held += self._counts[key]
            if held >= most:
                yield keys[0], key
                keys = []
                held = 0
        if keys:
            yield keys[0], keys[-1]
