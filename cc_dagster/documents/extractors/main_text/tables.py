"""Telling a table of data from one that lays out a page, and keeping its cells in their columns."""

from turbohtml import Element

from cc_dagster.documents.extractors.main_text.blocks import Run

_ONLY_IN_LAYOUTS = "table, pre, h1, h2, h3, blockquote, form, article, nav"
_LONGEST_CELL = 1500
_LONGEST_CELL_WITHOUT_HEADER = 500
_MOST_SPANNED = 30  # columns, in one row


def holds_data(table: Element) -> bool:
    if table.attr("role") == "presentation" or table.select_one(_ONLY_IN_LAYOUTS):
        return False
    if not table.select_one(":is(td, th) + :is(td, th)"):
        return False
    if not table.select_one("tr + tr, thead + tbody") and table.find(["br", "div", "p", "ul"]):
        return False
    longest = _LONGEST_CELL if table.find("th") else _LONGEST_CELL_WITHOUT_HEADER
    return not any(
        cell.find(["br", "p", "div"]) and len(" ".join(cell.text.split())) > longest
        for cell in table.iter_elements("td")
    )


def holds_code(table: Element) -> bool:
    """Some highlighters make a table of a listing, with a column for the line numbers."""
    return bool(table.select_one(":scope > tbody > tr > td:is(.blob-code, .crayon-code, .gutter + .code)"))


class Grid:
    """Gathers a table's cells row by row. What a cell spans beyond its own place is left empty."""

    def __init__(self) -> None:
        self._row: list[list[Run]] = []
        self._spanned: dict[int, int] = {}  # by column, the rows that a cell above still covers

    def add(self, cell: list[Run], columns: int, rows: int) -> None:
        while self._spanned.get(len(self._row)):
            self._row.append([])
        first = len(self._row)
        self._row.append(cell)
        self._row += [[] for _ in range(first + 1, min(first + columns, _MOST_SPANNED))]
        self._spanned |= dict.fromkeys(range(first, min(len(self._row), _MOST_SPANNED)), rows)

    def end_row(self) -> list[list[Run]]:
        row, self._row = self._row, []
        self._spanned = {column: rows - 1 for column, rows in self._spanned.items() if rows > 1}
        return row
