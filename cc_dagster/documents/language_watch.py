"""Noticing a language filter that matches nothing."""

from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.wording import plural
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.recipe import Recipe, no_language_data
from cc_dagster.sources.finished import Totals

_ENOUGH_TO_TELL_NO_LANGUAGES = 10_000  # documents
_ENOUGH_TO_WARN = 20  # sources


class LanguageWatch:
    """Raises InputError if the sources have no language labels, and warns once of each unmatched language."""

    def __init__(self, crawl_subset: CrawlSubset, recipe: Recipe, emit: OnEvent) -> None:
        self._crawl_subset = crawl_subset
        self._recipe = recipe
        self._emit = emit
        self._warned: set[str] = set()

    def check_so_far(self, totals: Totals) -> None:
        self._require_labels(totals, _ENOUGH_TO_TELL_NO_LANGUAGES)
        if totals.files >= _ENOUGH_TO_WARN:
            self._warn(totals, "extracted so far")

    def check_whole(self, totals: Totals) -> None:
        self._require_labels(totals, 1)
        if totals.files:
            self._warn(totals, f"of {self._crawl_subset.crawl}")

    def _require_labels(self, totals: Totals, documents_seen: int) -> None:
        saw_label = totals.languages or totals.dropped["other_language"] or totals.dropped["too_short"]
        if totals.dropped["no_language"] >= documents_seen and not saw_label and not self._recipe.reads_html:
            raise no_language_data(self._crawl_subset)

    def _warn(self, totals: Totals, which: str) -> None:
        unmatched = sorted(set(self._recipe.languages) - totals.matched - self._warned)
        if unmatched:
            self._warned.update(unmatched)
            wider = "" if self._recipe.any_language else " --any-language would match more pages."
            self._emit(
                Notice(
                    f"No document in {' or '.join(unmatched)} was kept from the "
                    f"{plural(totals.files, 'source')} {which}. Check the code and the other filters.{wider}"
                )
            )
