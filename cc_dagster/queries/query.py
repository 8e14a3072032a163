"""The `Query` that users write."""

import functools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.given_values import Files, as_texts, file_stamp
from cc_dagster.core.wording import plural, printable
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.crawls.languages import resolve_languages
from cc_dagster.crawls.place_lists import DOMAINS, URLS
from cc_dagster.crawls.place_names import Place
from cc_dagster.crawls.places import Places, listed_places, named_places, read_types
from cc_dagster.queries.conditions import Conditions

FILE_FIELDS = ("domains_from", "urls_from", "exclude")
_LISTS = ("domains", "urls", "url_prefixes", "tlds", "languages", "mime", "status", *FILE_FIELDS)
_JOINED_BY_COMMAS = ("domains", "tlds", "languages", "mime", "status")
_MOST_NAMED = 3
_SCHEME_AND_USER = re.compile(r"^\w+://(?:[^/]*@)?")


@dataclass(frozen=True, kw_only=True)
class Query:
    """Which pages of a crawl to take. Each list may also be given as a single value.

    The first six fields name places, and a page may be at any one of them. Each other field narrows
    that. The values of one field are alternatives.

    Args:
        domains: Domains, each with its subdomains and ports.
        domains_from: Files of domains or URLs, as lists or tables. A URL stands for its domain.
        urls: Single URLs. As in the index, the scheme, `www.` and letter case make no difference.
            `example.org/blog/*` is a prefix, and `*.example.org` is a domain.
        urls_from: Files of such URLs, as lists or tables.
        url_prefixes: Starts of URLs. One that ends in a slash covers just that folder.
        tlds: Endings of host names, such as "is" or "ac.uk".
        languages: Language codes, which are compared with a page's first label.
        any_language: Compare them with all of a page's labels.
        mime: Types such as "application/pdf" or "image/*": the detected type, or else the server's.
        status: HTTP statuses. "any" takes every capture, those of robots.txt too.
        exclude: Files of domains and URLs to leave out.
        per_domain: The most pages for each domain that you named, and for each other host.
        limit: The most pages in all. Both caps take the first pages in the order of the index.

    Raises:
        InputError: A value is not valid, or the query has no condition.
    """

    domains: str | Sequence[str] = ()
    domains_from: Files = ()
    urls: str | Sequence[str] = ()
    urls_from: Files = ()
    url_prefixes: str | Sequence[str] = ()
    tlds: str | Sequence[str] = ()
    languages: str | Sequence[str] = ()
    any_language: bool = False
    mime: str | Sequence[str] = ()
    status: int | str | Sequence[int | str] = 200
    exclude: Files = ()
    per_domain: int | None = None
    limit: int | None = None

    def __post_init__(self) -> None:
        for name in _LISTS:
            texts = as_texts(
                name, getattr(self, name), commas=name in _JOINED_BY_COMMAS, numbers=name == "status"
            )
            object.__setattr__(self, name, texts)
        for name in ("per_domain", "limit"):
            cap = getattr(self, name)
            if cap is not None and (type(cap) is not int or cap < 1):
                raise InputError(f"{name} must be a whole number of 1 or more, not '{printable(cap)}'.")
        if type(self.any_language) is not bool:
            raise InputError(f"any_language must be true or false, not '{printable(self.any_language)}'.")
        if self.any_language and not self.languages:
            raise InputError("--any-language widens a language filter. Add --languages, or leave it out.")
        narrows = [_named_places(self), resolve_languages(self.languages), _types(self)]
        if _statuses(self) in ((200,), ()) and not any([*narrows, self.domains_from, self.urls_from]):
            raise InputError(
                "This query has no condition, so it would take the whole crawl page by page. Give --domain, "
                "--url, --urls-from, --url-prefix, --tld, --languages or --mime, or get whole files with "
                "`cc-dagster fetch`."
            )

    @property
    def hash(self) -> str:
        """The name of the query's folder. It depends on what its files hold, and not on their names."""
        return conditions_of(self).hash

    def __str__(self) -> str:
        return conditions_of(self).description


def query_record(query: Query) -> dict[str, Any]:
    """The fields that are set, as JSON values, from which `Query(**record)` makes the query again."""
    values = {item.name: getattr(query, item.name) for item in fields(query)}
    return {name: list(value) if name in _LISTS else value for name, value in values.items() if value}


async def read_query(query: Query, emit: OnEvent) -> Conditions:
    """Like `conditions_of`, and it tells the user how the query and its files were read."""
    if not isinstance(query, Query):
        raise InputError('The query must be a Query, such as Query(domains=["example.org"]).')
    conditions = await offload(conditions_of, query)
    resolve_languages(query.languages, emit)  # says which codes it mapped
    for notice in conditions.notices:
        emit(Notice(notice))
    if conditions.excluded.record_ids:
        them = plural(len(conditions.excluded.record_ids), "excluded record id")
        emit(Notice(f"The index has no ids, so only `cc-dagster corpus` can apply the {them}."))
    return conditions


def conditions_of(query: Query) -> Conditions:
    """Reads the query's files, unless they are unchanged since the last call."""
    return _conditions(
        query, tuple(file_stamp(path) for name in FILE_FIELDS for path in getattr(query, name))
    )


@functools.lru_cache(maxsize=4)
def _conditions(query: Query, stamps: object) -> Conditions:
    notices: list[str] = []
    domains = listed_places(_texts(query.domains_from), DOMAINS, notices.append)
    urls = listed_places(_texts(query.urls_from), URLS, notices.append)
    places = Places.of(chain(_named_places(query), domains, urls))
    left_out: list[Place] = []
    exclusions = Exclusions.read(_texts(query.exclude), left_out.append)
    excluded = Places.of(left_out)
    return Conditions(
        places=places,
        excluded=excluded,
        exclusions=exclusions,
        notices=(*notices, *exclusions.notices),
        languages=tuple(resolve_languages(query.languages)),
        any_language=query.any_language,
        types=_types(query),
        statuses=_statuses(query),
        per_domain=query.per_domain,
        limit=query.limit,
        description=_describe(query, places, excluded),
    )


def _texts(field: Any) -> tuple[str, ...]:
    """A field's value as `__post_init__` left it."""
    return tuple(field)


def _named_places(query: Query) -> list[Place]:
    return named_places(
        domains=_texts(query.domains),
        urls=_texts(query.urls),
        url_prefixes=_texts(query.url_prefixes),
        tlds=_texts(query.tlds),
    )


def _types(query: Query) -> tuple[str, ...]:
    return read_types(_texts(query.mime))


def _statuses(query: Query) -> tuple[int, ...]:
    """Empty for any."""
    texts = [text.lower() for text in _texts(query.status)] or ["200"]
    for text in texts:
        if not re.fullmatch(r"[1-5][0-9][0-9]|any", text):
            raise InputError(f"'{printable(text)}' is not an HTTP status. Write it like 404, or write any.")
    return () if "any" in texts else tuple(sorted(map(int, texts)))


def _describe(query: Query, places: Places, excluded: Places) -> str:
    def either(noun: str, values: Iterable[object]) -> str:
        words = [printable(_SCHEME_AND_USER.sub("", str(value)), 120) for value in values]
        more = f" or {len(words) - _MOST_NAMED:,} more" if len(words) > _MOST_NAMED else ""
        return f"{noun} {' or '.join(words[:_MOST_NAMED])}{more}" if words else ""

    files = map(os.path.basename, _texts(query.domains_from))
    url_files = map(os.path.basename, _texts(query.urls_from))
    where = [
        either("domain", _texts(query.domains)),
        either(f"one of {plural(len(places.domains) + len(places.hosts), 'domain')} in", files),
        either("URL", _texts(query.urls)),
        either("one of the URLs in", url_files),
        either("URL starting with", _texts(query.url_prefixes)),
        either("host ending in", _texts(query.tlds)),
    ]
    parts = [
        ", or ".join(filter(None, where)),
        either(f"{'any' if query.any_language else 'first'} language", resolve_languages(query.languages)),
        either("type", _types(query)),
        either("status", _statuses(query)) or "any status",
        excluded and f"except {plural(len(excluded), 'excluded place')}",
        query.per_domain and f"at most {query.per_domain:,} for each domain",
        query.limit and f"at most {query.limit:,} in all",
    ]
    return "; ".join(str(part) for part in parts if part)
