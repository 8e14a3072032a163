"""The documents that a destination holds, recipe by recipe, for status, verify, remove, feeds and corpora."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from cc_dagster.core.errors import InputError
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.examining import UNREADABLE, DamagedDocuments, Examiner, read_whole
from cc_dagster.documents.index import Output, Source
from cc_dagster.documents.outputs import Outputs, folder_parts
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.schema import FORMAT
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.holdings import Holding, StoredFile, Summary, Target
from cc_dagster.store.manifest import Manifest, rows_of


class DocumentsFile(NamedTuple):
    """`row_digest` is None for a file of the first release that no run has read since."""

    path: str
    size: int
    sha256: str
    source: Source
    row_digest: str | None
    rows: int
    damage: str | None
    written_at: int  # nanoseconds since 1970


class DocumentsHolding(Holding):
    """One recipe of one crawl and subset."""

    def __init__(self, store: Store, crawl_subset: CrawlSubset, recipe_hash: str) -> None:
        self.crawl_subset, self._store = crawl_subset, store
        self._outputs = Outputs(store, crawl_subset, recipe_hash)
        self._examiner = Examiner(self._outputs)
        self.target, self.folder = Target("extract", *crawl_subset, recipe_hash), self._outputs.folder

    @cached_property
    def recipe(self) -> Recipe:
        """The first release's index does not have it, and then the smallest file is asked."""
        for row in self._outputs.index.rows():
            if row.has_digest:
                return Recipe.from_record(row.facts["recipe"])
        sizes = self._outputs.sizes()
        for path in sorted(sizes, key=sizes.__getitem__):
            with self._store.local_copy(path) as file:
                try:
                    return Recipe.from_record(
                        FORMAT.read_metadata(pq.read_metadata(file).metadata, path)["recipe"]
                    )
                except UNREADABLE:
                    continue
        raise InputError(
            f"No readable file is left in {self._store.location(self.folder)}. Extract again with the same "
            "filters, or delete the recipe with `cc-dagster remove`."
        )

    def current_files(self) -> list[DocumentsFile]:
        """One file for each source, sorted by path.

        Of a source's versions it takes the one last downloaded. Files of pages have no manifest, and only
        ever gain records, so of those it takes the fullest.
        """
        files: dict[str, DocumentsFile] = {}
        rivals: dict[Source, DocumentsFile] = {}
        for file in self._all_files():
            if earlier := files.get(file.source.key):
                rivals |= {earlier.source: earlier, file.source: file}
            files[file.source.key] = max(file, earlier or file, key=lambda version: version.rows)
        if rivals:
            for batch in Manifest(self._store, "tree", self.crawl_subset).batches_of({s.key for s in rivals}):
                for row in rows_of(batch):
                    files[row.path] = rivals.get(Source(row.path, row.sha256 or ""), files[row.path])
        return sorted(files.values())

    def summary(self) -> Summary:
        rows = filter(None, (entry.sound_row for entry in self._outputs.entries()))
        counts = [sum(row.facts["languages"].values()) for row in rows]
        try:
            description = f"{self.recipe.options.describe()}; {self.recipe.extractor}"
            details = {"recipe": self.recipe.record()}
        except InputError:
            description, details = "filters unknown", {}
        return Summary(
            description=description, rows=sum(counts), details=details | {"sources_done": len(counts)}
        )

    def files(self) -> Iterator[StoredFile]:
        for row in self._recorded_rows():
            yield StoredFile(
                row.path, row.size, row.sha256, row.facts["damage"] if row.is_marked_damaged else None
            )

    def mark_damaged(self, problems: Mapping[str, str]) -> None:
        marks = [
            self._examiner.marked(row, problems[row.path])
            for row in self._recorded_rows()
            if row.path in problems
        ]
        self._store.prepare()
        self._outputs.index.append(marks, durable=True)
        self._outputs.index.compact()

    def records(self) -> Iterable[str]:
        index = self._outputs.index.stored_paths()
        return [
            *self._outputs.sizes(),  # a killed run can leave a file that the index lacks
            *self._store.list(f"{PRIVATE}/{self.folder}").keys() - set(index),
            *index,
        ]

    def forget(self, names: Collection[str]) -> None:
        self._outputs.index.forget(names)

    def has_content_of(self, entry: Mapping[str, Any]) -> bool:
        if not entry.get("row_digest") or self._store.size(entry["path"]) is None:
            return False
        with self._store.local_copy(entry["path"]) as file:
            try:
                return bool(read_whole(file, entry["path"])["row_digest"] == entry["row_digest"])
            except DamagedDocuments:
                return False

    def _recorded_rows(self) -> Iterator[Output]:
        """The index, and then what snapshots record of the files that it lacks."""
        for path, row, size in self._outputs.entries():
            if row and (size is not None or not row.is_abandoned):
                yield row
            elif not row and (witnessed := self._examiner.witnessed(path, size or 0)):
                yield witnessed

    def _all_files(self) -> Iterator[DocumentsFile]:
        for path, row, size in self._outputs.entries():
            row = row or self._examiner.examine(path, None)
            if size != row.size:
                row = row.amended({"damage": "the file is missing" if size is None else "its size differs"})
            if not row.is_abandoned:
                yield from self._described(row, is_there=size is not None)

    def _described(self, row: Output, *, is_there: bool) -> Iterator[DocumentsFile]:
        facts = row.facts
        source = row.source or self._examiner.source_in_snapshots(row.path)
        if not source and is_there:
            source = self._examiner.examine(row.path, row).source
        if source:
            count = sum(facts.get("languages", {}).values())
            yield DocumentsFile(*row[:3], source, facts.get("row_digest"), count, facts.get("damage"), row.at)


def find_holdings(store: Store) -> list[DocumentsHolding]:
    """Every recipe that has a file or a record in the destination, sorted by crawl."""
    found: set[tuple[CrawlSubset, str]] = set()
    for folder in ("documents", f"{PRIVATE}/documents", f"{PRIVATE}/journals/documents"):
        found.update(filter(None, map(folder_parts, store.list(folder))))
    return [DocumentsHolding(store, *parts) for parts in sorted(found)]
