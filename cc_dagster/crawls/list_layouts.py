"""Finding the texts that name places in a user's file: a plain list, a blocklist or a table."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from cc_dagster.core.errors import InputError
from cc_dagster.core.tables import Table, column_name, find_table, split_row
from cc_dagster.core.user_files import UserFile
from cc_dagster.core.wording import as_written
from cc_dagster.crawls.place_names import PADDING, read_exclusion

_PAGE_COLUMNS = ("url", "urls", "uri", "link", "page", "address")
_ID_COLUMNS = ("id", "record_id", "warc_record_id")
_DOMAIN_COLUMNS = ("domain", "domains", "domain_name", "host", "hostname", "url_host_name", "site", "website")
COLUMN_NAMES = _PAGE_COLUMNS + _ID_COLUMNS + _DOMAIN_COLUMNS

_REVERSED_COLUMNS = ("host_rev", "url_host_name_reversed")
_LINES_TO_JUDGE_BY = 200
_COMMENT = re.compile(r"\s#")
_HOSTS_LINE = re.compile(
    r"(?:0|0\.0\.0\.0|127(?:\.[0-9]+){3}|255(?:\.255){3}|[0-9a-f]*::[0-9a-f]*(?:%\w+)?)\s+(.+)"
)
_OWN_MACHINE = re.compile(
    r"local|localhost(?:\..*|[46].*)?|broadcasthost|ip6-[a-z]+|0\.0\.0\.0", re.IGNORECASE
)
_ADBLOCK_RULE = re.compile(
    r"\|\|([^/^$|]+)\^\|?(?:\$(?:(?:important|all|document|doc|popup|third-party),?)+)?"
)
_ADBLOCK_TITLE = re.compile(r"\[adblock.*\]", re.IGNORECASE)
_LIKE_A_URL = re.compile(
    r":/|^(?:ht+ps?[:/;]|www)|[^\W_]\.+[^\W\d_]{2}|^[^\W\d][\w-]*(?:[,/]\w| \.[a-z])\S*$", re.IGNORECASE
)


class Cell(NamedTuple):
    """A text that should name places. `other_cuts` are for a line that can be cut in two ways."""

    line: int
    text: str
    other_cuts: Sequence[str] = ()
    is_row: bool = False  # under a header, so not a title
    problem: str = ""


def is_place(text: str) -> bool:
    try:
        return bool(read_exclusion(text))
    except ValueError:
        return False


def is_like_a_url(text: str) -> bool:
    """Whether it was probably meant as one, so that it must not pass for a title."""
    return bool(_LIKE_A_URL.search(text.strip(PADDING)))


def is_header(text: str) -> bool:
    names = [column_name(cell.strip(PADDING)) for cell in re.split(r"[\t;,|]", text)]
    return any(name in COLUMN_NAMES for name in names) and not any("." in name for name in names)


def cells_of(file: UserFile, notify: Callable[[str], None], *, prefers_domains: bool) -> Iterator[Cell]:
    """`notify` hears what was left unread in a table."""
    if not file.is_parquet and any(map(_is_blocklist_line, _first_lines(file))):
        return _plain_cells(file, is_blocklist=True)
    if not file.is_parquet and next(_plain_lines(file), (0, ""))[1].startswith("{"):
        return _json_cells(file, prefers_domains)
    reversed_names = _table_of_reversed_names(file)
    if reversed_names:
        return _reversed_cells(reversed_names)
    table = find_table(file, _holds_places, COLUMN_NAMES)
    if not table or _is_several_on_a_line(table):
        return _plain_cells(file)
    if _may_be_one_url(table):
        return _cut_both_ways(table)
    return _TableReader(table, notify, prefers_domains).cells()


def _holds_places(cell: str) -> bool:
    words = cell.split()
    return bool(words) and all(map(is_place, words))


def _plain_lines(file: UserFile) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(file.lines(), 1):
        text = (_COMMENT.split(line)[0] if "#" in line else line).strip()
        bare = text.strip(PADDING)
        if bare and bare[0] != "#":
            yield number, text


def _first_lines(file: UserFile) -> list[str]:
    lines = (text for _, text in _plain_lines(file) if not text.startswith("!"))
    return list(islice(lines, _LINES_TO_JUDGE_BY))


def _is_blocklist_line(text: str) -> bool:
    return bool(
        _HOSTS_LINE.fullmatch(text) or _ADBLOCK_RULE.fullmatch(text) or _ADBLOCK_TITLE.fullmatch(text)
    )


def _plain_cells(file: UserFile, is_blocklist: bool = False) -> Iterator[Cell]:
    for number, text in _plain_lines(file):
        hosts_line = _HOSTS_LINE.fullmatch(text.strip(PADDING)) if " " in text or "\t" in text else None
        if hosts_line:
            names = hosts_line[1].partition("#")[0].split()
            yield from (Cell(number, name) for name in names if not _OWN_MACHINE.fullmatch(name))
        elif text.startswith(("||", "@@")):
            yield _adblock_cell(number, text)
        elif text.startswith("!") and (is_blocklist or not any(map(is_place, text.lstrip("!").split()))):
            continue  # a comment, unless it could be someone's mark on an urgent line
        elif not (is_blocklist and _ADBLOCK_TITLE.fullmatch(text)):
            yield Cell(number, text)


def _adblock_cell(number: int, text: str) -> Cell:
    rule = _ADBLOCK_RULE.fullmatch(text.rstrip(PADDING))
    if not rule:
        return Cell(number, text, problem="of Adblock's rules, only those like ||example.org^ can be applied")
    return Cell(number, rule[1] if "." in rule[1] else f"*.{rule[1]}")


def _json_cells(file: UserFile, prefers_domains: bool) -> Iterator[Cell]:
    """JSON lines, as `search --output` writes them."""
    order = _DOMAIN_COLUMNS + _PAGE_COLUMNS if prefers_domains else COLUMN_NAMES
    for number, line in enumerate(file.lines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            row = {column_name(name): value for name, value in json.loads(line).items()}
            yield Cell(number, next(str(row[name]) for name in order if row.get(name)), is_row=True)
        except (ValueError, AttributeError, RecursionError, StopIteration):
            yield Cell(
                number, line.strip(), is_row=True, problem="it is no JSON object with a url or a domain"
            )


def _table_of_reversed_names(file: UserFile) -> Table | None:
    """A table whose only names are like uk.co.bbc. The web graphs write its header as a comment."""

    def has_only_those(header: Sequence[str]) -> bool:
        names = set(header)
        return names.isdisjoint(_PAGE_COLUMNS + _DOMAIN_COLUMNS) and not names.isdisjoint(_REVERSED_COLUMNS)

    if file.is_parquet:
        table = find_table(file, _holds_places)
        assert table
        header = [name.lstrip("#") for name in table.header]
        return replace(table, header=header) if has_only_those(header) else None
    for number, line in enumerate(islice(file.lines(), _LINES_TO_JUDGE_BY), 1):
        for mark in "\t;,| ":
            header = [column_name(cell.lstrip("#")) for cell in split_row(line.strip().lstrip("# "), mark)]
            is_prose = mark == " " and line.lstrip().startswith("# ")
            if has_only_those(header) and not is_prose:
                return Table(file, header, header, len(header), mark, number + 1, number)
    return None


def _reversed_cells(table: Table) -> Iterator[Cell]:
    column = table.column_named(*_REVERSED_COLUMNS)
    assert column is not None
    for number, (name,) in table.rows(column):
        yield Cell(number, ".".join(reversed(name.split("."))), is_row=True)


def _is_several_on_a_line(table: Table) -> bool:
    filled = [cell for cell in table.first_row if cell]
    return bool(table.delimiter) and not table.header and all(map(_holds_places, filled))


def _may_be_one_url(table: Table) -> bool:
    """Whether the table's first row is also a URL that holds a comma, a semicolon or a bar."""
    first = table.first_row[0]
    if table.header or not table.delimiter or "/" not in first.rpartition("//")[2]:
        return False
    line = next((text for number, text in _plain_lines(table.file) if number == table.first_line), "")
    return (
        line.startswith(first) and is_place(line) and not any("://" in cell for cell in table.first_row[1:])
    )


def _cut_both_ways(table: Table) -> Iterator[Cell]:
    """These are URLs with commas, or a table with no header. A takedown must work for both."""
    mark = table.delimiter
    rows = (text for number, text in _plain_lines(table.file) if number >= table.first_line)
    other_columns = min(text.count(mark) for text in islice(rows, _LINES_TO_JUDGE_BY))
    for cell in _plain_cells(table.file):
        if other_columns and cell.line >= table.first_line and cell.text.count("://") < 2:
            cuts = [cell.text.rsplit(mark, other_columns)[0], cell.text]
            yield Cell(cell.line, cell.text.partition(mark)[0], cuts)
        else:
            yield cell


class _TableReader:
    """Takes each row's best cell among the columns named for places, or else every column of places."""

    def __init__(self, table: Table, notify: Callable[[str], None], prefers_domains: bool) -> None:
        self._table = table
        self._notify = notify
        self._prefers_domains = prefers_domains
        self._named = self._named_columns()
        self._columns = self._named or self._columns_of_places()
        self._pages = [column for column in self._named if table.header[column] in _PAGE_COLUMNS]
        self._unread: set[int] = set()
        self._blank_lines: list[int] = []

    def cells(self) -> Iterator[Cell]:
        table = self._table
        self._say_which_column()
        yield from self._above()
        for number, row in self._rows():
            yield from self._cells_in(number, row)
        for column in sorted(self._unread):
            self._notify(
                f"The column {self._heading(column)} of {table.file.name} also holds URLs, and was not read. "
                "To use them, put them in a file of their own."
            )
        if self._blank_lines:
            numbers = ", ".join(map(str, self._blank_lines[:20])) + (
                ", ..." if self._blank_lines[20:] else ""
            )
            self._notify(
                f"These lines of {table.file.name} name no domain or URL, and were skipped: {numbers}."
            )

    def _named_columns(self) -> list[int]:
        table = self._table
        order = _DOMAIN_COLUMNS + _PAGE_COLUMNS if self._prefers_domains else COLUMN_NAMES
        named = [column for name in order for column, heading in enumerate(table.header) if heading == name]
        first = dict(enumerate(table.first_row))

        def fits(column: int) -> bool:
            """An id, a page or a site may also be a number or a name."""
            cell = first.get(column, "")
            return not cell or table.header[column] == "url" or _has_a_path(cell) or _holds_places(cell)

        return list(filter(fits, named))

    def _columns_of_places(self) -> list[int]:
        table = self._table
        columns = [column for column, cell in enumerate(table.first_row) if _holds_places(cell)]
        if not columns or (table.header and len(columns) > 1):
            raise InputError(
                f"{table.file.name} has {'several columns' if columns else 'no column'} of domains or URLs. "
                "Give the one to use the header domain or url."
            )
        return columns

    def _heading(self, column: int) -> str:
        return as_written(self._table.header[column], 40)

    def _say_which_column(self) -> None:
        domains = [column for column in self._named if self._table.header[column] in _DOMAIN_COLUMNS]
        if domains and self._pages:
            best, other = (domains, self._pages) if self._prefers_domains else (self._pages, domains)
            self._notify(
                f"{self._table.file.name} has both URLs and domains. Its column {self._heading(best[0])} was "
                f"read, and {self._heading(other[0])} only in rows where that is empty."
            )

    def _above(self) -> Iterator[Cell]:
        """The titles, and the rows before the first that could be read."""
        table = self._table
        if not table.delimiter:
            return
        for number, text in _plain_lines(table.file):
            if number >= table.first_line:
                return
            is_row = 0 < table.header_line < number
            is_sure_header = number == table.header_line and (self._named or not _has_a_path(text))
            if is_row and is_header(text):
                continue
            if is_row:
                yield from self._cells_in(number, split_row(text, table.delimiter))
            elif not is_sure_header:
                yield Cell(number, text)

    def _rows(self) -> Iterator[tuple[int, Sequence[str]]]:
        if self._table.delimiter:
            yield from self._table.whole_rows()
            return
        for number, cells in self._table.rows(*self._columns):
            read = dict(zip(self._columns, cells, strict=True))
            others = self._table.first_row if number == 1 else [""] * self._table.width
            yield number, [read.get(column, other) for column, other in enumerate(others)]

    def _cells_in(self, number: int, row: Sequence[str]) -> Iterator[Cell]:
        table = self._table
        filled = [column for column in self._columns if column < len(row) and row[column]]
        if filled and table.is_heading(row[filled[0]], filled[0]):
            return
        if not filled and any(map(is_like_a_url, row)) and not self._prefers_domains:
            yield Cell(number, " ".join(row), is_row=True, problem="the column that is read is empty there")
            return
        if not filled:
            self._blank_lines.append(number)
        taken = filled[:1] if self._named else filled
        for column in taken:
            yield Cell(number, _COMMENT.split(row[column])[0], self._longer_cuts(row, column), is_row=True)
        if self._prefers_domains:
            return
        for column, cell in enumerate(row):
            if column in taken or ("/" not in cell and column < table.width):
                continue
            has_heading = column < len(table.header) and table.header[column]
            if has_heading and column not in self._pages:
                if "://" in cell and column not in self._named:
                    self._unread.add(column)
            elif "://" in cell or ("/" in cell and _holds_places(cell)):
                yield Cell(number, cell)

    def _longer_cuts(self, row: Sequence[str], column: int) -> list[str]:
        """A row with too many cells may hold a URL whose commas were not quoted."""
        table = self._table
        surplus = len(row) - table.width
        if surplus <= 0 or "/" not in row[column] or not any(row[table.width :]):
            return []
        return [table.delimiter.join(row[column : column + surplus + 1])]


def _has_a_path(text: str) -> bool:
    """Whether it holds what is meant as a URL, however badly it is typed."""
    return any("/" in word and re.search(r"\.\w\w|:/", word) for word in text.split())
