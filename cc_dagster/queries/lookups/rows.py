"""The rows of a search, in a temporary file, since there can be millions."""

import math
import mmap
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.concurrency import stop_check
from cc_dagster.store.formats import BATCH_ROWS

_ROWS_IN_MEMORY = 100_000
_MOST_PASSES = 40
_SAMPLES_FOR_A_PASS = 100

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
        check = stop_check()
        for low, high in pairwise([None, *self._bounds(key), None]):
            parts = [self.schema.empty_table()]
            for rows in map(pa.table, self.batches()):
                check()
                if low is not None:
                    rows = rows.filter(pc.greater_equal(key(rows), low))
                parts.append(rows if high is None else rows.filter(pc.less(key(rows), high)))
            yield pa.concat_tables(parts)

    def _bounds(self, key: SortKey) -> list[str]:
        total = sum(self._sizes)
        passes = min(_MOST_PASSES, math.ceil(total / _ROWS_IN_MEMORY))
        if passes < 2:
            return []
        step = max(1, total // (passes * _SAMPLES_FOR_A_PASS))
        samples: list[str] = []
        seen = 0
        for batch in self.batches():
            chosen = pa.array(range(-seen % step, batch.num_rows, step), pa.int64())
            samples += key(pa.table(batch.take(chosen))).to_pylist()
            seen += batch.num_rows
        samples.sort()
        return sorted({samples[len(samples) * number // passes] for number in range(1, passes)})
