"""The rule for what counts: a destination accumulates, and each record counts once, as it was last extracted.

A record is known by its id and by Common Crawl's file that holds it. It does not count in a file whose
command has excluded it since, nor once it is taken down. Corpora, feeds and `open_documents` all ask here.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.wording import printable
from cc_dagster.crawls.exclusions import Exclusions, Mask
from cc_dagster.documents.holdings import DocumentsFile, DocumentsHolding
from cc_dagster.documents.lineage import lineage_of, readable_recipe
from cc_dagster.documents.sites import NAMING_COLUMNS
from cc_dagster.inventory.graph import Inventory
from cc_dagster.inventory.last_exclusions import LastExclusions, last_exclusions
from cc_dagster.jobs.takedowns import read_takedowns
from cc_dagster.queries.snapshots import SUBSET as PAGES_SUBSET
from cc_dagster.sources.examining import UNREADABLE
from cc_dagster.store.row_sets import encode_rows

RECORD_COLUMNS = ["file_path", "id", "offset"]

_ROWS_AT_ONCE = 2000
_FILES_REMEMBERED = 8

_Rank = tuple[int, str]  # the later file has the higher


class Held(NamedTuple):
    """A documents file, with the recipe's folder that it lies in."""

    holding: DocumentsHolding
    file: DocumentsFile

    @property
    def is_of_pages(self) -> bool:
        return self.holding.crawl_subset.subset == PAGES_SUBSET


class Rows(NamedTuple):
    """What becomes of each row of a file. `records` has the columns `RECORD_COLUMNS`."""

    records: pa.Table
    hidden: Mask  # by the latest exclusions, or by a takedown
    repeated: Mask  # a file that was extracted later has the record too


class UnreadableFile(Exception):
    """A documents file that counting needs is damaged or gone. Its message says what is wrong."""

    def __init__(self, held: Held, problem: str) -> None:
        super().__init__(problem)
        self.held = held


class Hidden:
    """The pages that readers must not get, although a stored file may hold them."""

    def __init__(self, inventory: Inventory) -> None:
        self.warnings: list[str] = []
        self._store = inventory.store
        takedowns = read_takedowns(self._store)
        self._takedowns = None if takedowns.is_erased else takedowns
        self.lineage = cache(lambda holding: lineage_of(inventory, holding))
        self.version = cache(self._version)
        self._inventory = inventory
        self._note = cache(lambda lineage: last_exclusions(self._store, lineage))
        self._exclusions = cache(Exclusions.from_text)

    def is_up_to_date(self, holding: DocumentsHolding) -> bool:
        """Whether its files were made under the latest exclusions."""
        last = self._last(holding)
        recipe = readable_recipe(holding) if last else None
        return not last or bool(recipe and recipe.exclusions == last.digest)

    def rows_in(self, holding: DocumentsHolding, parquet: pq.ParquetFile) -> Mask:
        if not self.version(holding):
            return np.zeros(parquet.metadata.num_rows, np.bool_)
        exclusions = self._exclusions_of(holding)
        columns = [*NAMING_COLUMNS.names, "text"] if self._takedowns else NAMING_COLUMNS.names
        masks = [np.zeros(0, np.bool_)]
        for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=columns, use_threads=False):
            rows = pa.table(batch)
            masks.append(exclusions.covers(rows))
            if self._takedowns:
                masks[-1] |= self._takedowns.covers(rows)
        return np.concatenate(masks)

    def _version(self, holding: DocumentsHolding) -> str:
        """A text that changes with what is hidden in this folder. It is empty if nothing can be."""
        version = self._takedowns.version if self._takedowns else ""
        last = self._last(holding)
        if not last or not last.digest or self.is_up_to_date(holding):
            return version
        if last.hashes is None:
            self.warnings.append(
                f"The documents in {self._store.location(holding.folder)} were made under older exclusions "
                f"than those of the recipe {last.name}, which are not recorded here. Run that extraction "
                "again, and every reader applies them."
            )
            return version
        return version + last.digest[:16]

    def _exclusions_of(self, holding: DocumentsHolding) -> Exclusions:
        last = None if self.is_up_to_date(holding) else self._last(holding)
        return self._exclusions(last.hashes if last and last.hashes else "")

    def _last(self, holding: DocumentsHolding) -> LastExclusions | None:
        """Single pages have the exclusions of their query, however they were extracted."""
        query = holding.query()
        return self._note(self._inventory.query_lineage(query) if query else self.lineage(holding))


def _rank(held: Held) -> _Rank:
    return held.file.written_at, held.file.path


class Counting:
    """Decides which rows count among the files of one crawl.

    `files` lacks those that a later file replaces as a whole. It has each folder's files together and by
    path, and the folder that was written last comes first.
    """

    def __init__(self, files: Iterable[Held], hidden: Hidden) -> None:
        self._hidden = hidden
        by_source = defaultdict(list)
        for held in files:
            by_source[held.file.source.key].append(held)
        self._by_source = {key: self._without_replaced(rivals) for key, rivals in by_source.items()}
        self.files = _by_folder(held for rivals in self._by_source.values() for held in rivals)
        self._of_pages = [held for held in self.files if held.is_of_pages]
        self._in_pages: dict[str, dict[str, _Rank]] | None = None
        self._read = lru_cache(_FILES_REMEMBERED)(self._read_file)

    def counted(self) -> Iterator[tuple[Held, str]]:
        """Each file with the encoded numbers of its rows that do not count, unless that is all of them.

        Raises:
            IncompleteError: A file is known to be damaged.
        """
        try:
            for held in self.files:
                if held.file.damage:
                    raise UnreadableFile(held, held.file.damage)
                if not held.file.rows or self.counts_whole(held):
                    yield held, ""
                    continue
                rows = self.rows(held)
                left_out = rows.hidden | rows.repeated
                if not left_out.all():
                    yield held, encode_rows(np.flatnonzero(left_out))
        except UnreadableFile as problem:
            holding, file = problem.held
            error = IncompleteError(
                f"The documents file {holding.store.location(file.path)} cannot be used: "
                f"{printable(problem)}. Run `cc-dagster verify` on the destination, and repeat the "
                "extraction that made the file, which rebuilds it. To do without a deleted file, run "
                "`cc-dagster remove DEST --missing`."
            )
            error.can_pass = False
            raise error from None

    def counts_whole(self, held: Held) -> bool:
        """Whether it is certain, without opening the file, that all its rows count."""
        if self._hidden.version(held.holding):
            return False
        if held.is_of_pages:
            return len(self._of_pages) == 1 and not self._has_archives_of_pages()
        key = held.file.source.key
        may_be_in_pages = self._of_pages and held.holding.crawl_subset.subset != "wet"
        return self._by_source[key][0] is held and not (may_be_in_pages and key in self._best_in_pages())

    def rows(self, held: Held) -> Rows:
        """Raises UnreadableFile for this file, or for a later one of a source that it has records of."""
        records, hidden = self._read(held)
        repeated = np.zeros(records.num_rows, np.bool_)
        rank = _rank(held)
        for key, numbers, ids in rows_by_archive(records, None if held.is_of_pages else held.file.source.key):
            ranks = self._best_in_pages().get(key, {})
            later = {record for record in ids if record in ranks and ranks[record] > rank}
            for rival in self._by_source.get(key, ()):
                if _rank(rival) > rank:
                    later.update(self._visible(rival)["id"].to_pylist())
            repeated[numbers] = [record in later for record in ids]
        return Rows(records, hidden, repeated)

    def _without_replaced(self, rivals: list[Held]) -> list[Held]:
        """The files of one source, the latest first."""
        if len(rivals) == 1:
            return rivals
        kept: list[Held] = []
        for held in sorted(rivals, key=_rank, reverse=True):
            if not any(self._replaces(later.holding, held.holding) for later in kept):
                kept.append(held)
        return kept

    def _replaces(self, later: DocumentsHolding, earlier: DocumentsHolding) -> bool:
        """Whether the same command ran again, and excluded no page that the earlier run could still give."""
        if self._hidden.lineage(later) != self._hidden.lineage(earlier) or later.recipe.narrowed_by:
            return False
        has_no_more_exclusions = later.recipe.exclusions in (None, earlier.recipe.exclusions)
        return has_no_more_exclusions or self._hidden.is_up_to_date(later)

    def _has_archives_of_pages(self) -> bool:
        return any(held.holding.crawl_subset.subset not in ("wet", PAGES_SUBSET) for held in self.files)

    def _best_in_pages(self) -> dict[str, dict[str, _Rank]]:
        """The highest rank of each record among the files of single pages, by archive and id."""
        if self._in_pages is None:
            self._in_pages = defaultdict(dict)
            for held in sorted(self._of_pages, key=_rank):
                try:
                    records = self._visible(held)
                except UnreadableFile:  # nothing tells which records it had, and its own turn reports it
                    continue
                rank = _rank(held)
                for key, _, ids in rows_by_archive(records):
                    self._in_pages[key].update(dict.fromkeys(ids, rank))
        return self._in_pages

    def _visible(self, held: Held) -> pa.Table:
        records, hidden = self._read(held)
        return records.filter(~hidden)

    def _read_file(self, held: Held) -> tuple[pa.Table, Mask]:
        try:
            with held.holding.store.local_copy(held.file.path) as path, path.open("rb") as file:
                parquet = pq.ParquetFile(file, page_checksum_verification=True)
                records = parquet.read(RECORD_COLUMNS, use_threads=False)
                return records, self._hidden.rows_in(held.holding, parquet)
        except UNREADABLE:
            raise UnreadableFile(held, held.file.damage or "the file cannot be read") from None


def by_crawl(holdings: Iterable[DocumentsHolding]) -> Iterator[tuple[str, list[DocumentsHolding]]]:
    """The oldest crawl first. No record is in two crawls, so each is counted by itself."""
    groups = defaultdict(list)
    for holding in holdings:
        groups[holding.crawl_subset.crawl].append(holding)
    return iter(sorted(groups.items()))


def current_files(holdings: Iterable[DocumentsHolding]) -> Iterator[Held]:
    return (Held(holding, file) for holding in holdings for file in holding.current_files())


def rows_by_archive(records: pa.Table, key: str | None = None) -> Iterator[tuple[str, list[int], list[str]]]:
    """Each of Common Crawl's files, with the numbers and the ids of its rows. With `key`, that is the one."""
    if key:
        yield key, list(range(records.num_rows)), records["id"].to_pylist()
        return
    numbered = records.append_column("number", pa.array(np.arange(records.num_rows)))
    groups = numbered.group_by("file_path", use_threads=False).aggregate([("number", "list"), ("id", "list")])
    columns = (groups[name].to_pylist() for name in ("file_path", "number_list", "id_list"))
    yield from zip(*columns, strict=True)


def _by_folder(files: Iterable[Held]) -> Sequence[Held]:
    folders = defaultdict(list)
    for held in files:
        folders[held.holding].append(held)
    latest_first = sorted(folders.values(), key=lambda own: max(map(_rank, own)), reverse=True)
    return [held for own in latest_first for held in sorted(own, key=lambda one: one.file.path)]
