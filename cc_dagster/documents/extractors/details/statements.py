"""The metadata of a page, and telling what is about the page from what is about something on it."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import unescape
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from turbohtml import Document, Element, Text

from cc_dagster.documents.extractors.trees import meta_fields

Item = Mapping[str, Any]  # of JSON-LD

_TYPE_OF_A_TEXT = re.compile(r"(?:Article|Posting|Report|Review|Recipe|HowTo|Question|Blog|Episode)\b")
_TYPE_OF_A_PAGE = re.compile(r"(?:Page|CreativeWork)\b")
_OTHER_PART = re.compile(
    r"(?:^|\s)(?:comments?(?:[-_]?(?:list|area|body|meta\w*|author|date|item))?|related\S*|teaser\S*|sidebar|wm-ipp\S*"
    r"|reviews|review-(?:item|card)\S*|book[-_]?(?:info|details|meta|data)\S*)(?:\s|$)"
)
_NOT_A_LETTER = re.compile(r"[\W_]+")
_NOT_OF_A_LINE = ("button", "script", "style", "title")
_LONGEST_LINE = 1000
_WORDS_OF_A_SENTENCE = 6
_MOST_NODES_OF_A_LINE = 100


@dataclass(frozen=True)
class Statements:
    """What one page states.

    Attributes:
        tree: The page.
        url: Its address.
        metas: The contents of its <meta> elements, by their names in lower case.
        items: The JSON-LD items that describe the page itself, the best first.
        by_id: All its top-level JSON-LD items that have an id, to which others can refer.
        site_names: The `letters` of what its site is called.
    """

    tree: Document
    url: str
    metas: Mapping[str, Sequence[str]]
    items: Sequence[Item]
    by_id: Mapping[str, Item]
    site_names: frozenset[str]

    def meta(self, names: str) -> list[str]:
        """The contents under these names, which spaces separate."""
        return [content for name in names.split() for content in self.metas.get(name, ())]


def read_statements(tree: Document, url: str) -> Statements:
    metas = defaultdict(list)
    for name, content in meta_fields(tree):
        if line := one_line(content):
            metas[name].append(line)
    items = list(_top_items(tree))
    names = [*metas["og:site_name"], *metas["application-name"], *_names_of_host(url)]
    names += [one_line(item.get("name")) for item in items if "WebSite" in _type_of(item)]
    names += map(line_of, tree.select(':is(h1, header) a[href="/"], a[rel=home]')[:1])
    return Statements(
        tree,
        url,
        metas,
        _about_the_page(items),
        {item["@id"]: item for item in items if isinstance(item.get("@id"), str)},
        frozenset(map(letters, names)) - {""},
    )


def is_of_something_else(element: Element) -> bool:
    """Whether it lies in a comment, a menu, a sidebar or the description of a book or a product."""
    scopes = []
    for part in (element, *element.ancestors):
        if not isinstance(part, Element) or part.tag in ("body", "html"):
            continue
        if part.tag in ("aside", "nav", "pre", "blockquote") or _OTHER_PART.search(names_of(part)):
            return True
        if part != element and (kind := part.attr("itemtype")) and not kind.endswith("Person"):
            scopes.append(kind)
    if not scopes:
        return False
    is_of_a_product = scopes[0].endswith("Review") and any(kind.endswith("Product") for kind in scopes)
    return is_of_a_product or not (_TYPE_OF_A_TEXT.search(scopes[0]) or _TYPE_OF_A_PAGE.search(scopes[0]))


def is_in_a_sentence(element: Element) -> bool:
    """Whether it is a few words of the running text, rather than a byline or a dateline."""
    paragraph = element.parent and element.parent.closest("p")
    if not paragraph or paragraph.attr("class"):
        return False
    text = paragraph.text.strip()
    return text.endswith(".") and len(text.split()) - len(element.text.split()) >= _WORDS_OF_A_SENTENCE


def names_of(element: Element) -> str:
    return f"{element.attr('class', '')} {element.attr('id', '')} {element.attr('itemprop', '')}".lower()


def line_of(element: Element) -> str:
    """Its text on one line, or the empty text if it holds much more than a line."""
    nodes = list(islice(element.descendants, _MOST_NODES_OF_A_LINE + 1))
    if len(nodes) > _MOST_NODES_OF_A_LINE:
        return ""
    pieces = []
    for node in nodes:
        if isinstance(node, Element) and node.tag in ("br", "div", "p", "li"):
            pieces.append(" ")
        elif isinstance(node, Text) and getattr(node.parent, "tag", "") not in _NOT_OF_A_LINE:
            pieces.append(node.data)
    return one_line("".join(pieces))


def one_line(value: object) -> str:
    """The empty text for all but a text of a line's length. JSON can hold half of a surrogate pair."""
    if not isinstance(value, str):
        return ""
    line = " ".join(unescape(value[: 10 * _LONGEST_LINE]).encode(errors="ignore").decode().split())
    return line.replace("\xad", "") if len(line) <= _LONGEST_LINE else ""


def letters(text: str) -> str:
    return _NOT_A_LETTER.sub("", text.casefold())


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _top_items(tree: Document) -> Iterator[Item]:
    for script in tree.select('script[type="application/ld+json"]'):
        with contextlib.suppress(ValueError, RecursionError):
            for top in as_list(json.loads(script.text.strip().rstrip(";"), strict=False)):
                if isinstance(top, dict):
                    found = [top, *as_list(top.get("@graph")), top.get("mainEntity")]
                    yield from (item for item in found if isinstance(item, dict))


def _about_the_page(items: Sequence[Item]) -> list[Item]:
    """Beside a product, a review is a customer's. Many texts are the teasers of a listing."""
    texts = [item for item in items if _TYPE_OF_A_TEXT.search(_type_of(item))]
    if any("Product" in _type_of(item) for item in items):
        texts = [item for item in texts if "Review" not in _type_of(item)]
    if len({one_line(item.get("headline")) for item in texts}) > 3:
        texts = []
    return texts + [item for item in items if _TYPE_OF_A_PAGE.search(_type_of(item) or "Page")]


def _type_of(item: Item) -> str:
    return " ".join(map(one_line, as_list(item.get("@type"))))


def _names_of_host(url: str) -> list[str]:
    """`news.example.org` is also called `example.org`, `news.example` and `example`."""
    try:
        host = (urlsplit(url).hostname or "").removeprefix("www.")
    except ValueError:
        return []
    labels = host.split(".")
    return [
        host,
        ".".join(labels[1:]) * (len(labels) > 2),
        ".".join(labels[:-1]),
        max(labels[:-1] or labels, key=len),
    ]
