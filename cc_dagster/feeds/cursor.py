"""What a consumer has committed: the documents files that it is done with, and the records that it got."""

import re
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cc_dagster.crawls.exclusions import Mask
from cc_dagster.documents.counting import RECORD_COLUMNS, rows_by_archive
from cc_dagster.feeds.choice import Choice
from cc_dagster.inventory.holding import Holding, StoredFile, Summary
from cc_dagster.queries.snapshots import SUBSET as PAGES_SUBSET
from cc_dagster.sources.examining import UNREADABLE
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format
from cc_dagster.store.journaled import JournaledTable
from cc_dagster.store.layout import Layout
from cc_dagster.store.targets import Target

ANY_STATE = "*"
RECORDS = pa.schema({"file_path": pa.string(), "id": pa.string(), "offset": pa.int64()})

_FORMAT = Format(version=2)
_FILES = pa.schema(
    {**dict.fromkeys(("path", "source", "state", "lists"), pa.string()), "committed_at": pa.int64()}
)
_CONSUMER = re.compile(rf"{re.escape(PRIVATE)}/(?:journals/)?cursors/([a-z0-9][a-z0-9_-]*)/")
_LIST = re.compile(r"/[0-9a-f]{32}\.parquet$")
_OWN_FILE = "file"


class Committed(NamedTuple):
    """A documents file that the consumer is done with, for as long as the file is in this `state`.

    `lists` has the names of the lists that hold the records which it got from the file, between spaces.
    """

    path: str
    source: str
    state: str
    lists: str

    @classmethod
    def without_list(cls, path: str, source: str) -> "Committed":
        """The consumer got the records that this file holds or, once it is removed, all of its source."""
        return cls(path, source, ANY_STATE, _OWN_FILE)

    @property
    def is_of_pages(self) -> bool:
        return f"/subset={PAGES_SUBSET}/" in self.path


class Cursor(Holding):
    """What a consumer has had. Its lists of records outlast the documents, so a removal repeats nothing."""

    def __init__(self, store: Store, consumer: str) -> None:
        self.store = store
        self.target = Target("feed", name=consumer)
        self.folder = f"{PRIVATE}/cursors/{consumer}"
        self._choice_path = f"{self.folder}/choice.json"
        self.remedy = (
            f"It records what the feed's consumer {consumer} has had. Restore the file from a backup, or "
            "delete it: the consumer then gets those documents once more."
        )
        self._files = JournaledTable(
            store,
            f"{self.folder}/cursor.parquet",
            _FORMAT,
            _FILES,
            lambda table: [table["committed_at"]],
            remedy_for_loss=self.remedy,
        )

    def of_crawl(self, crawl: str) -> "Had":
        committed: list[Committed] = []
        for batch in self._files.batches():
            own = batch.filter(pc.match_substring(batch["path"], f"/crawl={crawl}/"))
            columns = (own[name].to_pylist() for name in Committed._fields)
            committed += map(Committed._make, zip(*columns, strict=True))
        return Had(self, committed)

    def commit(self, files: Sequence[Committed], at: int | None = None) -> None:
        now = time.time_ns() if at is None else at
        self._files.append([(*file, now) for file in files], durable=True)

    def note_choice(self, choice: Choice) -> None:
        """Remember what the consumer reads, which decides what `status` counts as its backlog."""
        data = _FORMAT.to_checked_json(choice._asdict())
        if self.store.read(self._choice_path) != data:
            self.store.write(self._choice_path, data, durable=False)

    def last_choice(self) -> Choice:
        values = _FORMAT.from_checked_json(
            self.store.read(self._choice_path), self.store.location(self._choice_path)
        )
        return Choice(**values) if values else Choice(None, None)

    def new_list_name(self) -> str:
        return uuid.uuid4().hex

    def write_list(self, name: str, records: Iterable[pa.Table]) -> None:
        """A list counts once a commit names it. A record without an id is known by its offset."""
        self.store.write(self._list_path(name), _FORMAT.to_parquet(RECORDS, records, {}))

    def read_list(self, name: str) -> pa.Table:
        path = self._list_path(name)
        data = self.store.read(path)
        if data is None:
            return RECORDS.empty_table()
        tables = _FORMAT.from_parquet(data, self.store.location(path), self.remedy, RECORDS)[0]
        return pa.concat_tables([RECORDS.empty_table(), *tables])

    def delete_lists(self, names: Iterable[str]) -> None:
        self.store.delete(map(self._list_path, names))

    def compact(self) -> None:
        self._files.compact()

    def stamp(self) -> str:
        """A value that changes if something replaces or deletes the table, and not with a commit."""
        return str(self.store.stamp(self._files.path))

    def summary(self) -> Summary:
        return Summary(description="a feed's cursor", rows=0)

    def files(self) -> Iterable[StoredFile]:
        """A cursor has only records. Its table is read here so that `status` and `verify` see any damage."""
        for _ in self._files.batches():
            pass
        return ()

    def records(self) -> Iterable[str]:
        lists = filter(_LIST.search, self.store.list(f"{self.folder}/lists"))
        return [*lists, self._choice_path, *self._files.stored_paths()]

    def _list_path(self, name: str) -> str:
        return f"{self.folder}/lists/{name}.parquet"


class Had:
    """What a consumer has had of one crawl."""

    def __init__(self, cursor: Cursor, committed: Sequence[Committed]) -> None:
        self.files = {file.path: file for file in committed}
        self._store = cursor.store
        self._read_list = lru_cache(maxsize=4)(cursor.read_list)
        self._by_source = defaultdict(list)
        self._of_pages = []
        for file in committed:
            if file.is_of_pages:
                self._of_pages.append(file)
            else:
                self._by_source[file.source].append(file)

    def has_any_of(self, key: str) -> bool:
        """Whether the consumer may have had a record of this file of Common Crawl."""
        return key in self._by_source or key in self._from_pages

    def among(self, records: pa.Table, key: str | None = None) -> Mask:
        """Which of these records the consumer has had. With `key`, they are all of that file."""
        had = np.zeros(records.num_rows, np.bool_)
        offsets = records["offset"].to_pylist()
        for archive, numbers, ids in rows_by_archive(records, key):
            known = self._of_archive(archive)
            had[numbers] = [
                known is None or record in known or offsets[number] in known
                for number, record in zip(numbers, ids, strict=True)
            ]
        return had

    def _of_archive(self, key: str) -> set[str | int] | None:
        """The ids or offsets of its records that were handed out, or None for all of them."""
        known = set(self._from_pages.get(key, ()))
        for file in self._by_source.get(key, ()):
            for name in file.lists.split():
                if name != _OWN_FILE:
                    records = self._read_list(name)
                    known.update(records["id"].filter(pc.equal(records["file_path"], key)).to_pylist())
                    continue
                try:
                    with self._store.local_copy(file.path) as path:
                        known.update(pq.ParquetFile(path).read(["id"], use_threads=False)["id"].to_pylist())
                except UNREADABLE:
                    return None
        return known

    @cached_property
    def _from_pages(self) -> dict[str, set[str | int]]:
        known = defaultdict(set)
        for name in {name for file in self._of_pages for name in file.lists.split()}:
            records = self._read_list(name)
            columns = (records[column].to_pylist() for column in RECORD_COLUMNS)
            for key, record, offset in zip(*columns, strict=True):
                known[key].update([offset, record] if record else [offset])
        return known


def find_cursors(store: Store, layout: Layout = "tree", crawl: str | None = None) -> list[Cursor]:
    paths = (path for folder in ("cursors", "journals/cursors") for path in store.list(f"{PRIVATE}/{folder}"))
    consumers = {found[1] for found in map(_CONSUMER.match, paths) if found}
    return [Cursor(store, consumer) for consumer in sorted(consumers)]
