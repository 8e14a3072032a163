"""Reading a destination's documents: all of them, or as a feed."""

import contextlib
import re
import warnings
from collections.abc import Iterator, Sequence

from cc_dagster.core.errors import InputError
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import printable
from cc_dagster.feeds.batch import read_batch
from cc_dagster.feeds.choice import Choice
from cc_dagster.feeds.cursor import Cursor
from cc_dagster.feeds.everything import all_documents
from cc_dagster.migration import open_destination
from cc_dagster.migration.cursors import convert_cursor
from cc_dagster.store import Destination, open_store
from cc_dagster.store.base import storage_errors
from cc_dagster.store.snapshot import Snapshot


def open_documents(
    destination: Destination,
    *,
    crawls: str | Sequence[str] | None = None,
    recipe: str | None = None,
    settings: Settings | None = None,
) -> Snapshot:
    """Open a destination's documents, with each record once, as it was last extracted.

    Where only some rows of a file count, it writes a copy of those rows into the destination.

    Args:
        destination: The folder or bucket that holds the documents.
        crawls: Only these crawls or news months, as for `Feed`.
        recipe: Only the documents of the recipe with this hash.
        settings: Settings for reaching a bucket.

    Returns:
        A Snapshot that is not stored. Its `locations` are the Parquet files to read.

    Raises:
        InputError: A crawl or the recipe is not valid, or the destination has no such documents.
        IncompleteError: A file is known to be damaged, or the destination failed.
    """
    choice = Choice.checked(crawls, recipe)
    said: list[str] = []
    try:
        return all_documents(
            open_destination(destination, settings, writes=False), choice, settings, said.append
        )
    finally:
        for warning in said:
            warnings.warn(warning, stacklevel=2)


class Feed:
    """Hands a named consumer each document once, whatever its crawl, month, recipe or query.

    What the consumer has committed is stored in the destination, so any process can continue from there.

    Args:
        destination: The folder or bucket that holds the documents.
        consumer: A name of lowercase letters, digits, hyphens and underscores. Each name has its own cursor.
        crawls: Only these crawls or news months, as a list or as a text such as "A,B", "A..B" or "last:3".
            "latest" and "last:N" count among the crawls that have documents. "news" is every news month.
        recipe: Only the documents of the recipe with this hash. Otherwise each record comes as it was
            last extracted.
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
        self._choice = Choice.checked(crawls, recipe)
        self._destination = open_store(destination, settings).root
        self._settings = settings
        self._consumer = consumer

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
        store = open_destination(self._destination, self._settings, writes=True)
        with storage_errors(store):
            convert_cursor(store, self._consumer)  # one that the migration found damaged
        cursor = Cursor(store, self._consumer)
        said: list[str] = []
        with read_batch(cursor, self._choice, limit, self._settings, said.append) as batch:
            for warning in said:
                warnings.warn(warning, stacklevel=3)
            yield batch
