"""A Parquet table that many writers can add to, without locks, and safely under a kill.

Each write is a small immutable journal file. Readers merge the journals with the table, and
compaction folds them into it. Merging is commutative and idempotent, so neither order nor a
journal that is merged twice matters.
"""

import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import from_json, from_parquet, to_json, to_parquet

_REMEDY = "Move it out of the way and run again: the files that are there will be checked and recorded anew."
_BATCH_ROWS = 5000


class Ledger:
    """One row for each value of the first column. Of rival rows, the highest in `precedence` wins."""

    def __init__(
        self,
        store: Store,
        path: str,
        schema: pa.Schema,
        precedence: Callable[[pa.Table], Sequence[pa.ChunkedArray]],
    ) -> None:
        self.store, self.path, self.schema = store, path, schema
        self._precedence = precedence
        self._journals = journal_folder(path)
        self._cached: pa.Table = schema.empty_table()
        self._cached_stamp: object = None
        self._journals_read: set[str] = set()
        self._recent: dict[str, list[Sequence[Any]]] = {}

    def append(self, rows: Sequence[Sequence[Any]], *, durable: bool = False) -> None:
        self.store.write(
            f"{self._journals}/{uuid.uuid4().hex}.json", to_json({"rows": rows}), durable=durable
        )

    def read(self) -> pa.Table:
        # Journals first: one that vanishes meanwhile is then sure to be in the table.
        journaled = self._from_journals(self.store.list(self._journals))
        return self._merge([self._parse(self.store.read(self.path)), *journaled])

    def look_up(self, name: str) -> pa.Table:
        """The current row of one name, or none. Rereads only what other writers changed since last time."""
        for path in self.store.list(self._journals).keys() - self._journals_read:
            self._journals_read.add(path)
            for row in self._journal(path):
                self._recent.setdefault(row[0], []).append(row)
        recent = self.table(self._recent.get(name, []))
        if (stamp := self.store.stamp(self.path)) != self._cached_stamp:
            self._cached, self._cached_stamp = self._parse(self.store.read(self.path)), stamp
            self._journals_read, self._recent = set(), {}
        return self._merge([self._cached.filter(pc.equal(self._cached.column(0), name)), recent])

    def compact(self, extra: pa.Table | None = None, *, patience: float = 0) -> None:
        """Fold the journals into the table. If other writers stay in the way, the journals still count."""
        deadline = time.monotonic() + patience
        while not self._try_compact(extra) and time.monotonic() < deadline:
            time.sleep(0.1)

    def _try_compact(self, extra: pa.Table | None) -> bool:
        journals = self.store.list(self._journals)
        if not journals and extra is None:
            return True
        additions = self._from_journals(journals) + ([] if extra is None else [extra])
        if not self.store.update(
            self.path, lambda old: to_parquet(self._merge([self._parse(old), *additions]), {})
        ):
            return False
        self.store.delete(journals)
        return True

    def table(self, rows: Sequence[Sequence[Any]]) -> pa.Table:
        if not rows:
            return self.schema.empty_table()
        columns = zip(zip(*rows, strict=True), self.schema.types, strict=True)
        return pa.table([pa.array(values, kind) for values, kind in columns], schema=self.schema)

    def tables(self, rows: Iterable[Sequence[Any]]) -> list[pa.Table]:
        """In batches, so that few rows exist as Python objects at a time."""
        remaining = iter(rows)
        return [self.table(batch) for batch in iter(lambda: list(islice(remaining, _BATCH_ROWS)), [])]

    def _journal(self, path: str) -> list[Sequence[Any]]:
        journal = from_json(self.store.read(path), self.store.location(path))
        return journal["rows"] if journal else []

    def _from_journals(self, paths: Iterable[str]) -> list[pa.Table]:
        return self.tables(row for path in paths for row in self._journal(path))

    def _parse(self, data: bytes | None) -> pa.Table:
        if data is None:
            return self.schema.empty_table()
        return from_parquet(data, self.store.location(self.path), _REMEDY)[0]

    def _merge(self, tables: list[pa.Table]) -> pa.Table:
        table = pa.concat_tables(tables)
        if table.num_rows < 2 or table.num_rows == tables[0].num_rows:
            return table
        columns = {str(n): column for n, column in enumerate([table.column(0), *self._precedence(table)])}
        directions = [(name, "ascending" if name == "0" else "descending") for name in columns]
        order = pc.sort_indices(pa.table(columns), sort_keys=directions)
        names = table.column(0).take(order)
        is_first = pa.chunked_array([[True], *pc.not_equal(names[1:], names[:-1]).chunks])
        return table.take(order.filter(is_first.combine_chunks()))


def journal_folder(table_path: str) -> str:
    folder = table_path.removeprefix(f"{PRIVATE}/").rpartition("/")[0]
    return f"{PRIVATE}/journals/{folder}"
