"""The rows of a search, in a temporary file, since there can be millions."""

import math
import mmap
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from cc_dagster.core.concurrency import stop_check
from cc_dagster.store.formats import BATCH_ROWS

_ROWS_IN_MEMORY = 100_000
_MOST_PARTS = 100  # each is an open file
_SAMPLES_FOR_A_PART = 100

SortKey = Callable[[pa.Table], pa.ChunkedArray]


class TemporaryRows:
    """A table that grows in batches. Its methods block, and raise OSError if the disk is full."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._ends = [0]
        self._sizes: list[int] = []
        self._seeking = threading.Lock()
        weakref.finalize(self, self._file.close)

    @property
    def batch_count(self) -> int:
        return len(self._sizes)

    def add(self, rows: pa.Table) -> None:
        self._file.seek(self._ends[-1])
        for batch in rows.combine_chunks().to_batches(BATCH_ROWS):
            self._ends.append(self._ends[-1] + self._file.write(batch.serialize()))
            self._sizes.append(batch.num_rows)
        self._file.flush()

    def cut_back(self, batch_count: int) -> None:
        """Forgets what was added since there were that many batches."""
        del self._ends[batch_count + 1 :], self._sizes[batch_count:]

    def batches(self, start: int = 0) -> Iterator[pa.RecordBatch]:
        """Unlike the batches of `table`, each leaves memory once it has been used."""
        for first, end in pairwise(self._ends[start:]):
            with self._seeking:
                self._file.seek(first)
                data = self._file.read(end - first)
            yield pa.ipc.read_record_batch(pa.py_buffer(data), self.schema)

    def table(self) -> pa.Table:
        """All rows, mapped from the file, which lasts for as long as the table does."""
        if not self._sizes:
            return self.schema.empty_table()
        mapped = pa.py_buffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
        parts = (mapped[first:end] for first, end in pairwise(self._ends))
        return pa.Table.from_batches([pa.ipc.read_record_batch(part, self.schema) for part in parts])

    def stretches(self, key: SortKey) -> Iterator[pa.Table]:
        """The rows in parts that fit in memory. Each part's keys all come before those of the next."""
        bounds = np.array(self._bounds(key), object)
        parts = [TemporaryRows(self.schema) for _ in range(len(bounds) + 1)]
        check = stop_check()
        for rows in map(pa.table, self.batches()):
            check()
            numbers = bounds.searchsorted(key(rows).to_numpy())
            for number in np.unique(numbers):
                parts[number].add(rows.filter(numbers == number))
        while parts:
            check()
            yield pa.Table.from_batches(parts.pop(0).batches(), self.schema)

    def _bounds(self, key: SortKey) -> list[str]:
        total = sum(self._sizes)
        parts = min(_MOST_PARTS, math.ceil(total / _ROWS_IN_MEMORY))
        if parts < 2:
            return []
        step = max(1, total // (parts * _SAMPLES_FOR_A_PART))
        samples: list[str] = []
        seen = 0
        for batch in self.batches():
            chosen = pa.array(range(-seen % step, batch.num_rows, step), pa.int64())
            samples += key(pa.table(batch.take(chosen))).to_pylist()
            seen += batch.num_rows
        samples.sort()
        return sorted({samples[len(samples) * number // parts] for number in range(1, parts)})
