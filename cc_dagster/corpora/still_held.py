"""Finding all in the destination that still holds the pages that a corpus has excluded."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.progress import Meter
from cc_dagster.core.wording import plural
from cc_dagster.corpora.inputs import Inputs
from cc_dagster.corpora.reading import BATCH_BYTES
from cc_dagster.corpora.versions import Versions
from cc_dagster.corpora.work.tasks import Task, TaskPool
from cc_dagster.crawls.exclusions import Exclusions, places_of
from cc_dagster.crawls.keys import capture_batch, crawl_subset_of
from cc_dagster.inventory.graph import Inventory
from cc_dagster.inventory.holding import Holding
from cc_dagster.store.base import Store

_ALWAYS_WORTH_SEARCHING = 1 << 30  # bytes of documents that the corpus did not read
_MOST_NAMED = 5
_OUR_NAMES = {"warc_filename": "file_path", "warc_record_offset": "offset"}  # of the columns of pages
_RECORD = ("id", "file_path", "offset")
_COLUMNS = pa.schema(
    {**dict.fromkeys(("url", "id", "refers_to", "file_path"), pa.string()), "offset": pa.int64()}
)


class Excluded(NamedTuple):
    """What the exclusions took, the copies of pages included."""

    records: Sequence[
        Sequence[object]
    ]  # the `_RECORD` of each page that is named by itself, and of its copies
    by_archive: dict[str, int]  # by the key of Common Crawl's file
    by_folder: dict[str, int]


@dataclass
class Search:
    """`version` is the one that was just built, which holds none of them."""

    inventory: Inventory
    inputs: Inputs
    excluded: Excluded
    exclusions: Exclusions
    version: str
    _unsearched: set[str] = field(default_factory=set)

    async def run(self, pool: TaskPool, meter: Meter, emit: OnEvent) -> tuple[dict[str, int], dict[str, int]]:
        """How many excluded pages and copies each folder holds, and how many each downloaded archive does."""
        holders = await offload(self._to_search)
        records = [dict(zip(_RECORD, record, strict=True)) for record in self.excluded.records]
        copies = pa.Table.from_pylist(records, _COLUMNS)
        tasks = []
        owners = []
        for holder, sizes in holders.items():
            paths = list(sizes)
            batches = min(len(paths), 1 + sum(sizes.values()) // BATCH_BYTES)
            for batch in (paths[first::batches] for first in range(batches)):
                size = sum(sizes[path] for path in batch)
                tasks.append(Task(len(batch), size, (batch, self.exclusions, copies)))
                owners.append(holder)
        meter.begin("searching for excluded pages", sum(map(len, holders.values())), "files")
        by_holder = {holder: Counter[str]() for holder in holders}
        for holder, (by_archive, is_complete) in zip(owners, await pool.each(_count, tasks), strict=True):
            by_holder[holder] += by_archive
            if not is_complete:
                self._unsearched.add(holder)
        counts = Counter({holder: by_archive.total() for holder, by_archive in by_holder.items()})
        counts.update(self.excluded.by_folder)
        archives = await offload(self._in_archives, [Counter(self.excluded.by_archive), *by_holder.values()])
        if self._unsearched:
            emit(Notice(self._what_was_left_out()))
        location = self.inventory.store.location
        return {location(holder): count for holder, count in counts.items() if count}, archives

    def _to_search(self) -> dict[str, dict[str, int]]:
        """The sizes of the files to search, by the folder or file under which they are reported.

        A small corpus can lie beside terabytes of other documents, so the search is bounded by its size.
        """
        store = self.inventory.store
        holders = {}
        for holding in self.inventory.of_kind("corpus"):
            sample = Versions(store, str(holding.target.name)).sample
            holders[sample] = store.sizes([sample])
            if holding.target.version is None:  # an unfinished build holds texts without their URLs
                self._unsearched.add(holding.folder)
            elif holding.target.version != self.version:
                holders[holding.folder] = self._tables_of(holding)
        allowed = max(_ALWAYS_WORTH_SEARCHING, sum(file.size for file in self.inputs.files))
        others = [*self.inventory.of_kind("extract"), *self.inventory.of_kind("pages")]
        unread = {holding: sum(self._unread_tables(holding).values()) for holding in others}
        for holding in sorted(filter(unread.get, others), key=lambda one: (unread[one], one.folder)):
            allowed -= unread[holding]
            if allowed >= 0:
                holders[holding.folder] = self._unread_tables(holding)
            else:
                self._unsearched.add(holding.folder)
        return holders

    def _unread_tables(self, holding: Holding) -> dict[str, int]:
        read = {file.path for file in self.inputs.files_in(holding.folder)}
        return {path: size for path, size in self._tables_of(holding).items() if path not in read}

    def _tables_of(self, holding: Holding) -> dict[str, int]:
        try:
            return holding.store.sizes(
                [file.path for file in holding.files() if file.path.endswith(".parquet")]
            )
        except InputError:
            self._unsearched.add(holding.folder)
            return {}

    def _in_archives(self, findings: Sequence[Counter[str]]) -> dict[str, int]:
        """A WARC file and its WET file hold the same pages, so what was found in one counts for both."""
        by_batch = Counter[str]()
        for found in findings:
            by_batch |= Counter({capture_batch(key): count for key, count in found.items() if key})
        crawls = {crawl_subset_of(key).crawl for found in findings for key in found if key}
        downloads = [one for one in self.inventory.of_kind("download") if one.target.crawl in crawls]
        counts = {
            file.path: by_batch[capture_batch(file.name)]
            for holding in downloads
            if holding.target.subset in ("warc", "wet")
            for file in holding.files()
            if capture_batch(file.name) in by_batch
        }
        store = self.inventory.store
        return {store.location(path): counts[path] for path in sorted(store.sizes(list(counts)))}

    def _what_was_left_out(self) -> str:
        names = sorted(self._unsearched)
        shown = ", ".join(names[:_MOST_NAMED]) + (", ..." if len(names) > _MOST_NAMED else "")
        amount = plural(len(names), "folder")
        return (
            f"Excluded pages may also be in {amount} unfinished, too large or too damaged to search: {shown}"
        )


def _count(
    store: Store, paths: Sequence[str], exclusions: Exclusions, copies: pa.Table
) -> tuple[Counter[str], bool]:
    """The excluded rows by their archive, and whether every file could be read. This runs in a worker."""
    by_archive = Counter[str]()
    is_complete = True
    for path in paths:
        try:
            rows = _read(store, path)
            matches = exclusions.match(places_of(rows))
        except (pa.ArrowException, OSError, KeyError, ValueError):
            is_complete = False
            continue
        is_copy = pc.is_in(rows["id"], copies["id"].combine_chunks())
        if rows["id"].null_count:  # the rows of pages have no ids
            is_copy = pc.is_in(_record_names(rows), _record_names(copies).combine_chunks())
        by_archive.update(
            rows["file_path"].filter(matches.sites | matches.pages | is_copy.to_numpy()).to_pylist()
        )
    return by_archive, is_complete


def _read(store: Store, path: str) -> pa.Table:
    """A sample, or a table of documents or of pages, with nulls for the columns that it lacks."""
    if path.endswith(".jsonl"):
        lines = (store.read(path) or b"").split(b"\n")
        return pa.Table.from_pylist([json.loads(line) for line in lines if line], _COLUMNS)
    with store.local_copy(path) as file, pq.ParquetFile(file) as parquet:
        names = [name for name in parquet.schema_arrow.names if name in _COLUMNS.names or name in _OUR_NAMES]
        rows = parquet.read(names, use_threads=False)
    rows = rows.rename_columns([_OUR_NAMES.get(name, name) for name in rows.column_names])
    return pa.concat_tables([_COLUMNS.empty_table(), rows], promote_options="default")


def _record_names(rows: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(rows["file_path"], rows["offset"].cast(pa.string()), "@")
