"""The documents that a destination holds, recipe by recipe, as nodes of the inventory."""

import contextlib
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

from cc_dagster.core.errors import InputError
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.stored_sites import SITES_FILE
from cc_dagster.inventory.holding import LAST_RUN, Summary, derived_files
from cc_dagster.queries.snapshots import SUBSET as PAGES_SUBSET
from cc_dagster.sources.examining import UNREADABLE, read_footer
from cc_dagster.sources.holding import OutputFile, OutputsHolding
from cc_dagster.sources.manifest import is_of_a_manifest
from cc_dagster.sources.outputs import FILE_NAME, Outputs, folder_parts
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.layout import Layout
from cc_dagster.store.targets import Target

DocumentsFile = OutputFile


class DocumentsHolding(OutputsHolding):
    """One recipe of one crawl and subset."""

    how_to_repair = "Run the extraction again to repair them."

    def __init__(self, store: Store, crawl_subset: CrawlSubset, recipe_hash: str) -> None:
        super().__init__(Outputs(store, crawl_subset, recipe_hash))

    @cached_property
    def recipe(self) -> Recipe:
        """The recipe, from the manifest or else from the smallest file. Raises InputError if none tells."""
        for row in self.outputs.manifest.rows():
            if "recipe" in row.facts:
                return Recipe.from_record(row.facts["recipe"])
        sizes = self.outputs.sizes()
        for path in sorted(sizes, key=sizes.__getitem__):
            with self.store.local_copy(path) as file, contextlib.suppress(*UNREADABLE):
                return Recipe.from_record(read_footer(file, path)["recipe"])
        raise InputError(
            f"No readable file is left in {self.store.location(self.folder)}. Extract again with the same "
            "filters, or delete the recipe with `cc-dagster remove`."
        )

    def query(self) -> str | None:
        if self.crawl_subset.subset != PAGES_SUBSET:
            return None
        try:
            return self.recipe.query
        except InputError:  # nothing readable is left, so it counts with no other
            return self.target.name

    def made_from(self) -> Collection[Target]:
        query = self.query()
        if query:
            return [Target("pages", self.crawl_subset.crawl, None, query)]
        return [Target("download", *self.crawl_subset)]

    def summary(self) -> Summary:
        rows = self.rows_by_path()
        details: dict[str, Any] = {}
        try:
            description = f"{self.recipe.describe()}; {self.recipe.extractor}"
            details["recipe"] = self.recipe.record()
        except InputError:
            description = "filters unknown"
        details["sources_done"] = len(rows)
        return Summary(description=description, rows=sum(rows.values()), details=details)

    def _own_records(self) -> Iterable[str]:
        private = f"{PRIVATE}/{self.folder}"
        return [*derived_files(self.store, self.folder), f"{private}/{LAST_RUN}", f"{private}/{SITES_FILE}"]


def find_documents(store: Store, layout: Layout = "tree", crawl: str | None = None) -> list[DocumentsHolding]:
    """Every recipe that has a file or a record in the destination, sorted by crawl."""
    below = f"documents/crawl={crawl}" if crawl else "documents"
    records = [*store.list(f"{PRIVATE}/{below}"), *store.list(f"{PRIVATE}/journals/{below}")]
    paths = list(filter(is_of_a_manifest, records))
    paths += [f"{folder}/" for folder in store.folders_with(below, FILE_NAME)]
    return [DocumentsHolding(store, *parts) for parts in sorted(set(filter(None, map(folder_parts, paths))))]
