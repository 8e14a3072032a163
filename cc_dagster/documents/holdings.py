"""The documents that a destination holds, recipe by recipe, as nodes of the inventory."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from cc_dagster.core.errors import InputError
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.stored_sites import SITES_FILE
from cc_dagster.inventory.holding import LAST_RUN, Holding, StoredFile, Summary, derived_files
from cc_dagster.queries.snapshots import SUBSET as PAGES_SUBSET
from cc_dagster.sources.examining import UNREADABLE, DamagedDocuments, Examiner, read_whole
from cc_dagster.sources.manifest import Output, Source, stem_and_identity
from cc_dagster.sources.outputs import FILE_NAME, FORMAT, Outputs, folder_parts
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.layout import Layout
from cc_dagster.store.ledger import is_journal
from cc_dagster.store.manifest import Manifest, rows_of
from cc_dagster.store.targets import Target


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
    is_marked_superseded: bool


class DocumentsHolding(Holding):
    """One recipe of one crawl and subset."""

    can_forget = True
    how_to_repair = "Run the extraction again to repair them."

    def __init__(self, store: Store, crawl_subset: CrawlSubset, recipe_hash: str) -> None:
        self.store = store
        self.crawl_subset = crawl_subset
        self._outputs = Outputs(store, crawl_subset, recipe_hash)
        self._examiner = Examiner(self._outputs)
        self.target = Target("extract", *crawl_subset, recipe_hash)
        self.folder = self._outputs.folder

    @cached_property
    def recipe(self) -> Recipe:
        """The first release's index does not have it, and then the smallest file is asked."""
        for row in self._outputs.index.rows():
            if row.has_digest:
                return Recipe.from_record(row.facts["recipe"])
        sizes = self._outputs.sizes()
        for path in sorted(sizes, key=sizes.__getitem__):
            with self.store.local_copy(path) as file:
                try:
                    return Recipe.from_record(
                        FORMAT.read_metadata(pq.read_metadata(file).metadata, path)["recipe"]
                    )
                except UNREADABLE:
                    continue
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

    def all_files(self, stems: Collection[str] | None = None) -> Iterator[DocumentsFile]:
        """Those of superseded sources too. `stems` are the starts of the names that are wanted."""
        for path, row, size in self._outputs.items():
            if stems is not None and stem_and_identity(path)[0] not in stems:
                continue
            row = row or self._examiner.examine(path, None)
            if size != row.size:
                row = row.amended({"damage": "the file is missing" if size is None else "its size differs"})
            if not row.is_abandoned:
                yield from self._described(row, is_there=size is not None)

    def current_files(self) -> list[DocumentsFile]:
        """At most one file for each source, sorted by path."""
        files = list(self.all_files())
        superseded = {file.path for file in self._superseded_among(files)}
        return sorted(file for file in files if file.path not in superseded)

    def summary(self) -> Summary:
        rows_by_path = {}
        stems = Counter[str]()
        for item in self._outputs.items():
            row = item.sound_row
            if row:
                rows_by_path[row.path] = sum(row.facts["languages"].values())
            if item.row:
                stems[stem_and_identity(item.path)[0]] += 1 + item.row.is_superseded
        doubtful = {stem for stem, count in stems.items() if count > 1}
        if doubtful:
            for file in self._superseded_among(list(self.all_files(doubtful))):
                rows_by_path.pop(file.path, None)
        details: dict[str, Any] = {}
        try:
            description = f"{self.recipe.describe()}; {self.recipe.extractor}"
            details["recipe"] = self.recipe.record()
        except InputError:
            description = "filters unknown"
        details["sources_done"] = len(rows_by_path)
        return Summary(description=description, rows=sum(rows_by_path.values()), details=details)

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
        self.store.prepare()
        self._outputs.index.append(marks, durable=True)
        self._outputs.index.compact()

    def records(self) -> Iterable[str]:
        private = f"{PRIVATE}/{self.folder}"
        unrecorded = (item.path for item in self._outputs.items() if not item.row)
        return [
            *filter(self._names_itself, unrecorded),  # a killed run can leave a file that the index lacks
            *derived_files(self.store, self.folder),
            f"{private}/{LAST_RUN}",
            f"{private}/{SITES_FILE}",
            *self._outputs.index.stored_paths(),
        ]

    def forget(self, names: Collection[str]) -> None:
        """What a forgotten file had superseded is marked first, or it would count as current again."""
        stems = {stem_and_identity(name)[0] for name in names}
        superseded = {file.path for file in self._superseded_among(list(self.all_files(stems)))}
        superseded.difference_update(names)
        if superseded:
            rows = (row for row in self._recorded_rows() if row.path in superseded)
            self._outputs.index.append([row.amended({"superseded": True}) for row in rows], durable=True)
        self._outputs.index.forget(names)

    def has_content_of(self, entry: Mapping[str, Any]) -> bool:
        if not entry.get("row_digest") or self.store.size(entry["path"]) is None:
            return False
        with self.store.local_copy(entry["path"]) as file:
            try:
                return bool(read_whole(file, entry["path"])["row_digest"] == entry["row_digest"])
            except DamagedDocuments:
                return False

    def _recorded_rows(self) -> Iterator[Output]:
        """The index, and then what snapshots record of the files that it lacks."""
        for path, row, size in self._outputs.items():
            if row and (size is not None or not row.is_abandoned):
                yield row
            elif not row:
                witnessed = self._examiner.witnessed(path, size or 0)
                if witnessed:
                    yield witnessed

    def _superseded_among(self, files: Sequence[DocumentsFile]) -> Iterator[DocumentsFile]:
        """Of a source's versions, the one last downloaded is current, or else the one last extracted.

        Files of pages have no manifest, and only ever gain records, so of those the fullest is current.
        """
        counts = Counter(file.source.key for file in files)
        versions_by_key = defaultdict(list)
        for file in files:
            if counts[file.source.key] > 1 or file.is_marked_superseded:
                versions_by_key[file.source.key].append(file)
        if not versions_by_key:
            return
        batches = Manifest(self.store, "tree", self.crawl_subset).batches_of(versions_by_key)
        downloaded = {Source(row.path, row.sha256 or "") for batch in batches for row in rows_of(batch)}
        is_of_pages = self.crawl_subset.subset == PAGES_SUBSET

        def rank(file: DocumentsFile) -> tuple[bool, int, int]:
            return file.source in downloaded, file.rows if is_of_pages else 0, file.written_at

        for versions in versions_by_key.values():
            eligible = [
                file for file in versions if file.source in downloaded or not file.is_marked_superseded
            ]
            current = max(eligible, key=rank, default=None)
            yield from (file for file in versions if file is not current)

    def _names_itself(self, path: str) -> bool:
        """Whether the file says that it was written for this very path, which a user's file does not."""
        with self.store.local_copy(path) as file:
            try:
                source = FORMAT.read_metadata(pq.read_metadata(file).metadata, path)["source"]
                return self._outputs.path(Source(source["path"], source["sha256"])) == path
            except UNREADABLE:
                return False

    def _described(self, row: Output, *, is_there: bool) -> Iterator[DocumentsFile]:
        facts = row.facts
        source = row.source or self._examiner.source_in_snapshots(row.path)
        if not source and is_there:
            source = self._examiner.examine(row.path, row).source
        if source:
            count = sum(facts.get("languages", {}).values())
            digest = facts.get("row_digest")
            yield DocumentsFile(
                *row[:3], source, digest, count, facts.get("damage"), row.at, row.is_superseded
            )


def find_documents(store: Store, layout: Layout = "tree", crawl: str | None = None) -> list[DocumentsHolding]:
    """Every recipe that has a file or a record in the destination, sorted by crawl."""
    below = f"documents/crawl={crawl}" if crawl else "documents"
    records = [*store.list(f"{PRIVATE}/{below}"), *store.list(f"{PRIVATE}/journals/{below}")]
    paths = [path for path in records if path.endswith("/index.parquet") or is_journal(path)]
    paths += [f"{folder}/" for folder in store.folders_with(below, FILE_NAME)]
    return [DocumentsHolding(store, *parts) for parts in sorted(set(filter(None, map(folder_parts, paths))))]
