"""Parsing a page as a browser does, unless it was built to be slow.

The limits are on the structure, and not on time, so every machine drops the same pages.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import turbohtml
from turbohtml import Document, Element

from cc_dagster.documents.reading.text import NotADocument

MOST_TAGS = 500_000
_MOST_ELEMENTS = 250_000
_MOST_UNCLOSED = 15_000
MOST_ATTRIBUTES = 1000

# From this depth on the parser leaves elements empty, and their text, a script's too, lies beside them.
_DEEPEST = 512
_AT_THE_DEEPEST = "/*" * _DEEPEST
_MOST_REPAIRS = 4
_PHRASING = frozenset("b big code em font i nobr s small span strike strong tt u".split())


def parse_page(page: str) -> Document:
    """The page's tree. Raises NotADocument("too_complex")."""
    if page.count("<") > MOST_TAGS:
        raise NotADocument("too_complex")
    for _ in range(_MOST_REPAIRS + 1):
        tree = turbohtml.parse(page, positions=False, allow_declarative_shadow_roots=False)
        deepest = tree.xpath_one(_AT_THE_DEEPEST)
        if not isinstance(deepest, Element):
            if tree.xpath(f"count(//*) > {_MOST_ELEMENTS} or //*[count(@*) > {MOST_ATTRIBUTES}]"):
                break
            return tree
        page = _without_pile(page, tree, deepest)
    raise NotADocument("too_complex")


def meta_fields(tree: Document) -> Iterator[tuple[str, str]]:
    """The name, in lower case, and the content of each <meta>."""
    for meta in tree.iter_elements("meta"):
        name = meta.attr("name") or meta.attr("http-equiv") or meta.attr("property") or ""
        yield name.strip().lower(), meta.attr("content") or ""


def _without_pile(page: str, tree: Document, deepest: Element) -> str:
    """Rewrites the tag that is left open most often as one that cannot nest, from where it piles up."""
    ancestors = [each for each in deepest.ancestors if isinstance(each, Element)]
    tag = Counter(each.tag for each in ancestors).most_common(1)[0][0]
    start_tag = re.compile(rf"<{re.escape(tag)}(?=[\s/>])", re.IGNORECASE)
    end_tag = re.compile(rf"</{re.escape(tag)}(?=[\s/>])", re.IGNORECASE)
    if len(start_tag.findall(page)) - len(end_tag.findall(page)) > _MOST_UNCLOSED:
        raise NotADocument("too_complex")
    pile = [each for each in ancestors if each.tag == tag]
    first = pile[len(pile) * 7 // 8]  # the outer ones are the page's layout
    earlier = next(number for number, each in enumerate(tree.iter_elements(tag)) if each == first)
    found = next(islice(start_tag.finditer(page), earlier, None), None)
    start = found.start() if found else 0
    void = "<wbr" if tag in _PHRASING else "<hr"
    return page[:start] + end_tag.sub(void, start_tag.sub(void, page[start:]))
