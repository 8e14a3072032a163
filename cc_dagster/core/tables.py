"""Finding a table in a user's file: Parquet, or CSV and TSV as spreadsheets and databases save them."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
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
    """`header` is in lower case, with underscores for spaces, and is empty if the table has none.

    `width` is the number of cells in the header, or else in the first row. Parquet has no `delimiter`.
    """

    file: UserFile
    header: Sequence[str]
    first_row: Sequence[str]
    width: int
    delimiter: str = ""
    first_line: int = 1
    header_line: int = 0

    def column_named(self, *names: str) -> int | None:
        """The position of the first of these names that the header has."""
        return next((self.header.index(name) for name in names if name in self.header), None)

    def rows(self, *columns: int) -> Iterator[Row]:
        """These columns as text, "" for a null. Blank rows, comments and repeated headers are left out."""
        if not self.delimiter:
            yield from _parquet_rows(self.file, columns)
            return
        for number, cells in self.whole_rows():
            if len(cells) <= max(columns):
                raise self._misfit(number, f"it has only {len(cells)} of the {len(self.first_row)} columns")
            picked = [cells[position] for position in columns]
            if any(picked) and not self.is_heading(picked[0], columns[0]):
                yield number, picked

    def whole_rows(self) -> Iterator[Row]:
        """Every row of a text table that is neither blank nor a comment, however many cells it has."""
        lines = islice(self.file.lines(), self.first_line - 1, None)
        # A comment may hold a stray quote, which would swallow the lines after it.
        uncommented = ("" if _COMMENT.match(line) else line for line in lines)
        reader = csv.reader(uncommented, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        number = self.first_line
        try:
            for cells in reader:
                if "".join(cells).strip().strip("\x1a"):
                    yield number, [cell.strip() for cell in cells]
                number = self.first_line + reader.line_num
        except csv.Error as error:
            raise self._misfit(number, error) from None

    def is_heading(self, cell: str, column: int) -> bool:
        """Whether the cell repeats the header, as it does where files were joined."""
        return column < len(self.header) and bool(cell) and column_name(cell) == self.header[column]

    def _misfit(self, number: int, problem: object) -> InputError:
        return InputError(
            f"Line {number} of {self.file.name} does not fit the table: {problem}. Fix or remove the line."
        )


def find_table(
    file: UserFile, is_value: Callable[[str], bool], known_names: Collection[str] = ()
) -> Table | None:
    """The table that starts at the first line with a cell that `is_value`. None for a plain list.

    Its header is the line above that has one of the `known_names`, or else the most cells.
    """
    if file.is_parquet:
        with file.explaining_damage():
            names = pq.read_schema(file.stream).names
        first = next(_parquet_rows(file, range(len(names)), batch_rows=1), (1, [""] * len(names)))
        return Table(file, [column_name(name) for name in names], first[1], len(names))
    above: dict[int, str] = {}
    for number, line in enumerate(islice(file.lines(), _MOST_LINES_ABOVE), 1):
        if _COMMENT.match(line):
            continue
        splits = {mark: split_row(line, mark) for mark in _DELIMITERS}
        fitting = [mark for mark, cells in splits.items() if any(map(is_value, cells))]
        if not fitting:
            above[number] = line
            continue
        mark = max(fitting, key=lambda mark: len(splits[mark]))
        first_row = splits[mark]
        header_line, names = _header_among(above, mark, known_names)
        has_known_name = any(name in known_names for name in names)
        if _filled(first_row) < 2 and not has_known_name:
            return None
        padding = [""] * (len(first_row) - len(names)) if names else []
        return Table(file, names + padding, first_row, len(names or first_row), mark, number, header_line)
    return None


def _header_among(lines: Mapping[int, str], mark: str, known_names: Collection[str]) -> tuple[int, list[str]]:
    rows = [(number, [column_name(cell) for cell in split_row(text, mark)]) for number, text in lines.items()]
    return max(
        (row for row in rows if _filled(row[1]) > 1),
        key=lambda row: (any(name in known_names for name in row[1]), _filled(row[1])),
        default=(0, []),
    )


def _filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def split_row(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def column_name(cell: str) -> str:
    return "_".join(cell.lower().split())


def _parquet_rows(file: UserFile, columns: Sequence[int], batch_rows: int = _BATCH_ROWS) -> Iterator[Row]:
    with file.explaining_damage():
        parquet = pq.ParquetFile(file.stream)
        number = 1
        names = [parquet.schema_arrow.names[position] for position in columns]
        for batch in parquet.iter_batches(batch_rows, columns=names):
            yield from enumerate(zip(*(_as_text(batch[name]) for name in names), strict=True), number)
            number += batch.num_rows


def _as_text(column: pa.Array) -> list[str]:
    if pa.types.is_nested(column.type):
        return [""] * len(column)
    return list(column.cast(pa.string(), safe=False).fill_null("").to_pylist())
