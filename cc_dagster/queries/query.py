"""The `Query` that users write."""

import functools
import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.given_values import file_stamp
from cc_dagster.core.options import documented, model, options_of
from cc_dagster.core.patterns import Pattern
from cc_dagster.core.wording import as_written, plural, printable
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.crawls.languages import resolve_languages
from cc_dagster.crawls.place_lists import DOMAINS, URLS
from cc_dagster.crawls.place_names import Place
from cc_dagster.crawls.places import Places, listed_places, named_places, read_types
from cc_dagster.queries.conditions import Conditions
from cc_dagster.queries.options import QueryOptions

FILE_FIELDS = tuple(name for name, option in options_of(QueryOptions).items() if option.names_files)
_MOST_NAMED = 3
_SCHEME_AND_USER = re.compile(r"^\w+://(?:[^/]*@)?")


@documented
@model
class Query(QueryOptions):
    """Which pages of a crawl to take. Each list may also be given as a single value.

    The first six fields name places, and a page may be at any one of them. Each other field narrows
    that. The values of one field are alternatives.

    Raises:
        InputError: A value is not valid, or the query has no condition.
    """

    def __post_init__(self) -> None:
        if self.any_language and not self.languages:
            raise InputError("--any-language widens a language filter. Add --languages, or leave it out.")
        narrows = [_named_places(self), resolve_languages(self.languages), _types(self), _patterns(self)]
        if _statuses(self) in ((200,), ()) and not any([*narrows, self.domains_from, self.urls_from]):
            raise InputError(
                "This query has no condition, so it would take the whole crawl page by page. Give --domain, "
                "--url, --urls-from, --url-prefix, --tld, --match, --languages or --mime, or get whole files "
                "with `cc-dagster fetch`."
            )

    @property
    def hash(self) -> str:
        """The name of the query's folder. It depends on what its files hold, and not on their names."""
        return conditions_of(self).hash

    def __str__(self) -> str:
        return conditions_of(self).description


def query_record(query: Query) -> dict[str, Any]:
    """The fields that are set, as JSON values, from which `Query(**record)` makes the query again."""
    return {name: value for name, value in query.as_json().items() if value}


def require_query(query: object) -> None:
    if not isinstance(query, Query):
        raise InputError('The query must be a Query, such as Query(domains=["example.org"]).')


async def read_query(query: Query, emit: OnEvent) -> Conditions:
    """Like `conditions_of`, and it tells the user how the query and its files were read."""
    require_query(query)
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
    domains = listed_places(query.domains_from, DOMAINS, notices.append)
    urls = listed_places(query.urls_from, URLS, notices.append)
    places = Places.of(chain(_named_places(query), domains, urls))
    left_out: list[Place] = []
    exclusions = Exclusions.read(query.exclude, left_out.append)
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
        patterns=_patterns(query),
        per_domain=query.per_domain,
        limit=query.limit,
        description=_describe(query, places, excluded, exclusions),
    )


def _named_places(query: Query) -> list[Place]:
    return named_places(
        domains=query.domains,
        urls=query.urls,
        url_prefixes=query.url_prefixes,
        tlds=query.tlds,
    )


def _patterns(query: Query) -> tuple[Pattern, ...]:
    return tuple(Pattern(text, "--match") for text in query.match)


def _types(query: Query) -> tuple[str, ...]:
    return read_types(query.mime)


def _statuses(query: Query) -> tuple[int, ...]:
    """Empty for any."""
    texts = [text.lower() for text in query.status] or ["200"]
    for text in texts:
        if not re.fullmatch(r"[1-5][0-9][0-9]|any", text):
            raise InputError(f"'{printable(text)}' is not an HTTP status. Write it like 404, or write any.")
    return () if "any" in texts else tuple(sorted(map(int, texts)))


def _without_excluded(urls: Sequence[str], exclusions: Exclusions) -> list[str]:
    covered = exclusions.covers(pa.table({"url": pa.array(urls, pa.string())}))
    return ["[excluded]" if is_out else url for url, is_out in zip(urls, covered, strict=True)]


def _describe(query: Query, places: Places, excluded: Places, exclusions: Exclusions) -> str:
    """The query in words, which are stored. So they do not tell a URL that it both names and excludes."""

    def either(noun: str, values: Iterable[object]) -> str:
        words = [printable(_SCHEME_AND_USER.sub("", str(value)), 120) for value in values]
        more = f" or {len(words) - _MOST_NAMED:,} more" if len(words) > _MOST_NAMED else ""
        return f"{noun} {' or '.join(words[:_MOST_NAMED])}{more}" if words else ""

    files = map(os.path.basename, query.domains_from)
    url_files = map(os.path.basename, query.urls_from)
    where = [
        either("domain", query.domains),
        either(f"one of {plural(len(places.domains) + len(places.hosts), 'domain')} in", files),
        either("URL", _without_excluded(query.urls, exclusions)),
        either("one of the URLs in", url_files),
        either("URL starting with", query.url_prefixes),
        either("host ending in", query.tlds),
    ]
    parts = [
        ", or ".join(filter(None, where)),
        either(f"{'any' if query.any_language else 'first'} language", resolve_languages(query.languages)),
        " or ".join(f"URL matching {as_written(text, 120)}" for text in query.match),
        either("type", _types(query)),
        either("status", _statuses(query)) or "any status",
        excluded and f"except {plural(len(excluded), 'excluded place')}",
        query.per_domain and f"at most {query.per_domain:,} for each domain",
        query.limit and f"at most {query.limit:,} in all",
    ]
    return "; ".join(str(part) for part in parts if part)
