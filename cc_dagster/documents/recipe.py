"""A recipe: everything besides the source that decides what an extraction writes."""

import contextlib
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from importlib import metadata
from typing import Any

from cc_dagster.core.errors import InputError, NewerFormat
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.wording import printable
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.filters import FilterOptions

# Raise an extractor's number with any change to the rows that it writes.
_WET_EXTRACTOR = "wet/1"
_HTML_EXTRACTOR = "html/2"
_HTML_LIBRARIES = ("resiliparse", "chardet", "pycld2")
_HTML_SUBSETS = ("warc", "pages")
_FIRST_WET_WITH_LANGUAGES = "CC-MAIN-2020-24"


@dataclass(frozen=True)
class Recipe:
    """A new field needs a default. It is left out of the hash while it has that value, so old names hold."""

    extractor: str
    languages: Sequence[str]
    min_length: int
    any_language: bool = False
    query: str | None = None  # the hash of the query, where the sources are single pages

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Recipe":
        values = {name: value for name, value in record.items() if name != "hash"}
        if unknown := values.keys() - {field.name for field in fields(cls)}:
            raise NewerFormat(
                f"A stored recipe has the option '{printable(min(unknown))}', which this cc-dagster does not "
                "know. Upgrade cc-dagster."
            )
        return cls(**values)

    @property
    def reads_html(self) -> bool:
        return self.extractor.startswith("html")

    @property
    def options(self) -> FilterOptions:
        return FilterOptions(self.languages, self.min_length, self.any_language)

    @property
    def hash(self) -> str:
        # The letter keeps Hive readers from taking an all-digit hash for a number.
        return "r" + hashlib.sha256(json.dumps(self._set_fields(), sort_keys=True).encode()).hexdigest()[:11]

    def record(self) -> dict[str, Any]:
        return {"hash": self.hash, **self._set_fields()}

    def _set_fields(self) -> dict[str, Any]:
        return {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if field.default is MISSING or getattr(self, field.name) != field.default
        }


def extractor_name(subset: str) -> str:
    """The extractor for a subset, with the versions of those of its libraries that are installed."""
    if subset not in _HTML_SUBSETS:
        return _WET_EXTRACTOR
    words = [_HTML_EXTRACTOR]
    for library in _HTML_LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            words.append(f"{library}/{metadata.version(library)}")
    return " ".join(words)


def make_recipe(
    crawl_subset: CrawlSubset, filters: FilterOptions, emit: OnEvent = ignore, *, query: str | None = None
) -> Recipe:
    """Raises InputError if these filters cannot work on these files."""
    filters = filters.checked(emit)
    require_extractor(crawl_subset.subset)
    if crawl_subset.subset == "wet" and filters.languages and crawl_subset.crawl < _FIRST_WET_WITH_LANGUAGES:
        raise no_language_data(crawl_subset)
    extractor = extractor_name(crawl_subset.subset)
    return Recipe(extractor, filters.languages, filters.min_length, filters.any_language, query)


def require_extractor(subset: str) -> None:
    if subset == "wet":
        return
    if subset not in _HTML_SUBSETS:
        raise InputError(f"The subset {printable(subset)} holds no documents. Extract wet, or warc for HTML.")
    try:
        for library in (*_HTML_LIBRARIES, "brotli"):
            metadata.version(library)
    except metadata.PackageNotFoundError:
        raise InputError(
            "Text from HTML needs the extra `html`. Run `pip install resiliparse pycld2 brotli`, "
            "or extract wet."
        ) from None


def no_language_data(crawl_subset: CrawlSubset) -> InputError:
    return InputError(
        f"The {crawl_subset.subset} files of {crawl_subset.crawl} have no language data, so a language "
        f"filter would keep nothing. Drop the filter, take a crawl from {_FIRST_WET_WITH_LANGUAGES} on, "
        "or extract warc, where the language is detected."
    )


def check_filters(languages: Sequence[str], min_length: int) -> list[str]:
    """The language labels, sorted."""
    return list(FilterOptions(languages, min_length).checked().languages)
