"""A Parquet table that many writers can add to, without locks, and safely under a kill.

Each write is a small immutable journal file. Readers merge the journals with the table, and
compaction folds them into it. Merging is commutative and idempotent, so neither order nor a
journal that is merged twice matters.
"""

import json
import re
import time
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.errors import InputError
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import BATCH_ROWS, Format, compress, decompress

_JOURNAL_FORMAT = Format(version=1)
_JOURNAL_NAME = re.compile(r"/[0-9a-f]{32}\.json$")
_REMEDY = "Move it out of the way and run again: the files that are there will be checked and recorded anew."

COMPACT_PATIENCE = 20.0

Rows = Iterable[Sequence[Any]]
RowChooser = Callable[[pa.Table], pa.Table]


class JournaledTable:
    """One row for each value of the first column. Of rival rows, the highest in `precedence` wins."""

    def __init__(
        self,
        store: Store,
        path: str,
        table_format: Format,
        schema: pa.Schema,
        precedence: Callable[[pa.Table], Sequence[pa.ChunkedArray]],
        *,
        remedy_for_loss: str | None = None,
    ) -> None:
        """`remedy_for_loss` is for rows that no run can record anew. Any damage then raises InputError."""
        self._remedy_for_loss = remedy_for_loss
        self.store = store
        self.path = path
        self.schema = schema
        self._format = table_format
        self._precedence = precedence
        self._journals = journal_folder(path)
        self._cached: list[tuple[str, pa.Buffer]] = []  # each batch, compressed, after its last name
        self._decompressed: tuple[pa.Buffer, pa.Table] | None = None
        self._cached_stamp: object = None
        self._journals_read: set[str] = set()
        self._recent: dict[str, list[Sequence[Any]]] = {}

    def append(self, rows: Sequence[Sequence[Any]], *, durable: bool = False) -> None:
        self.store.write(f"{self._journals}/{uuid.uuid4().hex}.json", encode_journal(rows), durable=durable)

    def commit(self, rows: Sequence[Sequence[Any]]) -> None:
        """Add rows, if there are any, durably and to the table itself."""
        if rows:
            self.append(rows, durable=True)
            self.compact(patience=COMPACT_PATIENCE)

    def read(self) -> pa.Table:
        return self._join(self.batches())

    def batches(self) -> Iterator[pa.Table]:
        """The current rows, sorted by name, a few thousand at a time."""
        # Journals first: one that vanishes meanwhile is then sure to be in the table.
        journaled = self._from_journals(self.store.list(self._journals))
        return self._merge([self._parse(self.store.read(self.path)), iter([journaled])])

    def look_up(self, name: str) -> pa.Table:
        """The current row of one name, or none. Rereads only what other writers changed since last time."""
        for path in set(self._journal_paths()) - self._journals_read:
            self._journals_read.add(path)
            for row in self._journal(path):
                self._recent.setdefault(row[0], []).append(row)
        recent = self._tables(self._recent.get(name, []))
        stamp = self.store.stamp(self.path)
        if stamp != self._cached_stamp:
            batches = filter(len, self._parse(self.store.read(self.path)))
            self._cached = [(batch.column(0)[-1].as_py(), compress(batch)) for batch in batches]
            self._cached_stamp = stamp
            self._journals_read = set()
            self._recent = {}
        compressed = next((batch for last, batch in self._cached if name <= last), None)
        if compressed is None:
            return self._winners(recent)
        if not self._decompressed or self._decompressed[0] is not compressed:
            self._decompressed = compressed, decompress(compressed)
        batch = self._decompressed[1]
        return self._winners([batch.filter(pc.equal(batch.column(0), name)), *recent])

    def stored_paths(self) -> list[str]:
        """The journals, and then the table."""
        return [*self._journal_paths(), self.path]

    def compact(
        self, extra: Callable[[], Rows] | None = None, *, keep: RowChooser | None = None, patience: float = 0
    ) -> None:
        """Fold the journals into the table. If other writers stay in the way, the journals still count.

        `extra` yields further rows, with distinct names and sorted by them. `keep` takes each batch of
        the merged rows, and returns those that stay.
        """
        deadline = time.monotonic() + patience
        while not self._try_compact(extra, keep) and time.monotonic() < deadline:
            time.sleep(0.1)
        # Arrow keeps freed memory for each thread, and the next compaction may run in another.
        pa.default_memory_pool().release_unused()

    def _try_compact(self, extra: Callable[[], Rows] | None, keep: RowChooser | None) -> bool:
        journals = self._journal_paths()
        if not (journals or extra or keep):
            return True
        journaled = self._from_journals(journals)

        def rewrite(old: bytes | None) -> bytes:
            streams = [self._parse(old), iter([journaled]), self._tables(extra() if extra else ())]
            merged = self._merge(streams)
            return self._format.to_parquet(self.schema, map(keep, merged) if keep else merged, {})

        if not self.store.update(self.path, rewrite):
            return False
        self.store.delete(journals)
        return True

    def _tables(self, rows: Rows) -> Iterator[pa.Table]:
        remaining = iter(rows)
        while batch := list(islice(remaining, BATCH_ROWS)):
            columns = zip(zip(*batch, strict=True), self.schema.types, strict=True)
            yield pa.table([pa.array(values, kind) for values, kind in columns], schema=self.schema)

    def _journal_paths(self) -> list[str]:
        return [path for path in self.store.list(self._journals) if is_journal(path)]

    def _journal(self, path: str) -> list[Sequence[Any]]:
        """A damaged journal counts as empty, and the next run checks and records its files again."""
        data = self.store.read(path)
        where = self.store.location(path)
        journal = _JOURNAL_FORMAT.from_json(data, where)
        if journal and journal.get("crc32") == _checksum(journal.get("rows")):
            return list(journal["rows"])
        if self._remedy_for_loss and data is not None and is_journal(path):
            raise InputError(f"Cannot read {where}: it is damaged. {self._remedy_for_loss}")
        return []

    def _from_journals(self, paths: Iterable[str]) -> pa.Table:
        return self._winners(self._tables(row for path in paths for row in self._journal(path)))

    def _parse(self, data: bytes | None) -> Iterator[pa.Table]:
        if data is None:
            return iter(())
        remedy = self._remedy_for_loss or _REMEDY
        return self._format.from_parquet(data, self.store.location(self.path), remedy, self.schema)[0]

    def _join(self, tables: Iterable[pa.Table]) -> pa.Table:
        return pa.concat_tables([self.schema.empty_table(), *tables])

    def _merge(self, streams: list[Iterator[pa.Table]]) -> Iterator[pa.Table]:
        """Each stream's names are distinct and sorted, so only one batch of each is held at a time."""
        heads = _refilled(dict.fromkeys(filter(len, stream) for stream in streams))
        while heads:
            bound = min(head.column(0)[-1].as_py() for head in heads.values())
            taken = []
            for stream, head in heads.items():
                count = pc.sum(pc.less_equal(head.column(0), bound)).as_py()
                if count:
                    taken.append(head.slice(0, count))
                    heads[stream] = head.slice(count)
            yield taken[0] if len(taken) == 1 else self._winners(taken)
            heads = _refilled(heads)
        pa.default_memory_pool().release_unused()

    def _winners(self, tables: Iterable[pa.Table]) -> pa.Table:
        table = self._join(tables)
        if table.num_rows < 2:
            return table
        columns = {str(n): column for n, column in enumerate([table.column(0), *self._precedence(table)])}
        directions = [(name, "ascending" if name == "0" else "descending") for name in columns]
        order = pc.sort_indices(pa.table(columns), sort_keys=directions)
        names = table.column(0).take(order)
        is_first = pa.chunked_array([[True], *pc.not_equal(names[1:], names[:-1]).chunks])
        return table.take(order.filter(is_first.combine_chunks()))


def _refilled(heads: Mapping[Iterator[pa.Table], pa.Table | None]) -> dict[Iterator[pa.Table], pa.Table]:
    """What is left of each stream's batch, or else its next one. Streams that have ended drop out."""
    batches = {stream: head or next(stream, None) for stream, head in heads.items()}
    return {stream: batch for stream, batch in batches.items() if batch}


def encode_journal(rows: Sequence[Sequence[Any]]) -> bytes:
    return _JOURNAL_FORMAT.to_json({"rows": rows, "crc32": _checksum(rows)})


def _checksum(rows: object) -> int:
    return zlib.crc32(json.dumps(rows).encode())


def is_journal(path: str) -> bool:
    return bool(_JOURNAL_NAME.search(path))


def journal_folder(table_path: str) -> str:
    folder = table_path.removeprefix(f"{PRIVATE}/").rpartition("/")[0]
    return f"{PRIVATE}/journals/{folder}"
