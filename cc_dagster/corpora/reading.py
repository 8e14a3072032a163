"""Reading documents files, each checked against its recorded hash."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cc_dagster.core.disk_list import DiskList
from cc_dagster.core.errors import IncompleteError
from cc_dagster.corpora.work.cache import File
from cc_dagster.store.base import Store

Numbers = NDArray[np.int64]

BATCH_BYTES = 32 << 20  # of stored files
_BATCH_FILES = 2000
_READS_AT_ONCE = 16


class Input(NamedTuple):
    """One documents file that a corpus reads, and the source that it was extracted from."""

    crawl: str
    subset: str
    recipe: str
    source: str
    source_sha256: str
    path: str
    size: int
    sha256: str
    rows: int
    row_digest: str | None
    left_out: str = ""  # the packed numbers of the rows that do not count
    withheld: str | None = None  # the rows that a takedown keeps out of the file

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0]


INPUT_SCHEMA = pa.schema(
    {name: pa.int64() if name in ("size", "rows") else pa.string() for name in Input._fields}
)


def inputs_as_tables(files: Iterable[Input]) -> Iterator[pa.Table]:
    return (pa.table([*zip(*batch, strict=True)], INPUT_SCHEMA) for batch in in_batches(files))


def inputs_in(tables: Iterable[pa.Table]) -> DiskList[Input]:
    return DiskList(Input(**row) for rows in tables for row in rows.to_pylist())


def damaged_documents(store: Store, path: str, problem: str) -> IncompleteError:
    error = IncompleteError(
        f"The documents file {store.location(path)} {problem}. Run `cc-dagster verify` on the destination, "
        "repeat the extraction that made the file, which rebuilds it, and then build the corpus again."
    )
    error.can_pass = False
    return error


def by_folder(files: Iterable[File]) -> Iterator[list[File]]:
    return (list(own) for _, own in itertools.groupby(files, lambda file: file.folder))


def in_batches(files: Iterable[File], most_bytes: int = BATCH_BYTES) -> Iterator[list[File]]:
    """The files in batches, each of one folder. Only a batch of one file can be larger than `most_bytes`."""
    batch: list[File] = []
    size = 0
    for file in files:
        is_full = size + file.size > most_bytes or len(batch) == _BATCH_FILES
        if batch and (is_full or file.folder != batch[0].folder):
            yield batch
            batch = []
            size = 0
        batch.append(file)
        size += file.size
    if batch:
        yield batch


def first_numbers(files: Sequence[Input]) -> Numbers:
    """The number of each file's first document, and then the count of all documents."""
    return np.cumsum([0, *(file.rows for file in files)], dtype=np.int64)


def numbers_of(rows: pa.Table, firsts: Numbers) -> Numbers:
    """The numbers of the documents at these positions, each a `slot` and a `row`."""
    numbers: Numbers = firsts[rows["slot"].to_numpy()] + rows["row"].to_numpy()
    return numbers


def open_files(store: Store, batch: Sequence[Input]) -> Iterator[pq.ParquetFile]:
    """Read the files into memory. Raises IncompleteError for one that is gone or has changed."""

    def read(file: Input) -> bytes:
        data = store.read(file.path)
        if data is None or hashlib.sha256(data).hexdigest() != file.sha256:
            raise damaged_documents(store, file.path, "is missing" if data is None else "is damaged")
        return data

    with ThreadPoolExecutor(_READS_AT_ONCE) as threads:
        for data in map(read, batch) if store.is_local else threads.map(read, batch):
            yield pq.ParquetFile(pa.BufferReader(data), pre_buffer=False)
