"""The tree that trafilatura reads, and the limits that keep its work on one page to a few seconds.

The limits are on the structure, and not on time, so every machine drops the same pages.
"""

from lxml import etree
from lxml.html import HtmlElement
from trafilatura import load_html

from cc_dagster.documents.extractors.structure import refuse_crowded_tags
from cc_dagster.documents.reading.text import NotADocument

# Past either of these, libxml2 drops the rest of the page without a word.
_LONGEST_PAGE = 10_000_000  # bytes
_DEEPEST = 255

_MOST_TAGS = 500_000
_MOST_ELEMENTS = 50_000
_MOST_COPIED = 1_500_000_000  # characters, as the pieces of one paragraph are joined one by one
_MOST_NESTED_TEXT = 150_000_000  # characters, each counted once for every element around it
_WIDEST_SPAN = 100  # trafilatura's own limit on a span, and on the width to which it pads a row
_PADDED_CELLS_FOR_AN_ELEMENT = 5

_BLOCKS = frozenset(
    "article aside blockquote body dd div dl dt h1 h2 h3 h4 h5 h6 head li main nav ol p pre script section "
    "style table td th tr ul".split()
)
_IS_TOO_DEEP = etree.XPath(f"boolean({'/*' * _DEEPEST})")
_COUNT_ELEMENTS = etree.XPath("count(/descendant::*)")


def parse_page(page: str) -> HtmlElement:
    """Raises NotADocument if the parser would take long, or finds nothing."""
    if page.count("<") > _MOST_TAGS or (len(page) * 4 > _LONGEST_PAGE and len(page.encode()) > _LONGEST_PAGE):
        raise NotADocument("too_complex")
    refuse_crowded_tags(page)
    page = page.replace("</html>", "").replace("</HTML>", "")  # a browser reads on, and libxml2 does not
    tree = load_html(page)
    if tree is None or tree.tag != "html":  # a browser shows a fragment as a page
        tree = load_html(f"<html>{page}")
    if tree is None:
        raise NotADocument("empty")
    return tree


def is_too_complex(tree: HtmlElement) -> bool:
    elements = _COUNT_ELEMENTS(tree)
    if elements > _MOST_ELEMENTS or _IS_TOO_DEEP(tree):
        return True
    if elements + _padded_cells(tree) / _PADDED_CELLS_FOR_AN_ELEMENT > _MOST_ELEMENTS:
        return True
    characters = len(tree.text_content())
    if elements * characters <= _MOST_COPIED and characters * _DEEPEST <= _MOST_NESTED_TEXT:
        return False  # this spares most pages the walk
    copied, nested = _work_on_text(tree)
    return copied > _MOST_COPIED or nested > _MOST_NESTED_TEXT


def _padded_cells(tree: HtmlElement) -> int:
    """The cells that trafilatura adds, to fill spans and to make all rows of a table equally wide."""
    added = 0
    widths: dict[HtmlElement | None, list[int]] = {}  # of the rows, by table
    for row in tree.iter("tr"):
        width = 0
        for cell in row:
            columns = _span(cell, "colspan")
            width += columns
            added += columns * _span(cell, "rowspan") - 1
        widths.setdefault(next(row.iterancestors("table"), None), []).append(width)
    for rows in widths.values():
        full = min(max(rows), _WIDEST_SPAN)
        added += sum(full - width for width in rows if width < full)
    return added


def _span(cell: HtmlElement, name: str) -> int:
    value = cell.get(name, "").strip()
    return min(max(int(value[-9:]), 1), _WIDEST_SPAN) if value.isdecimal() else 1


def _work_on_text(tree: HtmlElement) -> tuple[int, int]:
    """The characters that are copied to join each block's pieces, and the sum of all elements' texts."""
    copied = nested = depth = 0
    lengths = [0]  # of the text so far, in each open block
    for event, element in etree.iterwalk(tree, events=("start", "end")):
        is_start = event == "start"
        depth += 1 if is_start else -1
        if element.tag in _BLOCKS and is_start:
            lengths.append(0)
        elif element.tag in _BLOCKS:
            lengths.pop()
        piece = element.text if is_start else element.tail
        if piece:
            lengths[-1] += len(piece)
            copied += lengths[-1]
            nested += len(piece) * depth
    return copied, nested
