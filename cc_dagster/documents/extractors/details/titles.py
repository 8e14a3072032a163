"""The headline of a page, without the name of its site."""

import re
from itertools import islice

from cc_dagster.documents.extractors.details.statements import Statements, letters, line_of, one_line

_SEPARATOR = re.compile(r"(\s[-\u2013\u2014•·»/:~]{1,2}\s|\s?[|\uff5c]\s?|:\s)")
_BAR = ("|", "\uff5c")
_SIGN_OF_A_LINK = " ¶#\u200b"
_MOST_HEADINGS = 40
_LONGEST_NAME_OF_A_SITE = 40


def title_of(page: Statements) -> str | None:
    """A dash may lie within a headline. So a title is cut only where the page shows what the rest is."""
    element = page.tree.select_one("head > title, body > title")
    stated = [
        *page.meta("og:title"),
        *(one_line(item.get("headline")) for item in page.items),
        *page.meta("twitter:title"),
        one_line(element.text) if element else "",
    ]
    titles = [title for title in (_without_site(each, page) for each in stated) if title]
    headlines = _headings(page, "h1")
    for heading in _headings(page, ":is(article, main) :is(h1, h2)")[:1]:
        if any(_starts_with(title, heading) for title in titles):
            return heading
    for headings in (headlines, _headings(page, "h2, h3")):
        confirmed = [heading for heading in headings if any(_is_part(heading, title) for title in titles)]
        if confirmed:
            return max(confirmed, key=len)
    in_content = _headings(page, ":is(article, main) h1")
    if len(in_content) == 1 and not page.meta("og:title"):
        return in_content[0]
    return (
        _before_a_bar(titles[0]) if titles else next(filter(None, [*in_content, *headlines, *stated]), None)
    )


def _headings(page: Statements, selector: str) -> list[str]:
    """The texts of those that are not the site's name."""
    found = islice(page.tree.select(selector), _MOST_HEADINGS)
    lines = (line_of(each).strip(_SIGN_OF_A_LINK) for each in found)
    return [line for line in lines if letters(line) and letters(line) not in page.site_names]


def _starts_with(title: str, heading: str) -> bool:
    return (
        title.startswith(heading)
        and bool(_SEPARATOR.match(title, len(heading)))
        and title[len(heading)] != ":"
    )


def _is_part(heading: str, title: str) -> bool:
    """Whether the title is the heading, perhaps with a section or a site before or after it."""
    wanted = letters(heading)
    if wanted not in letters(title):
        return False
    pieces = _SEPARATOR.split(title)
    for start in range(0, len(pieces), 2):
        for end in range(start + 1, len(pieces) + 1, 2):
            if letters("".join(pieces[start:end])) == wanted:
                is_after_a_bar = any(piece.strip() in _BAR for piece in pieces[end : end + 1])
                return 2 * len(heading) >= len(title) or (
                    start == 0 and (is_after_a_bar or 4 * len(heading) >= len(title))
                )
    return False


def _without_site(title: str, page: Statements) -> str:
    pieces = _SEPARATOR.split(title)
    while pieces and _is_the_site(pieces[-1], page):
        del pieces[-2:]
    while pieces and letters(pieces[0]) in page.site_names:
        del pieces[:2]
    return "".join(pieces).strip()


def _is_the_site(piece: str, page: Statements) -> bool:
    """Such as `The Example Blog` on example.org."""
    found = letters(piece)
    if not found or found in page.site_names:
        return True
    return len(piece) <= _LONGEST_NAME_OF_A_SITE and any(
        min(len(name), len(found)) > 4 and (name in found or found in name) and 2 * len(name) >= len(found)
        for name in page.site_names
    )


def _before_a_bar(title: str) -> str:
    """Unlike a dash, a bar is hardly ever part of a headline. The longest piece is that."""
    return max((piece.strip() for piece in re.split("|".join(map(re.escape, _BAR)), title)), key=len)
