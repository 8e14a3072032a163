"""Noticing a language filter that matches nothing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.wording import plural
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.filters import LanguageFilter

if TYPE_CHECKING:
    from cc_dagster.sources.finished import Totals

_FIRST_WITH_LANGUAGES = {"wet": "CC-MAIN-2020-24", "wat": "CC-MAIN-2018-34"}  # in others, they are detected
_ENOUGH_TO_TELL_NO_LANGUAGES = 10_000  # records
_ENOUGH_TO_WARN = 20  # sources


def require_language_data(crawl_subset: CrawlSubset, languages: Sequence[str]) -> None:
    if languages and crawl_subset.crawl < _FIRST_WITH_LANGUAGES.get(crawl_subset.subset, ""):
        raise _no_language_data(crawl_subset)


def _no_language_data(crawl_subset: CrawlSubset) -> InputError:
    return InputError(
        f"The {crawl_subset.subset} files of {crawl_subset.crawl} have no language data, so a language "
        "filter would keep nothing. Drop the filter, take a crawl from "
        f"{_FIRST_WITH_LANGUAGES[crawl_subset.subset]} on, or take warc, where the language is detected."
    )


class LanguageWatch:
    """Raises InputError if the sources have no language labels, and warns once of each unmatched language."""

    def __init__(self, crawl_subset: CrawlSubset, wanted: LanguageFilter, emit: OnEvent) -> None:
        self._crawl_subset = crawl_subset
        self._wanted = wanted
        self._emit = emit
        self._warned: set[str] = set()

    def check_so_far(self, totals: "Totals") -> None:
        self._require_labels(totals, _ENOUGH_TO_TELL_NO_LANGUAGES)
        if totals.files >= _ENOUGH_TO_WARN:
            self._warn(totals, "read so far")

    def check_whole(self, totals: "Totals") -> None:
        self._require_labels(totals, 1)
        if totals.files:
            self._warn(totals, f"of {self._crawl_subset.crawl}")

    def _require_labels(self, totals: "Totals", documents_seen: int) -> None:
        saw_label = totals.matched or totals.dropped["other_language"] or totals.dropped["too_short"]
        needs_labels = self._crawl_subset.subset in _FIRST_WITH_LANGUAGES
        if needs_labels and totals.dropped["no_language"] >= documents_seen and not saw_label:
            raise _no_language_data(self._crawl_subset)

    def _warn(self, totals: "Totals", which: str) -> None:
        unmatched = sorted(set(self._wanted.languages) - totals.matched - self._warned)
        if unmatched:
            self._warned.update(unmatched)
            wider = "" if self._wanted.any_language else " --any-language would match more pages."
            self._emit(
                Notice(
                    f"No document in {' or '.join(unmatched)} was kept from the "
                    f"{plural(totals.files, 'source')} {which}. Check the code and the other filters.{wider}"
                )
            )
