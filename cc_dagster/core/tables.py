"""Finding a table in a user's file: Parquet, or CSV and TSV as spreadsheets and databases save them."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.core.errors import InputError
from cc_dagster.core.user_files import UserFile

Row = tuple[int, Sequence[str]]  # its line number from 1, and its cells

_DELIMITERS = "\t;,|"  # the earlier wins a tie: URLs hold commas far more often than tabs
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's #N/A or #REF!
_MOST_LINES_ABOVE = 200
_BATCH_ROWS = 5000


@dataclass(frozen=True)
class Table:
    """`header` is in lower case, with underscores for spaces, and is empty if the table has none."""

    file: UserFile
    header: Sequence[str]
    first_row: Sequence[str]
    _first_line: int = 1
    _delimiter: str = ""

    def column_named(self, *names: str) -> int | None:
        """The index of the first of these names that the header has."""
        return next((self.header.index(name) for name in names if name in self.header), None)

    def rows(self, *columns: int) -> Iterator[Row]:
        """These columns as text, "" for a null. Blank rows, comments and repeated headers are left out."""
        return self._text_rows(columns) if self._delimiter else _parquet_rows(self.file, columns)

    def _text_rows(self, columns: Sequence[int]) -> Iterator[Row]:
        lines = islice(self.file.lines(), self._first_line - 1, None)
        # A comment may hold a stray quote, which would swallow the lines after it.
        uncommented = ("" if _COMMENT.match(line) else line for line in lines)
        reader = csv.reader(uncommented, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        number, needed = self._first_line, max(columns) + 1
        try:
            for cells in reader:
                if len(cells) < needed and "".join(cells).strip(" \x1a"):
                    raise csv.Error(f"it has only {len(cells)} of the {len(self.first_row)} columns")
                picked = [cells[index].strip() for index in columns] if len(cells) >= needed else []
                if any(picked) and not (self.header and _name(picked[0]) == self.header[columns[0]]):
                    yield number, picked
                number = self._first_line + reader.line_num
        except csv.Error as error:
            raise InputError(
                f"Line {number} of {self.file.name} does not fit the table: {error}. Fix or remove the line."
            ) from None


def find_table(file: UserFile, is_value: Callable[[str], bool]) -> Table | None:
    """The table that starts at the first line with a cell that `is_value`. None for a plain list."""
    if file.is_parquet:
        with file.explaining_damage():
            names = pq.read_schema(file.stream).names
        first = next(_parquet_rows(file, range(len(names)), batch_rows=1), (1, [""] * len(names)))
        return Table(file, [_name(name) for name in names], first[1])
    above: list[str] = []
    for number, line in enumerate(islice(file.lines(), _MOST_LINES_ABOVE), 1):
        if _COMMENT.match(line):
            continue
        splits = {mark: _cells(line, mark) for mark in _DELIMITERS}
        if fitting := [mark for mark, cells in splits.items() if any(map(is_value, cells))]:
            mark = max(fitting, key=lambda mark: len(splits[mark]))
            if sum(map(bool, splits[mark])) < 2:
                return None
            headers = [cells for text in above if sum(map(bool, cells := _cells(text, mark))) > 1]
            names = max(headers, key=lambda cells: sum(map(bool, cells)), default=[])
            padding = [""] * (len(splits[mark]) - len(names)) if names else []
            return Table(file, [*map(_name, names), *padding], splits[mark], number, mark)
        above.append(line)
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _name(cell: str) -> str:
    return "_".join(cell.lower().split())


def _parquet_rows(file: UserFile, columns: Sequence[int], batch_rows: int = _BATCH_ROWS) -> Iterator[Row]:
    with file.explaining_damage():
        parquet, number = pq.ParquetFile(file.stream), 1
        names = [parquet.schema_arrow.names[index] for index in columns]
        for batch in parquet.iter_batches(batch_rows, columns=names):
            yield from enumerate(zip(*(_as_text(batch[name]) for name in names), strict=True), number)
            number += batch.num_rows


def _as_text(column: pa.Array) -> list[str]:
    if pa.types.is_nested(column.type):
        return [""] * len(column)
    return list(column.cast(pa.string(), safe=False).fill_null("").to_pylist())
