"""What a user can ask of `remove`."""

from collections.abc import Sequence
from typing import Any

from cc_dagster.core.errors import InputError
from cc_dagster.core.given_values import as_texts
from cc_dagster.core.options import ONE_OR_MORE_TEXTS, Count, Option, Options, Switch, Text, model
from cc_dagster.core.wording import printable

ONLY = {"files": "download", "documents": "extract", "tables": "scan", "pages": "pages"}  # by which job
_SHORTEST_PREFIX = 6


class _CrawlTerms(Option[str | Sequence[str] | None, tuple[str, ...] | None]):
    """Unlike other lists, an empty one differs from none: it must not come to mean every crawl."""

    written_as = ONE_OR_MORE_TEXTS

    def read(self, given: Any) -> tuple[str, ...]:
        return as_texts(self.name, given)


@model
class RemoveRequest(Options):
    crawl: _CrawlTerms = _CrawlTerms(
        "The files, documents, tables and pages of this crawl, or of A,B or A..B.", "CRAWL"
    )
    subset: Text = Text("Only this subset's files, documents and tables.", "SUBSET")
    only: Text = Text("Only this kind of data: files, documents, tables or pages.", "KIND")
    recipe: Text = Text("Only the documents of this recipe. Its first 6 characters are enough.", "HASH")
    query: Text = Text("Only the pages of this query. Its first 6 characters are enough.", "HASH")
    table: Text = Text("Only this table, with all its crawls unless you name some.", "NAME")
    corpus: Text = Text("This corpus, with all its versions.", "NAME")
    version: Text = Text("Only this version of the corpus. Its first 6 characters are enough.", "VERSION")
    keep_last: Count = Count(
        "All but the last N finished crawls of each subset and query, and of news. Documents that a stored "
        "corpus was built from stay.",
        "N",
    )
    partials: Switch = Switch("Only partial files that no run is using.")
    missing: Switch = Switch(
        "Delete no file, but forget the keys that have none, failed or dead runs, and holes in the news."
    )

    def __post_init__(self) -> None:
        problem = self._problem()
        if problem:
            raise InputError(problem)

    def _problem(self) -> str | None:
        hashes = {"--recipe": self.recipe, "--query": self.query, "--version": self.version}
        if not (self.narrows or self.keep_last is not None or self.partials or self.missing):
            return (
                "Say what to remove: --crawl, --subset, --recipe, --query, --table, --corpus, --keep-last, "
                "--partials or --missing. `cc-dagster status` shows what is there."
            )
        if self.keep_last and (self.crawl is not None or self.partials or self.missing):
            return "--keep-last chooses the crawls itself. Use it without --crawl, --partials and --missing."
        if self.only is not None and self.only not in ONLY:
            return f"--only must be files, documents, tables or pages, not '{printable(self.only)}'."
        if (
            sum(name is not None for name in (self.only, self.recipe, self.query, self.table, self.corpus))
            > 1
        ):
            return "--only, --recipe, --query, --table and --corpus exclude each other. Remove one at a time."
        if self.corpus is not None and (self.crawl is not None or self.subset or self.keep_last):
            return "A corpus belongs to no one crawl. Use --corpus without --crawl, --subset and --keep-last."
        if self.version is not None and self.corpus is None:
            return "--version chooses a version of a corpus. Add --corpus NAME."
        for flag, start in hashes.items():
            if start is not None and len(start) < _SHORTEST_PREFIX:
                return f"{flag} needs the first {_SHORTEST_PREFIX} characters, as `status` shows them."
        return None

    @property
    def narrows(self) -> bool:
        """Whether it names some of what the destination holds."""
        names = (
            self.crawl,
            self.subset,
            self.only,
            self.recipe,
            self.query,
            self.table,
            self.corpus,
            self.version,
        )
        return any(name is not None for name in names)
