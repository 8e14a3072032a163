"""What a page says about itself: its title, its author, its date, and whether it opts out of AI training."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from urllib.parse import urlsplit

from lxml import etree
from lxml.html import HtmlElement
from trafilatura.metadata import extract_metadata

from cc_dagster.documents.document import Document
from cc_dagster.documents.extractors.dates import publication_date
from cc_dagster.documents.extractors.trees import is_too_complex
from cc_dagster.documents.reading.text import BAD_RECORD_ERRORS

_SEPARATOR = re.compile(r"(?:\s[|•·»:\u2013\u2014-]{1,2}|:)\s")
_HEADLINES = etree.XPath("//h1[ancestor::article or ancestor::main]")  # any other may be a logo
_LONGEST_LINE = 1000
_NOT_A_LETTER = re.compile(r"[\W_]+")


def with_details(document: Document, tree: HtmlElement) -> Document:
    """It leaves the tree as it is."""
    if is_too_complex(tree):
        return document
    # Odd metadata must not cost the page its text, nor its other details.
    with contextlib.suppress(*BAD_RECORD_ERRORS, TypeError, RecursionError):
        found = extract_metadata(tree, default_url=document.url, extensive=False)
        title = _without_site(found.title or "", tree, [found.sitename or "", *_names_of_host(document.url)])
        document = replace(document, title=_plausible(title), author=_plausible(found.author))
    with contextlib.suppress(*BAD_RECORD_ERRORS, OverflowError):
        document = replace(document, published=publication_date(tree, document.url, document.date))
    return document


def meta_fields(tree: HtmlElement) -> Iterator[tuple[str, str]]:
    """The name, in lower case, and the content of each <meta>."""
    for meta in tree.iter("meta"):
        name = meta.get("name") or meta.get("http-equiv") or ""
        yield name.strip().lower(), meta.get("content", "")


def _plausible(text: str | None) -> str | None:
    """An unclosed element can make a whole page its headline."""
    return _one_line(text) if len(text or "") <= _LONGEST_LINE else None


def _one_line(text: str | None) -> str | None:
    """None if it is blank. JSON can hold half of a surrogate pair, which Parquet cannot."""
    return " ".join((text or "").encode(errors="ignore").decode().split()) or None


def _without_site(title: str, tree: HtmlElement, site_names: Iterable[str]) -> str:
    """trafilatura takes a site's name off a title's end. This takes it off the start too."""
    names = set(map(_letters, site_names)) - {""}
    if _letters(title) in names:
        headlines = (_one_line(element.text_content()) or "" for element in _HEADLINES(tree))
        whole = tree.findtext("head/title") or title
        title = next((text for text in headlines if text and _letters(text) not in names), whole)
    first, *rest = _SEPARATOR.split(title, maxsplit=1)
    if rest and _letters(first) in names:
        return rest[0]
    return first if rest and _letters(rest[0]) in names else title


def _names_of_host(url: str) -> list[str]:
    host = (urlsplit(url).hostname or "").removeprefix("www.")
    return [host, host.rpartition(".")[0]]


def _letters(text: str) -> str:
    return _NOT_A_LETTER.sub("", text.lower())
