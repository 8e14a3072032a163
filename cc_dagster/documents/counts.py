"""Adding up what documents files hold, and noticing a language filter that matches nothing."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.wording import plural
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.recipe import Recipe, no_language_data
from cc_dagster.sources.manifest import Output

_ENOUGH_TO_TELL_NO_LANGUAGES = 10_000  # documents
_ENOUGH_TO_WARN = 20  # sources


class DocumentCounts:
    def __init__(self) -> None:
        self.files = self.bytes = 0
        self.languages: Counter[str] = Counter()
        self.dropped: Counter[str] = Counter()
        self.matched: set[str] = set()  # the requested languages that some document has

    def add(self, output: Output, facts: Mapping[str, Any] | None = None) -> None:
        """`facts` spares parsing the row a second time."""
        facts = facts or output.facts
        self.files += 1
        self.bytes += output.size
        self.languages.update(facts["languages"])
        self.dropped.update(facts["dropped"])
        self.matched.update(facts.get("matched", facts["languages"]))


class LanguageWatch:
    """Raises InputError if the sources have no language labels, and warns once of each unmatched language."""

    def __init__(self, crawl_subset: CrawlSubset, recipe: Recipe, emit: OnEvent) -> None:
        self._crawl_subset = crawl_subset
        self._recipe = recipe
        self._emit = emit
        self._warned: set[str] = set()

    def check_so_far(self, counts: DocumentCounts) -> None:
        self._require_labels(counts, _ENOUGH_TO_TELL_NO_LANGUAGES)
        if counts.files >= _ENOUGH_TO_WARN:
            self._warn(counts, "extracted so far")

    def check_whole(self, counts: DocumentCounts) -> None:
        self._require_labels(counts, 1)
        if counts.files:
            self._warn(counts, f"of {self._crawl_subset.crawl}")

    def _require_labels(self, counts: DocumentCounts, documents_seen: int) -> None:
        saw_label = counts.languages or counts.dropped["other_language"] or counts.dropped["too_short"]
        if counts.dropped["no_language"] >= documents_seen and not saw_label and not self._recipe.reads_html:
            raise no_language_data(self._crawl_subset)

    def _warn(self, counts: DocumentCounts, which: str) -> None:
        unmatched = sorted(set(self._recipe.languages) - counts.matched - self._warned)
        if unmatched:
            self._warned.update(unmatched)
            wider = "" if self._recipe.any_language else " --any-language would match more pages."
            self._emit(
                Notice(
                    f"No document in {' or '.join(unmatched)} was kept from the "
                    f"{plural(counts.files, 'source')} {which}. Check the code and the other filters.{wider}"
                )
            )
