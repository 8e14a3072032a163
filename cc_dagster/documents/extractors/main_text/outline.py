"""Asking trafilatura which blocks are the main content.

It is shown an outline of the page: the parts that hold text, with their names, and in them each block's text
and links. That is far smaller than the page's own tree. Each block starts with its number, spelled in signs
that trafilatura takes for neither letters nor spaces, so its answer tells exactly which blocks it kept.
"""

import re
from collections.abc import Container, Sequence
from itertools import groupby, islice, takewhile

import trafilatura
from lxml import etree, html
from lxml.html import HtmlElement
from trafilatura.settings import Extractor

from cc_dagster.documents.extractors.main_text.blocks import HEADINGS, LINK, Block, Page, Part, Run

_FIRST_DIGIT = 0x2800  # Braille has 256 signs
_NUMBER = re.compile("[\u2800-\u28ff]{2}")
_NOT_FOR_THE_OUTLINE = re.compile("[\x00-\x1f\u2800-\u28ff\ud800-\udfff\ufffe\uffff]")
_LARGEST = 20_000  # blocks and parts
_DEEPEST = 60
_LONGEST_TEXT = 5000
_MOST_CELLS = 10
_MOST_RUNS = 200
_SHORTEST_PARAGRAPH = 80
_FORUM = '{"@type": "DiscussionForumPosting"}'
# Deduplication would make a page's text depend on the pages before it.
_OPTIONS = Extractor(output_format="python", comments=False, dedup=False)


def chosen_by_trafilatura(page: Page, left_out: Container[int]) -> set[int]:
    """The numbers of the blocks that it keeps. It is not asked about a page that would take it seconds."""
    if len(page.blocks) + len(page.parts) > _LARGEST:
        return set()
    found = trafilatura.bare_extraction(_outline(page, left_out), options=_OPTIONS)
    if found is None or isinstance(found, dict):
        return set()
    numbers = _NUMBER.findall(" ".join(found.body.itertext()))
    return {(ord(high) - _FIRST_DIGIT) * 256 + ord(low) - _FIRST_DIGIT for high, low in numbers}


def _outline(page: Page, left_out: Container[int]) -> HtmlElement:
    root = html.Element("html")
    if page.is_forum:
        etree.SubElement(root, "script", type="application/ld+json").text = _FORUM
    elements: dict[Part | None, tuple[HtmlElement, int]] = {page.parts[0].parent: (root, 0)}  # with depths
    for number, block in enumerate(page.blocks):
        if number in left_out:
            continue
        for part in reversed(list(takewhile(lambda part: part not in elements, block.part.lineage()))):
            outer, depth = elements[part.parent]
            if depth == _DEEPEST:
                outer, depth = outer.getparent(), depth - 1
            names = {"id": part.id, "class": part.classes, "role": part.role, "itemprop": part.itemprop}
            attributes = {name: _clean(value) for name, value in names.items() if value}
            elements[part] = etree.SubElement(outer, part.tag, attributes), depth + 1
        label = "".join(chr(_FIRST_DIGIT + digit) for digit in divmod(number, 256))
        _add_block(elements[block.part][0], block, f"{label} ")
    return root


def _add_block(element: HtmlElement, block: Block, label: str) -> None:
    if block.kind == "row":
        for cell in islice(filter(None, block.cells), _MOST_CELLS):
            label = _add_runs(etree.SubElement(element, "td"), cell, label)
        return
    if block.part.end - block.part.start > 1 and block.part.tag not in ("p", "li", *HEADINGS):
        element = etree.SubElement(element, "p" if block.size > _SHORTEST_PARAGRAPH else "div")
    _add_runs(element, block.runs or [Run(block.text, 0)], label)


def _add_runs(element: HtmlElement, runs: Sequence[Run], label: str) -> str:
    """The label goes before the first word. It is returned if there is none."""
    last = next(element.iterchildren(reversed=True), None)
    for is_link, group in groupby(runs[:_MOST_RUNS], lambda run: run.style & LINK):
        text = _clean("".join([run.text for run in group]))
        if label and text.strip():
            text, label = label + text.lstrip(), ""
        if is_link:
            last = etree.SubElement(element, "a", href="/")
            last.text = text
        elif last is None:
            element.text = (element.text or "")[:_LONGEST_TEXT] + text
        else:
            last.tail = (last.tail or "")[:_LONGEST_TEXT] + text
    return label


def _clean(text: str) -> str:
    return _NOT_FOR_THE_OUTLINE.sub(" ", text[:_LONGEST_TEXT])
