"""A folder of outputs as a node of the inventory."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cc_dagster.inventory.erasure import Erasure, Search, Sighting
from cc_dagster.inventory.holding import MISSING, Holding, StoredFile
from cc_dagster.queries.snapshots import SUBSET as PAGES_SUBSET
from cc_dagster.sources.erasing import erase_output
from cc_dagster.sources.examining import UNREADABLE, DamagedOutput, Examiner, read_footer, read_whole
from cc_dagster.sources.manifest import Output, Source, stem_and_identity
from cc_dagster.sources.outputs import Outputs
from cc_dagster.store.manifest import Manifest, rows_of


class OutputFile(NamedTuple):
    """A stored file whose source is known. Only a damaged one can lack its `row_digest`."""

    path: str
    size: int
    sha256: str
    source: Source
    row_digest: str | None
    rows: int
    damage: str | None
    written_at: int  # nanoseconds since 1970
    is_marked_superseded: bool
    withheld: str | None


class OutputsHolding(Holding):
    """What documents and tables have in common: a file for each source, and a manifest."""

    can_forget = True

    def __init__(self, outputs: Outputs) -> None:
        self.outputs = outputs
        self.store = outputs.store
        self.crawl_subset = outputs.crawl_subset
        self.target = outputs.target
        self.folder = outputs.folder
        self._examiner = Examiner(outputs)

    def all_files(self, stems: Collection[str] | None = None) -> Iterator[OutputFile]:
        """Every file, those of superseded sources too. `stems` are the starts of the wanted names."""
        for path, row, size in self.outputs.items():
            if stems is not None and stem_and_identity(path)[0] not in stems:
                continue
            row = row or self._examiner.examine(path)
            if size != row.size:
                row = row.amended(damage=MISSING if size is None else "its size differs")
            source = row.source or (self._examiner.witnessed(path, row.size) or row).source
            if source and not row.is_abandoned:
                yield OutputFile(
                    *row[:3],
                    source,
                    row.row_digest,
                    row.rows,
                    row.damage,
                    row.at,
                    row.is_superseded,
                    row.withheld,
                )

    def current_files(self) -> list[OutputFile]:
        """At most one file for each source, sorted by path."""
        files = list(self.all_files())
        superseded = {file.path for file in self._superseded_among(files)}
        return sorted(file for file in files if file.path not in superseded)

    def rows_by_path(self) -> dict[str, int]:
        """The number of rows in each sound and current file, from the manifest alone."""
        rows = {}
        stems = Counter[str]()
        for item in self.outputs.items():
            if item.row:
                stems[stem_and_identity(item.path)[0]] += 1 + item.row.is_superseded
                if item.sound_row:
                    rows[item.path] = item.row.rows
        doubtful = {stem for stem, count in stems.items() if count > 1}
        if doubtful:
            for file in self._superseded_among(list(self.all_files(doubtful))):
                rows.pop(file.path, None)
        return rows

    def files(self) -> Iterator[StoredFile]:
        return (StoredFile(row.path, row.size, row.sha256, row.damage) for row in self._recorded_rows())

    def mark_damaged(self, problems: Mapping[str, str]) -> None:
        marks = [
            row.amended(damage=problems[row.path]) for row in self._recorded_rows() if row.path in problems
        ]
        self.store.prepare()
        self.outputs.manifest.append(marks, durable=True)
        self.outputs.manifest.compact()

    def records(self) -> Iterable[str]:
        unrecorded = (item.path for item in self.outputs.items() if not item.row)
        return [
            *filter(self._names_itself, unrecorded),  # a killed run can leave a file that the manifest lacks
            *self._own_records(),
            *self.outputs.manifest.stored_paths(),
        ]

    def forget(self, names: Collection[str]) -> None:
        """Drop these files. What one had superseded is marked first, or it would count as current again."""
        stems = {stem_and_identity(name)[0] for name in names}
        superseded = {file.path for file in self._superseded_among(list(self.all_files(stems)))}
        superseded.difference_update(names)
        if superseded:
            rows = (row for row in self._recorded_rows() if row.path in superseded)
            self.outputs.manifest.append([row.amended(is_superseded=True) for row in rows], durable=True)
        self.outputs.manifest.forget(names)

    def has_content_of(self, entry: Mapping[str, Any]) -> bool:
        if not entry.get("row_digest") or self.store.size(entry["path"]) is None:
            return False
        with self.store.local_copy(entry["path"]) as file:
            try:
                return bool(read_whole(file, entry["path"])["row_digest"] == entry["row_digest"])
            except DamagedOutput:
                return False

    def find(self, search: Search) -> Iterator[Sighting]:
        for path in sorted(self.outputs.sizes()):
            yield from search.in_file(self.store, path)

    def erase(self, erasure: Erasure, sighted: Collection[str]) -> Mapping[str, str]:
        problems = {}
        for path, row, _ in list(self.outputs.items()):
            problem = erase_output(self.outputs, row or self._examiner.examine(path), erasure, sighted)
            if problem:
                problems[path] = problem
        self.outputs.manifest.compact()
        return {**problems, **super().erase(erasure, sighted)}

    def _own_records(self) -> Iterable[str]:
        """Its records besides the manifest."""
        return ()

    def _recorded_rows(self) -> Iterator[Output]:
        """The manifest, and then what snapshots record of the files that it lacks."""
        for path, row, size in self.outputs.items():
            if row and (size is not None or not row.is_abandoned):
                yield row
            elif not row:
                witnessed = self._examiner.witnessed(path, size or 0)
                if witnessed:
                    yield witnessed

    def _superseded_among(self, files: Sequence[OutputFile]) -> Iterator[OutputFile]:
        """The files that are not current. Of a source's versions, the last downloaded or else read is.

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

        def rank(file: OutputFile) -> tuple[bool, int, int]:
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
                source = read_footer(file, path)["source"]
                return self.outputs.path(Source(source["path"], source["sha256"])) == path
            except UNREADABLE:
                return False
