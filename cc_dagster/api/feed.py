"""A consumer's cursor over a destination's documents."""

import contextlib
import re
import time
import warnings
from collections.abc import Iterator, Sequence

import pyarrow as pa

from cc_dagster.core.errors import InputError
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import plural, printable
from cc_dagster.crawls.ids import parse_crawl
from cc_dagster.crawls.series import NEWS, series_of
from cc_dagster.documents.holdings import DocumentsFile, DocumentsHolding, find_holdings
from cc_dagster.store import Destination, open_store
from cc_dagster.store.base import PRIVATE
from cc_dagster.store.errors import storage_errors
from cc_dagster.store.formats import Format
from cc_dagster.store.layout import read_layout
from cc_dagster.store.ledger import Ledger
from cc_dagster.store.snapshot import Snapshot, unstored_snapshot
from cc_dagster.store.snapshot_files import DOCUMENTS_SCHEMA

_FORMAT = Format(version=1)
_SCHEMA = pa.schema({"source": pa.string(), "path": pa.string(), "committed_at": pa.int64()})


class Feed:
    """Hands a named consumer the documents of each source once, whatever their crawl, month or recipe.

    What the consumer has committed is stored in the destination, so any process can continue from there.

    Args:
        destination: The folder or bucket that holds the documents.
        consumer: A name of lowercase letters, digits, hyphens and underscores. Each name has its own cursor.
        crawls: Only these crawls or news months. "news" stands for every news month.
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
        self._store, self._settings = open_store(destination, settings), settings
        self._consumer, self._recipe = consumer, recipe
        self._crawls = None if crawls is None else _parse_crawls(crawls)
        path = f"{PRIVATE}/feeds/{consumer}/cursor.parquet"
        self._cursor = Ledger(self._store, path, _FORMAT, _SCHEMA, lambda table: [table["committed_at"]])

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
            InputError: The destination holds nothing of ours, or cannot be written to.
            IncompleteError: The destination failed. Nothing was committed.
        """
        if limit is not None and (type(limit) is not int or limit < 1):
            raise InputError(f"limit must be a whole number of at least 1, not '{printable(limit)}'.")
        with contextlib.ExitStack() as stack:
            with storage_errors(self._store):
                self._require_destination()
                stack.enter_context(self._store.lock(f"feed-{self._consumer}", "0"))
                files = self._uncommitted()[:limit]
            yield self._as_snapshot(files)
            with storage_errors(self._store):
                self._commit(files)

    def _require_destination(self) -> None:
        if not read_layout(self._store):
            raise InputError(
                f"{self._store.root} is not a cc-dagster destination. Check the name, or extract first."
            )
        self._store.prepare()

    def _uncommitted(self) -> list[DocumentsFile]:
        committed = {key for batch in self._cursor.batches() for key in batch["source"].to_pylist()}
        newest: dict[str, DocumentsFile] = {}
        for holding in filter(self._is_wanted, find_holdings(self._store)):
            for file in holding.current_files():
                key = file.source.key
                if key not in committed and file.written_at >= newest.get(key, file).written_at:
                    newest[key] = file
        if damaged := [file for file in newest.values() if file.damage]:
            warnings.warn(
                f"The feed holds back {plural(len(damaged), 'damaged file')}, such as {damaged[0].path}: "
                f"{damaged[0].damage}. `cc-dagster extract` rebuilds them.",
                stacklevel=4,
            )
        return sorted(file for file in newest.values() if not file.damage)

    def _is_wanted(self, holding: DocumentsHolding) -> bool:
        crawl = holding.crawl_subset.crawl
        names = {crawl, "news"} if series_of(crawl) is NEWS else {crawl}
        return self._recipe in (None, holding.target.name) and bool(names & (self._crawls or names))

    def _as_snapshot(self, files: Sequence[DocumentsFile]) -> Snapshot:
        rows = [
            file._asdict() | {"sources": [{"path": file.source.key, "sha256": file.source.sha256}]}
            for file in files
        ]
        table, about = (
            pa.Table.from_pylist(rows, DOCUMENTS_SCHEMA),
            {"crawl": None, "files_listed": len(rows)},
        )
        return unstored_snapshot(self._store.root, table, about, self._settings)

    def _commit(self, files: Sequence[DocumentsFile]) -> None:
        if files:
            now = time.time_ns()
            self._cursor.append([(file.source.key, file.path, now) for file in files], durable=True)
            with contextlib.suppress(OSError):  # the commit stands, and the next one compacts it
                self._cursor.compact()


def _parse_crawls(crawls: str | Sequence[str]) -> set[str]:
    names = [
        name.strip() for text in ([crawls] if isinstance(crawls, str) else crawls) for name in text.split(",")
    ]
    if not names:
        raise InputError("`crawls` is empty. Name some crawls, or leave it out to take all.")
    return {"news" if name.lower() == "news" else parse_crawl(name, []) for name in names}
