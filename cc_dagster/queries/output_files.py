"""Writing a table to the file that a user names, as CSV, JSON lines or Parquet."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from cc_dagster.core.concurrency import stop_check
from cc_dagster.core.errors import InputError, StorageError
from cc_dagster.core.files import move_into_place, remove_leftovers, temporary_beside
from cc_dagster.core.reports.search import json_row
from cc_dagster.core.wording import printable
from cc_dagster.store.formats import BATCH_ROWS

_ROWS_IN_A_GROUP = 50_000
_FORMULA = r"^([=+\-@\t\r])"


def output_path(given: str | os.PathLike[str]) -> Path:
    """Checks the path of an output, so that it does not fail only after a long search."""
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if path.suffix.lower() not in _WRITERS or "://" in os.fspath(given):
        raise InputError(
            f"Cannot tell the format of '{printable(given)}'. Name a local file that ends in .csv, .jsonl or "
            ".parquet."
        )
    if path.is_dir() or not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise InputError(f"Cannot write {printable(path)}. Name a file in a folder that you can write to.")
    return path


def write_table(table: pa.Table | pa.RecordBatchReader, path: Path) -> None:
    """Writes the rows in the format that the path's ending names. The file appears only once it is whole."""
    reader = table.to_reader(BATCH_ROWS) if isinstance(table, pa.Table) else table
    try:
        remove_leftovers(path.parent)
        with temporary_beside(path) as temporary:
            _WRITERS[path.suffix.lower()](reader, temporary)
            move_into_place(temporary, path)
    except OSError as error:
        raise StorageError(
            f"Cannot write {printable(path)}: {printable(error)}. Fix that, and run again."
        ) from None


def _parts(reader: pa.RecordBatchReader, rows: int) -> Iterator[pa.Table]:
    """Tables of about so many rows."""
    check = stop_check()
    held = reader.schema.empty_table()
    for batch in reader:
        check()
        held = pa.concat_tables([held, pa.table(batch)])
        if held.num_rows >= rows:
            yield held
            held = reader.schema.empty_table()
    yield held


def _write_csv(reader: pa.RecordBatchReader, path: Path) -> None:
    with pyarrow.csv.CSVWriter(str(path), _for_spreadsheets(reader.schema.empty_table()).schema) as writer:
        for part in _parts(reader, BATCH_ROWS):
            writer.write_table(_for_spreadsheets(part))


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    """Puts an apostrophe before any text that a spreadsheet would run as a formula."""
    columns = []
    for column in table.columns:
        if pa.types.is_string(column.type):
            column = pc.replace_substring_regex(column, _FORMULA, r"'\1")
        elif pa.types.is_timestamp(column.type):
            column = column.cast(pa.timestamp("s", "UTC"), safe=False)
        columns.append(column)
    return pa.table(columns, names=table.column_names)


def _write_json_lines(reader: pa.RecordBatchReader, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for part in _parts(reader, BATCH_ROWS):
            file.writelines(json.dumps(json_row(row)) + "\n" for row in part.to_pylist())


def _write_parquet(reader: pa.RecordBatchReader, path: Path) -> None:
    with pq.ParquetWriter(path, reader.schema, compression="zstd") as writer:
        for part in _parts(reader, _ROWS_IN_A_GROUP):
            writer.write_table(part)


_WRITERS: dict[str, Callable[[pa.RecordBatchReader, Path], None]] = {
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".parquet": _write_parquet,
}
