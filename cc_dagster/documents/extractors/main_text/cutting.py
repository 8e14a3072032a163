"""Cutting a page's tree into blocks, with the characters that a browser shows in each."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from turbohtml import Document, Element, Node, Text

from cc_dagster.documents.extractors.main_text.blocks import (
    BOLD,
    CODE,
    CONTROL,
    HEADINGS,
    ITALIC,
    KEEPS_LINES,
    LINE_BREAK,
    LINK,
    Block,
    Page,
    Part,
    Run,
    shown,
    size_of,
)
from cc_dagster.documents.extractors.main_text.code import code_of, language_of
from cc_dagster.documents.extractors.main_text.formulas import formula, subscript, superscript
from cc_dagster.documents.extractors.main_text.tables import Grid, holds_code, holds_data
from cc_dagster.documents.extractors.main_text.unseen import drop_unseen, is_hidden, opens_a_panel

_BLOCK_TAGS = frozenset(
    """
    address article aside blockquote body caption center dd details dialog dir div dl dt fieldset figcaption
    figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr legend li main menu nav noscript ol p search section
    summary table tbody td tfoot th thead tr ul
    """.split()
)
_LISTINGS = ("pre", "xmp", "listing", "plaintext")
_STYLES = {
    **dict.fromkeys(("b", "strong"), BOLD),
    **dict.fromkeys(("i", "em"), ITALIC),
    **dict.fromkeys(("code", "kbd", "samp", "tt"), CODE),
    **dict.fromkeys(("button", "label"), CONTROL),
}
_SHOWN_AS_A_BLOCK = re.compile(r"display:\s*(?:block|flex|grid|list-item)")
_BLOCK_CLASSES = frozenset(("block", "d-block"))
_WHITE_SPACE = re.compile(r"white-space:\s*(pre-wrap|pre-line|pre|normal)")
_FORUM = re.compile(r'"@type"\s*:\s*(?:\[[^\]]{0,200})?"DiscussionForumPosting"')
_JOINERS = " \n\u200c\u200d\u200e\u200f\u2060"  # editors fill empty paragraphs with these
_LONGEST_HEADING = 300
_LONGEST_SCRIPT = 30

Closing = Callable[[], None] | None  # what is left to do at an element's end


def cut_into_blocks(tree: Document) -> Page:
    """It changes the tree."""
    structured = tree.select('script[type="application/ld+json"]')
    cutter = _Cutter(Page(is_forum=any(_FORUM.search(script.text) for script in structured)))
    body = tree.find("body")
    if body:
        drop_unseen(body)
        cutter.walk(body)
    return cutter.page


class _Cutter:
    """Gathers runs of text as it walks through a tree, and makes a block of them at each edge of a part."""

    def __init__(self, page: Page) -> None:
        self.page = page
        self._part = Part("html", None, 0)
        self._runs: list[Run] = []
        self._style = 0
        self._level = 0  # of the heading that is open
        self._grid: Grid | None = None  # of the table of data that is open

    def walk(self, body: Element) -> None:
        """It uses no recursion, because a tree can be deeper than Python's stack."""
        stack: list[tuple[Iterator[Node], int, Closing]] = [(iter([body]), 0, None)]
        follows_element = False
        while stack:
            for node in stack[-1][0]:
                if isinstance(node, Text):
                    self._add_text(node.data)
                    follows_element = False
                elif isinstance(node, Element):
                    if follows_element:
                        self._keep_apart(node)
                    follows_element = False
                    if not self._add_whole(node):
                        style = self._style
                        stack.append((iter(node), style, self._open(node)))
                        break
            else:
                _, self._style, closing = stack.pop()
                follows_element = True
                if closing:
                    closing()

    def _add_text(self, text: str) -> None:
        if self._style & KEEPS_LINES:
            for number, line in enumerate(text.split("\n")):
                if number:
                    self._add_break()
                self._runs.append(Run(line, self._style))
        elif self._runs or not text.isspace() or "\xa0" in text:
            self._runs.append(Run(text, self._style))

    def _add_break(self) -> None:
        """An empty line ends a paragraph."""
        last = next((run.text for run in self._runs[:-4:-1] if run.text.strip()), "")
        if last == LINE_BREAK and not self._level:
            self._end_block()
        else:
            self._runs.append(Run(LINE_BREAK, 0))

    def _keep_apart(self, element: Element) -> None:
        """Style sheets set neighbours apart that have no space between them, such as a label and a price."""
        is_styled = element.tag in ("a", "button", "label", "time") or (
            element.tag == "span" and element.attr("class")
        )
        if not is_styled or not self._runs or (self._runs[-1].style | self._style) & CODE:
            return
        last, first = self._runs[-1], next(element.strings, "")[:1]
        edge = last.text[-1:] + first
        ends_a_link = last.style & ~self._style & LINK and edge.isalnum() and edge.isascii()
        if len(last.text) > 1 and first and (ends_a_link or _starts_a_word(last.text[-1], first)):
            self._runs.append(Run(" ", self._style))

    def _add_whole(self, element: Element) -> bool:
        """Adds an element that is not walked into. Returns whether it is one."""
        tag = element.tag
        if tag == "br":
            self._add_break()
        elif tag == "math":
            text, tex = formula(element)
            edge = LINE_BREAK if element.attr("display") == "block" else ""
            self._runs += [Run(edge, 0), Run(text or tex, self._style, tex), Run(edge, 0)]
        elif self._is_listing(element, tag):
            self._add_listing(element)
        else:
            return tag not in _BLOCK_TAGS and is_hidden(element) and not element.find(["p", "div"])
        return True

    def _is_listing(self, element: Element, tag: str) -> bool:
        if self._grid or self._level:
            return False
        if tag == "code":  # of several lines, with no words before it
            return (
                not self._runs
                and bool(element.find(["br", "div"]) or "\n" in element.text.strip())
                and (not element.next_sibling or not element.next_sibling.text.strip())
                and not element.find("pre")
            )
        if tag == "div" and (style := _WHITE_SPACE.search(element.attr("style") or "")):
            return style[1] == "pre"
        return tag in _LISTINGS or (tag == "table" and holds_code(element))

    def _add_listing(self, element: Element) -> None:
        self._open_part(element, "pre")
        if text := code_of(element):
            block = Block("code", self._part, text, language=language_of(element), size=size_of(text))
            self.page.blocks.append(block)
        self._close_part()

    def _open(self, element: Element) -> Closing:
        tag = element.tag
        style = element.attr("style")
        self._style |= _STYLES.get(tag, 0)
        if style and (found := _WHITE_SPACE.search(style)):
            self._style = self._style & ~KEEPS_LINES | (0 if found[1] == "normal" else KEEPS_LINES)
        if tag in _BLOCK_TAGS or tag in _LISTINGS:
            return self._open_block(element, tag)
        if tag == "a":
            self._style |= LINK * _leads_away(element, in_heading=bool(self._level))
        elif tag == "button" and (self._level or opens_a_panel(element)):
            self._style &= ~CONTROL  # it is a section's title
        elif tag == "label" and self._part.tag == "li" and element.closest("article"):
            self._style &= ~CONTROL  # it is an item to tick off
        elif tag in ("sup", "sub"):
            return partial(self._close_script, element, self._runs, len(self._runs))
        elif tag == "q":
            self._runs.append(Run("“", self._style))
            return lambda: self._runs.append(Run("”", self._style))
        if (style and _SHOWN_AS_A_BLOCK.search(style)) or _BLOCK_CLASSES.intersection(
            (element.attr("class") or "").split()
        ):
            return self._open_block(element, "div")
        if ("-" in tag or tag == "span") and element.find(["p", "div"]):  # its name may tell what they are
            return self._open_block(element, "div")
        return None

    def _open_block(self, element: Element, tag: str) -> Closing:
        if self._grid and tag in ("td", "th"):
            self._runs = []
            return partial(self._close_cell, self._grid, element)
        if self._grid and tag == "tr":
            self._open_part(element, tag)
            return partial(self._close_row, self._grid)
        if (self._grid and self._part.tag == "tr") or (self._level and tag not in ("p", *HEADINGS)):
            self._add_space()
            return self._add_space
        self._open_part(element, tag)
        if tag == "table" and holds_data(element):
            self._grid = Grid()
            return self._close_table
        is_heading = tag in HEADINGS or self._part.role == "heading"
        if is_heading and size_of(element.text) <= _LONGEST_HEADING:  # a longer one was left open
            level = tag[1] if tag in HEADINGS else element.attr("aria-level") or ""
            self._level = int(level) if level in list("123456") else 2
            return self._close_heading
        return self._close_part

    def _add_space(self) -> None:
        self._runs.append(Run(" ", 0))

    def _open_part(self, element: Element, tag: str) -> None:
        self._end_block()
        outer = self._part
        part = self._part = Part(
            tag,
            outer,
            len(self.page.blocks),
            id=element.attr("id") or "",
            classes=element.attr("class") or (element.tag if "-" in element.tag else ""),
            role=element.attr("role") or "",
            itemprop=element.attr("itemprop") or "",
            is_hidden=is_hidden(element),
        )
        self.page.parts.append(part)
        if tag == "ol":
            part.number = _number(element.attr("start"), 1)
        elif tag == "li" and outer.tag == "ol":
            part.number = _number(element.attr("value"), outer.number or 0)
            outer.number = part.number + 1

    def _close_part(self) -> None:
        self._end_block()
        part = self._part
        part.end = len(self.page.blocks)
        if part.start == part.end:
            self.page.parts.pop()
        self._part = part.parent or part

    def _close_heading(self) -> None:
        self._close_part()
        self._level = 0

    def _close_table(self) -> None:
        self._close_part()
        self._grid = None

    def _close_cell(self, grid: Grid, cell: Element) -> None:
        grid.add(self._runs, _number(cell.attr("colspan"), 1), _number(cell.attr("rowspan"), 1))
        self._runs = []

    def _close_row(self, grid: Grid) -> None:
        cells = grid.end_row()
        texts = [" ".join(shown("".join(run.text for run in cell)).split()) for cell in cells]
        if any(texts):
            runs = [run for cell in cells for run in cell]
            size = sum(map(size_of, texts))
            text = " | ".join(texts).strip()
            self.page.blocks.append(
                Block("row", self._part, text, runs, cells, size=size, linked=_linked(runs))
            )
        self._runs = []
        self._close_part()

    def _close_script(self, element: Element, runs: list[Run], start: int) -> None:
        whole = "".join(run.text for run in runs[start:])
        text = shown(whole)
        if runs is not self._runs or not text or len(text) > _LONGEST_SCRIPT:
            return
        before = runs[start - 1].text[-1:] if start else ""
        is_link = any(run.style & LINK for run in runs[start:]) and (len(text) < 4 or text.isdigit())
        after = element.next_sibling.text[:1] if element.next_sibling else ""
        if element.tag == "sup":
            written = superscript(text, before, after, is_link=is_link)
        else:
            written = subscript(text, before, after)
        runs[start:] = [Run(written + " " * whole[-1].isspace(), self._style)]

    def _end_block(self) -> None:
        runs = self._runs
        if self._grid and self._part.tag == "tr":
            self._add_space()
        elif runs:
            self._runs = []
            text = shown("".join([run.text for run in runs]))
            if text.strip(_JOINERS):
                block = Block("heading" if self._level else "text", self._part, text, runs, level=self._level)
                block.size, block.linked = size_of(text), _linked(runs)
                self.page.blocks.append(block)


def _starts_a_word(before: str, first: str) -> bool:
    if first.isupper():
        return before.islower() or before.isdigit() or before in ".:!?)%"
    return before.islower() and (first.isdigit() or first in "$€£¥")


def _leads_away(link: Element, *, in_heading: bool) -> bool:
    target = link.attr("href")
    return target is not None and not (in_heading and "#" in target)


def _linked(runs: list[Run]) -> int:
    return sum([size_of(run.text) for run in runs if run.style & (LINK | CONTROL)])


def _number(value: str | None, default: int) -> int:
    value = (value or "").strip()
    return int(value) if value.isascii() and value.isdigit() and len(value) < 9 else default
