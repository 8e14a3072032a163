"""The date on which a page says that it was published.

Given a whole page, htmldate falls back on guesses: a timestamp in a script, the folder of an image, a
copyright year, a date in the middle of the text, or the clock in a site's header. So it is shown only the
elements that state a date.
"""

import re
from collections.abc import Iterable, Iterator
from copy import deepcopy
from datetime import date, datetime, time, timedelta
from itertools import islice

from htmldate import find_date
from lxml import etree, html
from lxml.html import HtmlElement

_EARLIEST = datetime(1971, 1, 1)  # 1970 is how software writes that it has no date
_NO_LIMIT = datetime(2100, 1, 1)
_LONGEST_LINE = 200
_LONGEST_DATELINE = 60
_LINES_BESIDE_THE_HEADLINE = 4
_MOST_LINES = 200

_META_OF_ANOTHER_DATE = re.compile(r"image|url|copyright|modif|updat|last|utime|expir|gentime|^timestamp$")
_MARK_OF_PUBLICATION = re.compile(r"publish|pubdate|posted|byline|dateline|(?:entry|post|article)[-_]*date")
_MARK_OF_A_DATE = re.compile(r"(?<!up)dat(?:e|um)|time|meta|info|subline|submitted|created|auth?or|fecha")
_MARK_OF_ANOTHER_DATE = re.compile(r"modified|updated|today|current|clock")
_MARK_OF_ANOTHER_PART = re.compile(
    r"(?:^|\s)(?:comments?|comment-?list|related\S*|sidebar|wm-ipp\S*)(?:\s|$)"
)
_LABEL = re.compile(
    r"(?:published|posted|written|date|datum|stand|veröffentlicht|publié|publicado|pubblicato)\b",
    re.IGNORECASE,
)
_YEAR = re.compile(r"[./ -](?:[0-9]{2}){1,2}\b|[0-9]{4}")
_LINES = "a abbr b dd div em h2 h3 h4 h5 h6 i li p small span strong td time".split()
_TEXTS_BEFORE = etree.XPath(
    f"preceding::text()[normalize-space()][position() <= {_LINES_BESIDE_THE_HEADLINE}]"
)
_TEXTS_AFTER = etree.XPath(
    f"following::text()[normalize-space()][position() <= {_LINES_BESIDE_THE_HEADLINE}]"
)


def publication_date(tree: HtmlElement, url: str, crawled: datetime) -> date | None:
    day = datetime.combine(crawled.date(), time.max)
    tomorrow = day + timedelta(days=1)  # in the page's time zone
    found = _find(_metadata(tree), _NO_LIMIT) or _find([], tomorrow, url)
    if found:
        return found
    lines = list(islice(_lines_with_a_year(tree), _MOST_LINES))
    return (
        _find(_as_dates(line for line in lines if _names_publication(line)), tomorrow)
        or _find(_as_dates(line for line in lines if _is_marked(line) and _is_in_article(line)), tomorrow)
        # Elsewhere, the day of the crawl may be no more than the site's clock.
        or _find(_as_dates(filter(_is_marked, lines)), day - timedelta(days=2))
        or _find(map(_as_date, _beside_the_headline(tree)), day - timedelta(days=2))
    )


def _find(elements: Iterable[HtmlElement], latest: datetime, url: str | None = None) -> date | None:
    page = html.Element("html")
    page.extend(elements)
    found = find_date(
        page, extensive_search=False, original_date=True, url=url, min_date=_EARLIEST, max_date=latest
    )
    return date.fromisoformat(found) if found else None


def _metadata(tree: HtmlElement) -> Iterator[HtmlElement]:
    for meta in tree.iter("meta"):
        name = (meta.get("name") or meta.get("property") or meta.get("itemprop") or "").lower()
        if name and not _META_OF_ANOTHER_DATE.search(name):
            yield _only_a_tag(meta)
    for script in tree.iterfind(".//script[@type='application/ld+json']"):
        for stated in re.findall(r'"datePublished"\s*:\s*"([^"\x00-\x1f]{8,60})"', script.text or "")[:1]:
            yield html.Element("meta", name="datePublished", content=stated)


def _only_a_tag(meta: HtmlElement) -> HtmlElement:
    copy = deepcopy(meta)
    copy.tail = None
    return copy


def _lines_with_a_year(tree: HtmlElement) -> Iterator[HtmlElement]:
    for element in tree.iter(*_LINES):
        text = _text_of(element)
        if len(text) <= _LONGEST_LINE and _YEAR.search(text) and not _is_of_something_else(element):
            yield element


def _is_of_something_else(element: HtmlElement) -> bool:
    marks = _marks(element)
    if _MARK_OF_ANOTHER_DATE.search(marks) and not _MARK_OF_PUBLICATION.search(marks):
        return True
    return any(
        part.tag in ("aside", "nav", "pre")
        or (part.tag != "body" and _MARK_OF_ANOTHER_PART.search(_marks(part)))
        for part in element.iterancestors()
    )


def _names_publication(element: HtmlElement) -> bool:
    return bool(_MARK_OF_PUBLICATION.search(_marks(element)) or _LABEL.match(_text_of(element)))


def _is_marked(element: HtmlElement) -> bool:
    return element.tag in ("time", "small") or bool(_MARK_OF_A_DATE.search(_marks(element)))


def _is_in_article(element: HtmlElement) -> bool:
    return next(element.iterancestors("article", "main"), None) is not None


def _beside_the_headline(tree: HtmlElement) -> list[str]:
    headline = tree.find(".//h1")
    texts = [] if headline is None else [*_TEXTS_AFTER(headline), *reversed(_TEXTS_BEFORE(headline))]
    return [text for text in map(str.strip, texts) if len(text) <= _LONGEST_DATELINE and text[-1:] != "."]


def _marks(element: HtmlElement) -> str:
    return " ".join(element.get(name, "") for name in ("class", "id", "itemprop")).lower()


def _text_of(element: HtmlElement) -> str:
    stated = element.get("datetime") or (element.get("title") if element.tag == "abbr" else None)
    return " ".join((stated or element.text_content()[: 10 * _LONGEST_LINE]).split())


def _as_dates(elements: Iterable[HtmlElement]) -> list[HtmlElement]:
    return [_as_date(_text_of(element)) for element in elements]


def _as_date(text: str) -> HtmlElement:
    element = html.Element("p", {"class": "date"})
    element.text = text
    return element
