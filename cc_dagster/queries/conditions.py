"""A query with its files read: which rows of either index it takes, and which crawls can answer it."""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Literal, Self
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.errors import InputError
from cc_dagster.core.patterns import Pattern
from cc_dagster.crawls.exclusions import Exclusions, HashArray, places_of
from cc_dagster.crawls.places import Places
from cc_dagster.crawls.series import FIRST_WITH_DIAGNOSTICS, MAIN, series_of
from cc_dagster.crawls.spellings import escaped_twice
from cc_dagster.crawls.surt import host_key_of

IndexKind = Literal["cdx", "table"]

GONE_STATUSES = (404, 410)

FIRST_WITH_LANGUAGES = {"cdx": "CC-MAIN-2018-34", "table": "CC-MAIN-2018-39"}
_FIRST_WET_WITH_LANGUAGES = "CC-MAIN-2020-24"
_FIRST_SURE_TO_HAVE_TYPES = "CC-MAIN-2016-07"  # lines of 2015 were seen without
_PUNYCODE = re.compile(r"(?<=[./])xn--([a-z0-9-]{1,59})")


def query_name(digest: str) -> str:
    """The letter keeps Hive readers from taking an all-digit hash for a number."""
    return "q" + digest[:11]


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """What a query asks of a row of the index. An empty field does not narrow.

    `excluded` goes into the hash, and `exclusions` are the same places in the form that finds pages.
    `notices` has what the user should hear of the query's files.
    """

    places: Places
    excluded: Places
    exclusions: Exclusions
    notices: tuple[str, ...]
    languages: tuple[str, ...]
    any_language: bool
    types: tuple[str, ...]
    statuses: tuple[int, ...]
    per_domain: int | None
    limit: int | None
    description: str
    patterns: tuple[Pattern, ...] = ()
    notes_gone: bool = False  # whether the look-up also learns which pages at the places are gone

    @cached_property
    def hash(self) -> str:
        """Names stored folders, so it never changes. Empty fields are left out, so that more can be added."""
        values = {
            "places": self.places and self.places.digest,
            "excluded": self.excluded and self.excluded.digest,
            "languages": self.languages,
            "any_language": self.any_language,
            "types": self.types,
            "statuses": self.statuses,
            "per_domain": self.per_domain,
            "limit": self.limit,
            "patterns": sorted({pattern.source for pattern in self.patterns}),
        }
        text = json.dumps({name: value for name, value in values.items() if value}, sort_keys=True)
        return query_name(hashlib.sha256(text.encode()).hexdigest())

    @cached_property
    def hash_without_exclusions(self) -> str:
        """The same for queries that differ only in what they exclude."""
        return replace(self, excluded=Places()).hash

    def with_older_keys(self) -> Self:
        """Also covers the keys that older crawls gave to some of its URLs. It is `self` if none has one."""
        places = self.places
        urls = {escaped_twice(key) for key in places.urls if "%" in key} - places.urls
        prefixes = set(map(escaped_twice, places.prefixes)).difference(places.prefixes)
        if not urls and not prefixes:
            return self
        wider = replace(places, urls=places.urls | urls, prefixes=(*places.prefixes, *sorted(prefixes)))
        return replace(self, places=wider)

    @cached_property
    def of_gone(self) -> Self | None:
        """What finds the pages that are gone, unless that is not asked or these conditions find them too."""
        statuses = tuple(status for status in GONE_STATUSES if self.statuses and status not in self.statuses)
        if not (self.notes_gone and self.places and statuses):
            return None
        return replace(self, statuses=statuses, languages=(), types=())

    @property
    def subsets(self) -> tuple[str, ...]:
        """The parts of the index, by the folder that their records are in."""
        if self.statuses == (200,):
            return ("warc",)
        if self.statuses and set(self.statuses) <= set(GONE_STATUSES):
            return ("crawldiagnostics",)
        return ("warc", "crawldiagnostics") if self.statuses else ("warc", "crawldiagnostics", "robotstxt")

    def can_use(self, index: IndexKind, crawl: str) -> bool:
        return not self.languages or crawl >= FIRST_WITH_LANGUAGES[index]

    def require_answerable(self, crawl: str) -> None:
        if series_of(crawl) is not MAIN:
            raise InputError(
                f"{crawl} has no index, so its pages cannot be looked up. A month of news is about 500 GB, "
                "and a day about 17 GB. To keep only some publishers' articles from those files, run "
                f"`cc-dagster extract {crawl} warc DEST --domain example.org --days last:2 "
                "--discard-sources`."
            )
        index: IndexKind = "cdx" if self.places else "table"
        if not self.can_use(index, crawl):
            raise unanswerable(crawl, "languages", FIRST_WITH_LANGUAGES[index])
        if set(self.statuses) - {200} and crawl < FIRST_WITH_DIAGNOSTICS:
            raise unanswerable(crawl, "statuses other than 200", FIRST_WITH_DIAGNOSTICS)

    def no_page_in(self, crawl: str, why: str) -> str:
        return f"No page of {crawl} matches: {self.description}. {why}".strip()

    def wet_command(self, crawl: str) -> str | None:
        """The command that gets the text of the same pages from whole files, if there is one."""
        others = self.places or self.types or self.patterns or self.limit or self.per_domain
        if others or self.statuses != (200,) or crawl < _FIRST_WET_WITH_LANGUAGES:
            return None
        flags = f"--languages {','.join(self.languages)}{' --any-language' if self.any_language else ''}"
        return f"cc-dagster extract {crawl} wet DEST {flags} --discard-sources"

    def takes_key(self, key: str) -> bool:
        return not self.places or self.places.covers(key)

    def status_mask(self, statuses: pa.Array) -> pa.Array:
        """Old indexes give no status, and their crawls kept only successes."""
        return pc.is_in(statuses.cast(pa.int16()).fill_null(200), pa.array(self.statuses, pa.int16()))

    def language_mask(self, labels: pa.Array) -> pa.Array:
        start = "(^|,)" if self.any_language else "^"
        return pc.match_substring_regex(labels, f"{start}({'|'.join(self.languages)})(,|$)").fill_null(False)

    def type_mask(self, types: pa.Array) -> pa.Array:
        either = "|".join(re.escape(name).replace(r"\*", ".*") for name in self.types)
        return pc.match_substring_regex(types, f"^({either})$").fill_null(False)

    def url_mask(self, urls: pa.ChunkedArray) -> pa.ChunkedArray:
        """A URL may match as the index has it, or as a browser shows it, with `þ` for `%C3%BE`."""
        candidates = pc.match_substring_regex(urls, "%|xn--")
        for pattern in self.patterns:
            try:
                candidates = pc.or_(candidates, pc.match_substring_regex(urls, pattern.loosely))
            except pa.ArrowInvalid:  # its RE2 allows less memory than ours
                candidates = urls.is_valid()
        mask = candidates.fill_null(False).to_numpy().copy()
        mask[mask.nonzero()] = [
            any(pattern.found_in(text) for text in {url, _as_shown(url)} for pattern in self.patterns)
            for url in urls.filter(candidates).to_pylist()
        ]
        return pa.chunked_array([mask])

    def narrow(self, hits: pa.Table) -> pa.Table:
        """Applies the status, the languages, the types and the patterns."""
        masks = [self.status_mask(hits["fetch_status"])] if self.statuses else []
        masks += [self.language_mask(hits["content_languages"])] if self.languages else []
        masks += [self.type_mask(hits["content_mime_type"])] if self.types else []
        hits = hits.filter(reduce(pc.and_, masks)) if masks else hits
        return hits.filter(self.url_mask(hits["url"])) if self.patterns and hits.num_rows else hits

    def without_excluded(self, hits: pa.Table) -> tuple[pa.Table, HashArray]:
        """The other hits, and the hashes of the exclusions that matched."""
        if not self.excluded:
            return hits, np.empty(0, np.uint64)
        matches = self.exclusions.match(places_of(hits))
        return hits.filter(~(matches.sites | matches.pages)), np.unique(matches.listed)

    def domain_of(self, key: str) -> str:
        """What `per_domain` counts by: the longest named domain that covers the key, or else its host."""
        domain = host = host_key_of(key)
        while domain and domain not in self.places.domains:
            domain = domain.rpartition(",")[0]
        return domain or host


def _as_shown(url: str) -> str:
    def in_letters(label: re.Match[str]) -> str:
        try:
            return label[1].encode().decode("punycode")
        except UnicodeError:
            return label[0]

    return unquote(_PUNYCODE.sub(in_letters, url))


def plain_types(detected: pa.Array, served: pa.Array) -> pa.Array:
    """The detected type, or else the server's, in lower case and without parameters."""
    return pc.replace_substring_regex(pc.utf8_lower(pc.coalesce(detected, served)), r"^\s+|\s*(;.*)?$", "")


def is_sure_to_have_statuses(crawl: str) -> bool:
    return crawl >= FIRST_WITH_DIAGNOSTICS


def is_sure_to_have_types(crawl: str) -> bool:
    return crawl >= _FIRST_SURE_TO_HAVE_TYPES


def lacks_types(crawl: str) -> InputError:
    return unanswerable(crawl, "types", _FIRST_SURE_TO_HAVE_TYPES)


class Unanswerable(InputError):
    """A crawl's index lacks `lacks`, such as "languages", by which the query filters."""

    lacks: str


def unanswerable(crawl: str, what: str, first: str) -> Unanswerable:
    error = Unanswerable(
        f"The index of {crawl} has no {what}, so it cannot answer this query. Drop that filter, or take a "
        f"crawl from {first} on."
    )
    error.lacks = what
    return error
