"""Writing one file of a table, and rewriting one whose table has gained columns or lost pages."""

import sys
import uuid
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.core.wording import printable
from cc_dagster.crawls.exclusions import Mask
from cc_dagster.sources.examining import read_footer
from cc_dagster.sources.outputs import FORMAT
from cc_dagster.store.row_digest import RowDigest
from cc_dagster.tables.columns import (
    NOT_CONVERTIBLE,
    PAGE_COLUMNS,
    Misfit,
    column_of,
    conformed,
    fingerprint,
    storable,
    widened,
)
from cc_dagster.tables.record import Record

_ROWS_AT_ONCE = 10_000
_BYTES_AT_ONCE = 8 << 20
_SIMPLE = (str, int, float, bool, bytes, date, type(None))  # the class alone gives the column's type
_EXACT_AS_FLOAT = 2**53


class TableFile:
    """A Parquet file whose schema can widen as it is written. It is usable once `finish` has been called."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self._path = path
        self._open(schema)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def write(self, rows: pa.Table) -> None:
        """Their schema is the file's, or a wider one."""
        if rows.schema != self.schema:
            self._widen(rows.schema)
        if rows.num_rows:
            self.rows += rows.num_rows
            self._digest.update(rows)
            self._file.write_table(rows)

    def copy(self, file: Path, is_dropped: Callable[[pa.Table], Mask] | None = None) -> None:
        """Add the rows of a file with the same or a narrower schema."""
        with pq.ParquetFile(file, page_checksum_verification=True) as parquet:
            for group in range(parquet.num_row_groups):
                rows = conformed(parquet.read_row_group(group, use_threads=False), self.schema)
                self.write(rows.filter(~is_dropped(rows)) if is_dropped else rows)

    def finish(self, facts: Mapping[str, Any]) -> None:
        own = {"rows": self.rows, "row_digest": self._digest.hexdigest(), "schema": fingerprint(self.schema)}
        self._file.add_key_value_metadata(FORMAT.stamp_metadata({**facts, **own}))

    def _open(self, schema: pa.Schema) -> None:
        self.schema = schema
        self.rows = 0
        self._digest = RowDigest()
        self._file = pq.ParquetWriter(
            self._path, schema, compression="zstd", compression_level=1, write_page_checksum=True
        )

    def _widen(self, schema: pa.Schema) -> None:
        self._file.close()
        narrow = self._path.rename(beside(self._path))
        try:
            self._open(schema)
            self.copy(narrow)
        finally:
            narrow.unlink()


def beside(staged: Path) -> Path:
    """Another name for a staged file of the same source, which is cleared away as that one is."""
    return staged.with_name(f"{staged.name.partition('-')[0]}-{uuid.uuid4().hex[:8]}.parquet")


def rewrite(
    file: Path,
    output: Path,
    schema: pa.Schema,
    is_dropped: Callable[[pa.Table], Mask] | None = None,
    **facts: Any,
) -> None:
    """Copy a table's file in this schema, without some rows. `facts` replace those of the same name."""
    with TableFile(output, schema) as copy:
        copy.copy(file, is_dropped)
        copy.finish(read_footer(file, str(file)) | facts)


class RowWriter:
    """Collects rows into batches, each row with the columns of its page, and writes those that `keep` takes.

    With `finds_types`, the rows are a user's. They widen the schema, and one that cannot raises Misfit.
    """

    def __init__(
        self, file: TableFile, keep: Callable[[pa.Table], pa.Table] | None, *, finds_types: bool
    ) -> None:
        self.rows_made = 0
        self._file = file
        self._keep = keep
        self._finds_types = finds_types
        self._schema = file.schema
        self._seen: set[tuple[str, object]] = set()  # each column with the classes and types that it holds
        self._clear()

    def add(self, record: Record, rows: Iterable[Mapping[str, Any]]) -> None:
        page = None
        for row in rows:
            page = page or _page_of(record)
            if not self._pages or self._pages[-1] is not page:
                self._pages.append(page)
            self._rows.append(self._checked(row, page) if self._finds_types else row)
            self._page_numbers.append(len(self._pages) - 1)
            self._bytes += sum(map(sys.getsizeof, row.values()))
            if len(self._rows) >= _ROWS_AT_ONCE or self._bytes >= _BYTES_AT_ONCE:
                self.flush()

    def flush(self) -> None:
        if not self._rows:
            return
        numbers = np.array(self._page_numbers)
        columns = pa.Table.from_pylist(self._pages, PAGE_COLUMNS).take(numbers).columns
        for field in list(self._schema)[len(PAGE_COLUMNS) :]:
            name = field.name
            columns.append(column_of(field, [row.get(name) for row in self._rows]))
        rows = pa.table(columns, schema=self._schema)
        self.rows_made += rows.num_rows
        self._clear()
        self._file.write(self._keep(rows) if self._keep else rows)

    def _clear(self) -> None:
        self._rows: list[Mapping[str, Any]] = []
        self._pages: list[dict[str, Any]] = []
        self._page_numbers: list[int] = []
        self._bytes = 0

    def _checked(self, row: Mapping[str, Any], page: Mapping[str, Any]) -> dict[str, Any]:
        """A copy of the row, which the schema now holds."""
        copy = {}
        for name, value in row.items():
            if not isinstance(name, str) or not name:
                raise Misfit(repr(name), "needs a text for its name")
            if name in page and value == page[name]:
                continue
            if (name, type(value)) not in self._seen or _needs_a_look(value):
                value = self._widen_for(name, value)
            copy[name] = value
        return copy

    def _widen_for(self, name: str, value: Any) -> Any:
        """Widen the schema for a value, and return the value to store."""
        try:
            stored = storable(value)
            alone = pa.array([stored])
        except NOT_CONVERTIBLE as error:
            raise Misfit(name, f"cannot hold {printable(repr(value), 80)}: {printable(error, 150)}") from None
        self._bytes += alone.nbytes
        if (name, alone.type) not in self._seen:
            self._schema = widened(self._schema, [pa.field(name, alone.type)])
            self._seen.add((name, alone.type))
        column_of(self._schema.field(name), [stored])
        if type(value) in _SIMPLE:
            self._seen.add((name, type(value)))
        return stored


def _needs_a_look(value: Any) -> bool:
    """Whether a value of a class that its column holds may still not fit."""
    if type(value) is str:
        return not value.isascii() and not _is_unicode(value)
    return type(value) is int and abs(value) > _EXACT_AS_FLOAT


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeError:  # half a surrogate pair, as JSON can hold
        return False
    return True


def _page_of(record: Record) -> dict[str, Any]:
    values = record.url, record.date, record.file_path, record.offset, record.id
    return dict(zip(PAGE_COLUMNS.names, values, strict=True))
