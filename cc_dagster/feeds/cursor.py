"""What a consumer has committed: whole sources by their keys, and single pages record by record."""

import json
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.inventory.holding import Holding, StoredFile, Summary
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format
from cc_dagster.store.layout import Layout
from cc_dagster.store.ledger import Ledger
from cc_dagster.store.targets import Target

Records = Mapping[str, Sequence[int]]  # offsets, by the key of Common Crawl's file

_FORMAT = Format(version=1)
_SOURCES = pa.schema({"source": pa.string(), "path": pa.string(), "committed_at": pa.int64()})
_PAGES = pa.schema(
    {"path": pa.string(), "crawl": pa.string(), "records": pa.string(), "committed_at": pa.int64()}
)
_CONSUMER = re.compile(rf"{re.escape(PRIVATE)}/(?:journals/)?(?:feeds|feed-pages)/([a-z0-9][a-z0-9_-]*)/")


class Cursor(Holding):
    """The earlier release noted files of pages among the sources, and not their records."""

    def __init__(self, store: Store, consumer: str) -> None:
        self.store = store
        self.target = Target("feed", name=consumer)
        self.folder = f"{PRIVATE}/feeds/{consumer}"
        remedy = (
            f"It records what the feed's consumer {consumer} has had. Restore the file from a backup, or "
            "delete it: the consumer then gets those documents once more."
        )

        def ledger(folder: str, schema: pa.Schema) -> Ledger:
            path = f"{folder}/cursor.parquet"
            return Ledger(store, path, _FORMAT, schema, _precedence, remedy_for_loss=remedy)

        self._sources = ledger(self.folder, _SOURCES)
        self._pages = ledger(f"{PRIVATE}/feed-pages/{consumer}", _PAGES)

    def sources(self, part_of_path: str) -> dict[str, str]:
        """The documents file that was handed out for each source, by the source's key."""
        batches = (
            batch.filter(pc.match_substring(batch["path"], part_of_path)) for batch in self._sources.batches()
        )
        return dict(pair for batch in batches for pair in _columns(batch, "source", "path"))

    def files_of_pages(self) -> set[str]:
        """The documents files whose records are all committed."""
        return {path for batch in self._pages.batches() for path in batch["path"].to_pylist()}

    def records_of(self, crawl: str) -> defaultdict[str, set[int]]:
        committed = defaultdict(set)
        for batch in self._pages.batches():
            for its_crawl, records in _columns(batch, "crawl", "records"):
                if its_crawl == crawl:
                    for key, offsets in json.loads(records).items():
                        committed[key].update(offsets)
        return committed

    def commit(self, sources: Mapping[str, str], pages: Collection[tuple[str, str, Records]]) -> None:
        """`pages` has the path, the crawl and the records of each documents file."""
        now = time.time_ns()
        if pages:
            rows = [(path, crawl, json.dumps(records), now) for path, crawl, records in pages]
            self._pages.append(rows, durable=True)
        if sources:
            self._sources.append([(key, path, now) for key, path in sources.items()], durable=True)

    def compact(self) -> None:
        self._sources.compact()
        self._pages.compact()

    def stamp(self) -> str:
        """It changes if something replaces or deletes the tables, and not with a commit."""
        return str([self.store.stamp(ledger.path) for ledger in (self._sources, self._pages)])

    def summary(self) -> Summary:
        return Summary(description="a feed's cursor", rows=0)

    def files(self) -> Iterable[StoredFile]:
        """It has only records, which are read here so that `status` and `verify` see any damage."""
        for ledger in (self._sources, self._pages):
            for _ in ledger.batches():
                pass
        return ()

    def records(self) -> Iterable[str]:
        return [*self._sources.stored_paths(), *self._pages.stored_paths()]


def find_cursors(store: Store, layout: Layout = "tree", crawl: str | None = None) -> list[Cursor]:
    folders = ("feeds", "feed-pages", "journals/feeds", "journals/feed-pages")
    paths = (path for folder in folders for path in store.list(f"{PRIVATE}/{folder}"))
    consumers = {found[1] for found in map(_CONSUMER.match, paths) if found}
    return [Cursor(store, consumer) for consumer in sorted(consumers)]


def _precedence(table: pa.Table) -> Sequence[pa.ChunkedArray]:
    return [table["committed_at"]]


def _columns(batch: pa.Table, first: str, second: str) -> Iterator[tuple[str, str]]:
    return zip(batch[first].to_pylist(), batch[second].to_pylist(), strict=True)
