"""Listings of code, line for line."""

import re
from collections.abc import Iterator

from turbohtml import Element, Node, Text

from cc_dagster.documents.extractors.main_text.blocks import without_unseen

_LINE_TAGS = frozenset("div h1 h2 h3 h4 h5 h6 li p pre tr".split())
_LINE_CLASS = re.compile(r"(?:^|\s)(?:[a-z]+[-_])?line(?:\s|$)")
_LINE_NUMBERS = re.compile(
    r"line-?n(?:o|um)|gutter|(?:^|[\s-])(?:lnt?|nums?|ln-numbers)(?:\s|$)", re.IGNORECASE
)
_ONLY_NUMBERS = re.compile(r"[\d\s.:]*")
_LANGUAGE = re.compile(
    r"(?:^|\s)(?:language-|lang-|highlight-(?:source-)?|brush:\s*)([\w+#-]{1,20})(?:[\s;]|$)"
)
_NO_LANGUAGE = ("default", "none", "text", "plaintext", "plain")
_GRID = ("table", "tbody", "tr")
_ANCESTORS_THAT_NAME_IT = 2


def code_of(listing: Element) -> str:
    """Its text without line numbers and buttons. A column of line numbers alone gives the empty text."""
    if _is_line_numbers(listing) or any(map(_is_line_numbers, _nearest_ancestors(listing))):
        return ""
    pieces = ["\n"]
    is_after_a_line = False
    stack: list[tuple[Iterator[Node], bool, str]] = [(iter(listing), False, listing.tag)]
    while stack:
        children, is_line, tag = stack[-1]
        node = next(children, None)
        text = ""
        if node is None:
            stack.pop()
            is_after_a_line |= is_line
        elif isinstance(node, Text) and tag not in _GRID:
            text = node.data
        elif isinstance(node, Element) and node.tag == "br":
            text = "\n"
        elif isinstance(node, Element) and node.tag != "button" and not _is_line_numbers(node):
            starts_line = node.tag in _LINE_TAGS or bool(_LINE_CLASS.search(node.attr("class") or ""))
            if starts_line and not pieces[-1].endswith("\n"):
                pieces.append("\n")
            stack.append((iter(node), starts_line, node.tag))
        if text:
            if is_after_a_line and not text.startswith("\n") and not pieces[-1].endswith("\n"):
                pieces.append("\n")
            pieces.append(text)
            is_after_a_line = False
    lines = without_unseen("".join(pieces)).replace("\xa0", " ").replace("\r", "\n").split("\n")
    return "\n".join(line.rstrip() for line in lines).strip("\n")


def language_of(listing: Element) -> str:
    """The language that a highlighter's class names, or the empty text."""
    for element in (listing.find("code"), listing, *_nearest_ancestors(listing)):
        found = _LANGUAGE.search(element.attr("class") or "") if element else None
        if found and found[1] not in _NO_LANGUAGE:
            return found[1]
    return ""


def _nearest_ancestors(element: Element) -> Iterator[Element]:
    for _, ancestor in zip(range(_ANCESTORS_THAT_NAME_IT), element.ancestors, strict=False):
        if isinstance(ancestor, Element):
            yield ancestor


def _is_line_numbers(element: Element) -> bool:
    return bool(_LINE_NUMBERS.search(element.attr("class") or "") and _ONLY_NUMBERS.fullmatch(element.text))
