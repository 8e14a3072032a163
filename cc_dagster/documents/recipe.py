"""A recipe: everything besides the source that decides what an extraction writes."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib import metadata
from typing import Any

import pycountry

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.crawls.keys import CrawlSubset

_EXTRACTOR_VERSION = 1  # raise it with any change to what is written
_FIRST_WET_WITH_LANGUAGES = "CC-MAIN-2020-24"


@dataclass(frozen=True)
class Recipe:
    extractor: str
    languages: Sequence[str]
    min_length: int

    @property
    def reads_html(self) -> bool:
        return self.extractor.startswith("html")

    @property
    def hash(self) -> str:
        # The letter keeps Hive readers from taking an all-digit hash for a number.
        return "r" + hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()[:11]

    def record(self) -> dict[str, Any]:
        return {"hash": self.hash, **asdict(self)}


def make_recipe(crawl_subset: CrawlSubset, languages: Sequence[str], min_length: int) -> Recipe:
    codes = check_filters(languages, min_length)
    if crawl_subset.subset == "wet":
        if codes and crawl_subset.crawl < _FIRST_WET_WITH_LANGUAGES:
            raise no_language_data(crawl_subset)
        return Recipe(f"wet/{_EXTRACTOR_VERSION}", codes, min_length)
    if crawl_subset.subset != "warc":
        raise InputError(
            f"The subset {crawl_subset.subset} holds no documents. Extract wet, or warc for HTML."
        )
    try:
        return Recipe(
            f"html/{_EXTRACTOR_VERSION} resiliparse/{metadata.version('resiliparse')}", codes, min_length
        )
    except metadata.PackageNotFoundError:
        raise InputError(
            "Text from HTML needs the extra `html`. Run `pip install resiliparse`, or extract wet."
        ) from None


def no_language_data(crawl_subset: CrawlSubset) -> InputError:
    return InputError(
        f"The {crawl_subset.subset} files of {crawl_subset.crawl} have no language data, so a language "
        f"filter would keep nothing. Drop the filter, take a crawl from {_FIRST_WET_WITH_LANGUAGES} on, "
        "or extract warc, where the language is detected."
    )


def check_filters(languages: Sequence[str], min_length: int) -> list[str]:
    """The language codes, sorted."""
    if type(min_length) is not int or min_length < 0:
        raise InputError(f"min_length must be a whole number of characters, not '{printable(min_length)}'.")
    given = [languages] if isinstance(languages, str) else languages
    codes = sorted({code.strip().lower() for text in given for code in str(text).split(",")})
    for code in codes:
        if not pycountry.languages.get(alpha_3=code):
            raise InputError(f"'{printable(code)}' is not an ISO 639-3 language code. {_suggest(code)}")
    return codes


def _suggest(code: str) -> str:
    for field in ("alpha_2", "bibliographic", "name"):
        if code and (language := pycountry.languages.get(**{field: code})):
            return f"For {language.name}, write {language.alpha_3}."
    return "Write three letters, such as eng, deu or isl."
