"""The `Feed` that users hold."""

import contextlib
import hashlib
import os
import re
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.core.errors import InputError
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import plural, printable
from cc_dagster.crawls.ids import SHIPPED_CRAWLS
from cc_dagster.crawls.ranges import among_held, expand_crawls
from cc_dagster.crawls.series import NEWS, series_of
from cc_dagster.documents.holdings import DocumentsHolding, find_documents
from cc_dagster.documents.lineage import successor_warning
from cc_dagster.feeds.backlog import Backlog, first_files
from cc_dagster.feeds.cursor import Cursor
from cc_dagster.feeds.unread import Unread, UnreadFinder
from cc_dagster.jobs.heartbeats import reading
from cc_dagster.sources.outputs import target_of
from cc_dagster.store import Destination, open_store
from cc_dagster.store.base import PRIVATE, storage_errors
from cc_dagster.store.layout import read_layout
from cc_dagster.store.row_digest import RowDigest
from cc_dagster.store.snapshot import Snapshot, unstored_snapshot
from cc_dagster.store.snapshot_files import DOCUMENTS_SCHEMA

_open_batches: set[tuple[str, str, int]] = set()  # the destination, the consumer and the thread of each


class Feed:
    """Hands a named consumer each document once, whatever its crawl, month, recipe or query.

    What the consumer has committed is stored in the destination, so any process can continue from there.

    Args:
        destination: The folder or bucket that holds the documents.
        consumer: A name of lowercase letters, digits, hyphens and underscores. Each name has its own cursor.
        crawls: Only these crawls or news months, as a list or as a text such as "A,B", "A..B" or "last:3".
            "latest" and "last:N" count among the crawls that have documents. "news" is every news month.
        recipe: Only the documents of the recipe with this hash. Otherwise, a source that has several
            recipes comes with the one that was extracted last.
        settings: Settings for reaching a bucket.

    Raises:
        InputError: The name, a crawl or the recipe is not valid.
    """

    def __init__(
        self,
        destination: Destination,
        consumer: str,
        *,
        crawls: str | Sequence[str] | None = None,
        recipe: str | None = None,
        settings: Settings | None = None,
    ) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,99}", consumer):
            raise InputError(
                f"'{printable(consumer)}' cannot name a consumer. Use up to 100 lowercase letters, digits, "
                "hyphens and underscores, such as search-index."
            )
        if recipe is not None and not re.fullmatch(r"r[0-9a-f]{11}", recipe):
            raise InputError(f"'{printable(recipe)}' is not a recipe's hash. `cc-dagster status` lists them.")
        self._store = open_store(destination, settings)
        self._settings = settings
        self._consumer = consumer
        self._recipe = recipe
        self._crawls = None if crawls is None else _parse_crawls(crawls)
        self._cursor = Cursor(self._store, consumer)

    @contextlib.contextmanager
    def read(self, limit: int | None = None) -> Iterator[Snapshot]:
        """Take what this consumer has not committed, and commit it if the `with` block ends without an error.

        A second reader of the same consumer waits until the first has finished. For a bucket, that holds
        only on one machine. A damaged file is held back, with a warning, until it has been rebuilt.

        Args:
            limit: Take the documents of at most this many sources, the oldest crawl first.

        Returns:
            A context manager that gives a Snapshot of the new files. It is empty if nothing is new.

        Raises:
            InputError: The destination holds nothing of ours or cannot be written to, the cursor is damaged,
                or this thread already has a batch of this consumer open.
            IncompleteError: The destination failed. Nothing was committed.
        """
        if limit is not None and (type(limit) is not int or limit < 1):
            raise InputError(f"limit must be a whole number of at least 1, not '{printable(limit)}'.")
        with contextlib.ExitStack() as stack:
            with storage_errors(self._store):
                self._require_destination()
                stack.enter_context(self._in_turn())
                backlog = Backlog(self._cursor, [self._crawls, self._recipe])
                files = (backlog.take(limit) if limit else None) or self._look_at_all(backlog, limit)
                targets = set(filter(None, (target_of(file.path) for file in files)))
                if targets:
                    stack.enter_context(reading(self._store, self._cursor.target, targets))
                batch = self._as_snapshot([file for file in files if file.new_rows != []])
            yield batch
            with storage_errors(self._store):
                self._commit(files, backlog)

    def _require_destination(self) -> None:
        if not read_layout(self._store):
            raise InputError(
                f"{self._store.root} is not a cc-dagster destination. Check the name, or extract first."
            )
        self._store.prepare()

    @contextlib.contextmanager
    def _in_turn(self) -> Iterator[None]:
        batch = os.path.realpath(self._store.scratch), self._consumer, threading.get_ident()
        if batch in _open_batches:
            raise InputError(
                f"A batch of the consumer {self._consumer} is still open here, so this read would wait for "
                "ever. Leave that `with` block first, which commits it, or use another consumer's name."
            )
        _open_batches.add(batch)
        try:
            with self._store.lock(f"feed-{self._consumer}", "0"):
                yield
        finally:
            _open_batches.remove(batch)

    def _look_at_all(self, backlog: Backlog, limit: int | None) -> list[Unread]:
        with contextlib.suppress(OSError):  # a full disk must not keep a consumer from reading
            self._cursor.compact()
        holdings = find_documents(self._store)
        self._warn_about_recipe(holdings)
        finder = UnreadFinder(self._cursor)
        unread = finder.find(self._wanted(holdings))
        files = first_files(unread, limit)
        backlog.replace(files, unread)
        if finder.damaged:
            path, problem = min(finder.damaged.items())
            warnings.warn(
                f"The feed holds back {plural(len(finder.damaged), 'damaged file')}, such as {path}: "
                f"{problem}. `cc-dagster extract` rebuilds them.",
                stacklevel=4,
            )
        return files

    def _warn_about_recipe(self, holdings: Sequence[DocumentsHolding]) -> None:
        recipes = sorted({str(holding.target.name) for holding in holdings})
        if self._recipe and self._recipe not in recipes:
            held = (
                f"It has {', '.join(recipes)}, which `cc-dagster status` describes"
                if recipes
                else "It has none"
            )
            warnings.warn(
                f"The feed is empty, as {self._store.root} has no recipe {self._recipe}. {held}.",
                stacklevel=5,
            )
        successor = successor_warning(holdings, self._recipe) if self._recipe else None
        if successor:
            warnings.warn(successor, stacklevel=5)

    def _wanted(self, holdings: Sequence[DocumentsHolding]) -> list[DocumentsHolding]:
        of_recipe = [holding for holding in holdings if self._recipe in (None, holding.target.name)]
        if self._crawls is None:
            return of_recipe
        held = {holding.crawl_subset.crawl for holding in of_recipe}
        news = {crawl for crawl in held if series_of(crawl) is NEWS}
        crawls = set[str]().union(
            *(news if term == "news" else among_held(term, held) for term in self._crawls)
        )
        return [holding for holding in of_recipe if holding.crawl_subset.crawl in crawls]

    def _as_snapshot(self, files: Sequence[Unread]) -> Snapshot:
        rows = []
        for file in files:
            row = file._asdict() | {"sources": [{"path": file.source, "sha256": file.source_sha256}]}
            rows.append(row if file.new_rows is None else {**row, **self._copy_new_rows(file)})
        table = pa.Table.from_pylist(rows, DOCUMENTS_SCHEMA).sort_by("path")
        about = {"crawl": None, "files_listed": len(rows)}
        return unstored_snapshot(self._store.root, table, about, self._settings)

    def _copy_new_rows(self, file: Unread) -> Mapping[str, Any]:
        """The copy lies among the records of its documents, so that it is removed with them."""
        store = self._store
        with store.local_copy(file.path) as original, pq.ParquetFile(original) as parquet:
            rows = parquet.read(use_threads=False).take(file.new_rows).replace_schema_metadata()
        digest = RowDigest()
        digest.update(rows)
        name = hashlib.sha256(file.path.encode()).hexdigest()[:32]
        path = f"{PRIVATE}/{file.path.rpartition('/')[0]}/feeds/{self._consumer}/{name}.parquet"
        sink = pa.BufferOutputStream()
        pq.write_table(rows, sink, compression="zstd", write_page_checksum=True)
        data = sink.getvalue().to_pybytes()
        store.write(path, data, durable=False)
        sha256 = hashlib.sha256(data).hexdigest()
        return {"path": path, "size": len(data), "sha256": sha256, "row_digest": digest.hexdigest()}

    def _commit(self, files: Sequence[Unread], backlog: Backlog) -> None:
        if not files:
            return
        backlog.withdraw()
        self._cursor.commit(
            {file.source: file.path for file in files if file.records is None},
            [(file.path, file.crawl, file.records) for file in files if file.records is not None],
        )
        with contextlib.suppress(OSError):  # the commit stands
            if not backlog.advance(len(files)):
                self._cursor.compact()


def _parse_crawls(crawls: str | Sequence[str]) -> list[str]:
    texts = [crawls] if isinstance(crawls, str) else crawls
    terms = [term.strip().lower() for text in texts for term in text.split(",")]
    if not terms:
        raise InputError("`crawls` is empty. Name some crawls, or leave it out to take all.")
    for term in terms:
        if term != "news":
            expand_crawls(term.removesuffix("..latest"), SHIPPED_CRAWLS)  # refuses what is not well formed
    return terms
