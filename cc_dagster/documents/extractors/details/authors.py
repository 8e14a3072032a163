"""Who a page says wrote it."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from cc_dagster.documents.extractors.details.statements import (
    Statements,
    as_list,
    is_in_a_sentence,
    is_of_something_else,
    letters,
    line_of,
    one_line,
)

_METAS = "author article:author dc.creator dcterms.creator parsely-author sailthru.author byl"
_BYLINES = (
    """
    [itemprop~=author] [itemprop~=name], a[rel~=author], .author .fn, :is(.byline, .author) a[href*=author],
    [class*="author-name" i], [class*="author_name" i], [class*="author__name" i], [class*=authorname i]
    """,
    """
    [itemprop~=author], .byline, .author, .autor, [class*=byline]:not(:has([class*=byline])),
    :is([class^=post], [class^=entry], [class^=article], [class*=meta])[class$=author]
    """,
)
_INTRODUCTION = re.compile(
    r"^(?:(?:written|posted|published|words|story|text|geschrieben|écrit|publié|escrito|publicado) )?"
    r"(?:by|von|par|por|di|door|av|af)\b:? "
    r"|^(?:authors?|autor(?:in)?|auteur|автор|著者|作者|文|लेखक) ?[:\uff1a/] ?",
    re.IGNORECASE,
)
_END_OF_THE_NAMES = re.compile(
    r" ?[|•·(\uff08]| [-\u2013\u2014/] | (?:on|am|le|in|for|updated|published)\b ", re.IGNORECASE
)
_AND = re.compile(r" ?[;、] ?|,? (?:and|und|et|&) ")
_NO_NAME = re.compile(
    r"[@/:<>{}]|www\.|\d{2}|\b\d\b|^(?:admin\w*|authors?|by|posted|unknown|anonymous|user|null|none)$",
    re.IGNORECASE,
)
_MOST_WORDS = 6
_LONGEST_NAME = 60
_MOST_BYLINES = 20


def author_of(page: Statements) -> str | None:
    """The names as the page spells them, joined by semicolons."""
    people = {
        _stated_name(each, page)
        for item in page.items
        for each in as_list(item.get("author"))
        if _is_a_person(each)
    }
    for names in _candidates(page):
        sound = [
            name
            for name in dict.fromkeys(names)
            if _is_a_name(name) and (name in people or letters(name) not in page.site_names)
        ]
        if sound:
            return "; ".join(sound)
    return None


def _candidates(page: Statements) -> Iterator[Iterable[str]]:
    yield page.meta("citation_author")  # one in each, often with the surname first
    for item in page.items:
        yield [
            name for author in as_list(item.get("author")) for name in _names_in(_stated_name(author, page))
        ]
    for meta in _METAS.split():
        yield [name for content in page.meta(meta) for name in _names_in(content)]
    for selector in _BYLINES:
        for element in islice(page.tree.select(selector), _MOST_BYLINES):
            if not is_of_something_else(element) and not is_in_a_sentence(element):
                beside = element.parent.select(selector) if element.parent else []
                alike = [each for each in beside[:_MOST_BYLINES] if each.parent == element.parent]
                names = [name for each in alike for name in _names_in(each.attr("content") or line_of(each))]
                yield [name for name in names if not (name.islower() and " " in name)]  # those are mere words


def _is_a_person(author: object) -> bool:
    """A site can be named after its author."""
    return isinstance(author, dict) and author.get("@type") == "Person"


def _stated_name(author: object, page: Statements) -> str:
    if not isinstance(author, dict):
        return one_line(author)
    return one_line(author.get("name") or page.by_id.get(one_line(author.get("@id")), {}).get("name"))


def _names_in(byline: str) -> list[str]:
    """A comma joins two names only if both have several words, as `Doe, Jane` and `Jo Doe, PhD` are one."""
    names: list[str] = []
    for piece in _AND.split(_END_OF_THE_NAMES.split(_INTRODUCTION.sub("", byline), maxsplit=1)[0]):
        parts = [part.strip() for part in piece.strip(" ,").split(", ")]
        full_names = [part for part in parts if " " in part]
        names += full_names if len(full_names) > 1 else [", ".join(parts)]
    return names


def _is_a_name(name: str) -> bool:
    return (
        bool(letters(name))
        and len(name) <= _LONGEST_NAME
        and len(name.split()) <= _MOST_WORDS
        and not _NO_NAME.search(name)
    )
