"""The date on which a page says that it was published.

Only what states a date is read: never a script, an image's folder, a copyright line or the running text.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import date, datetime, timedelta
from itertools import islice
from typing import NamedTuple

from turbohtml import Element, Node, Text

from cc_dagster.documents.extractors.details.statements import (
    Statements,
    is_in_a_sentence,
    is_of_something_else,
    line_of,
    names_of,
    one_line,
)
from cc_dagster.documents.extractors.details.written_dates import dates_in

_EARLIEST = date(1971, 1, 1)  # 1970 is how software writes that it has no date
_NO_LIMIT = date(2100, 1, 1)
_LONGEST_LINE = 200
_LONGEST_DATELINE = 60
_LONGEST_LABEL = 20
_LINES_BESIDE_THE_HEADLINE = 4
_MOST_LINES = 200

_META_OF_PUBLICATION = re.compile(r"publi(?:sh|cation)|pub[-_]?date|issued")
_META_OF_A_DATE = re.compile(r"(?:^|[.:_-])(?:date|created|datecreated|creation[-_]?date)$")
_META_OF_ANOTHER_DATE = re.compile(
    r"image|url|copyright|modif|updat|last|expir|book|video|music|event|product"
)
_IN_AN_ADDRESS = re.compile(
    r"/(\d{4})[/-](\d\d?)/(\d\d?)(?=/|$)|[/_-](\d{4})-(\d\d)-(\d\d)(?=[/_.-]|$)|/(\d{4})(\d\d)(\d\d)/"
)
_MARK_OF_PUBLICATION = re.compile(r"publish|pubdate|posted|byline|dateline|(?:entry|post|article)[-_]*date")
_MARK_OF_A_DATE = re.compile(r"(?<!up)dat(?:e|um)|time|meta|info|subline|submitted|created|auth?or|fecha")
_MARK_OF_ANOTHER_DATE = re.compile(
    r"modified|updated|today|current|clock|event|(?:start|end|release)[-_]?date"
)
_LABEL = re.compile(
    r"(?:(?:first|originally) )?(?:published|posted|written|date|datum|stand|veröffentlicht|publié|publicado"
    r"|pubblicato|gepubliceerd|opublikowano|опубликовано)\b|(?:公開|投稿)日|发布(?:时间|日期)",
    re.IGNORECASE,
)
_LABEL_OF_AN_EDIT = re.compile(
    r"(?:updat|modif|edited|reviewed|revis|aktualis|geändert"
    r"|actualiz|atualiz|mis à jour|aggiorn|обновл|更新)\D*$",
    re.IGNORECASE,
)
_OF_A_BOOK = re.compile(r"\bISBN\b|\bPublisher:|\b(?:Hardcover|Paperback)\b")
_BEFORE_A_DIGIT = re.compile(r"\D{0,40}")
_MAY_BE_A_DATE = re.compile(r"\d[./]\d\d?[./]\d\d|\d{4}")
_LINES = frozenset("a abbr b dd div em h2 h3 h4 h5 h6 i li p small span strong td time".split())


class _Line(NamedTuple):
    element: Element
    text: str
    names: str


def publication_date(page: Statements, crawled: datetime) -> date | None:
    language = _language_of(page)

    def first(texts: Iterable[str], latest: date) -> date | None:
        found = (day for text in texts for day in _unedited_dates(text, language))
        return next((day for day in found if _EARLIEST <= day <= latest), None)

    tomorrow = crawled.date() + timedelta(days=1)  # in the page's time zone
    if found := first(_metadata(page), _NO_LIMIT) or first(_in_the_address(page.url), tomorrow):
        return found
    lines = list(islice(_lines_with_a_year(page), _MOST_LINES))
    marked = [
        line for line in lines if line.element.tag in ("time", "small") or _MARK_OF_A_DATE.search(line.names)
    ]
    in_article = [line for line in marked if line.element.closest("article, main")]
    before_the_crawl = crawled.date() - timedelta(days=2)  # a later date may be no more than the site's clock
    return (
        first((line.text for line in lines if _MARK_OF_PUBLICATION.search(line.names)), tomorrow)
        or first((line.text for line in lines if _is_labelled(line) and not _is_of_a_book(line)), tomorrow)
        or first((line.text for line in in_article), tomorrow)
        or first((line.text for line in marked), before_the_crawl)
        or first(_beside_the_headline(page), before_the_crawl)
    )


def _language_of(page: Statements) -> str:
    """The tag that tells most, of those that agree with the page's own."""
    own = (page.tree.root and page.tree.root.attr("lang")) or ""
    others = [tag for tag in page.meta("content-language og:locale") if tag.lower().startswith(own.lower())]
    return max([own, *others], key=len)[:20]


def _unedited_dates(text: str, language: str) -> Iterator[date]:
    for position, day in dates_in(text[:_LONGEST_LINE], language):
        if not _LABEL_OF_AN_EDIT.search(text, 0, position):
            yield day


def _metadata(page: Statements) -> Iterator[str]:
    names = [name for name in page.metas if not _META_OF_ANOTHER_DATE.search(name)]
    yield from (
        content for name in names if _META_OF_PUBLICATION.search(name) for content in page.metas[name]
    )
    yield from (one_line(item.get("datePublished")) for item in page.items)
    yield from (content for name in names if _META_OF_A_DATE.search(name) for content in page.metas[name])
    for element in islice(page.tree.select("[itemprop~=datePublished]"), _MOST_LINES):
        if not is_of_something_else(element):
            text = _stated_date(element) or line_of(element)
            yield text if _MAY_BE_A_DATE.search(text) else element.attr("content") or ""


def _in_the_address(url: str) -> Iterator[str]:
    """A day has a folder of its own. In `/2024/03/5-ways`, the 5 belongs to the title."""
    for found in _IN_AN_ADDRESS.finditer(url.partition("?")[0]):
        yield "-".join(filter(None, found.groups()))


def _lines_with_a_year(page: Statements) -> Iterator[_Line]:
    for element in page.tree.iter_elements(_LINES):
        stated = _stated_date(element)
        has_text = any(isinstance(child, Text) and not child.data.isspace() for child in element)
        if not (stated or has_text or _MARK_OF_A_DATE.search(names_of(element))):
            continue
        text = stated or line_of(element)
        if len(text) <= _LONGEST_LINE and _MAY_BE_A_DATE.search(text):
            names = names_of(element)
            is_another = not _MARK_OF_PUBLICATION.search(names) and (
                _MARK_OF_ANOTHER_DATE.search(names) or is_in_a_sentence(element)
            )
            if not is_another and not is_of_something_else(element) and not _is_of_an_edit(element):
                yield _Line(element, text, names)


def _is_of_an_edit(element: Element) -> bool:
    label = element.previous_sibling.text[-_LONGEST_LABEL:] if element.previous_sibling else ""
    start = _BEFORE_A_DIGIT.match(element.text) if element.tag == "time" else None
    return bool(_LABEL_OF_AN_EDIT.search(label + (start[0] if start else "")))


def _is_labelled(line: _Line) -> bool:
    before = next((node for node in islice(line.element.previous_siblings, 2) if node.text.strip()), None)
    label = before.text.strip() if before else ""
    return bool(_LABEL.match(line.text) or (len(label) < _LONGEST_LABEL and _LABEL.match(label)))


def _is_of_a_book(line: _Line) -> bool:
    around = line.element.parent
    return bool(
        around and len(around.text) < 5 * _LONGEST_LINE and _OF_A_BOOK.search(" ".join(around.strings))
    )


def _stated_date(element: Element) -> str:
    return element.attr("datetime") or (element.tag == "abbr" and element.attr("title")) or ""


def _beside_the_headline(page: Statements) -> list[str]:
    headline = page.tree.find("h1")
    texts = (
        [] if headline is None else [*_nearest_texts(headline.following), *_nearest_texts(headline.preceding)]
    )
    return [text for text in texts if len(text) <= _LONGEST_DATELINE and not text.endswith(".")]


def _nearest_texts(nodes: Iterable[Node]) -> Iterator[str]:
    texts = (node for node in nodes if isinstance(node, Text) and node.data.strip())
    for text in islice(texts, _LINES_BESIDE_THE_HEADLINE):
        if isinstance(text.parent, Element) and not is_of_something_else(text.parent):
            yield one_line(text.data)
