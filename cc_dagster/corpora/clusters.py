"""Clusters of documents that are linked, directly or through others, by a hash that they share."""

from collections.abc import Callable, Iterable

import numpy as np

from cc_dagster.corpora.database import Database
from cc_dagster.corpora.reading import Numbers


class Clusters:
    """A union-find over the documents' numbers. DuckDB finds the links, one column at a time."""

    def __init__(self, database: Database, documents: int, on_column: Callable[[], None]) -> None:
        self._database = database
        self._on_column = on_column
        self._parents = np.arange(documents, dtype=np.int64)

    def link(self, columns: Iterable[str], *, table: str = "documents", within_crawl: bool = False) -> None:
        """Join the rows of the table that have the same value in any of these columns."""
        for column in columns:
            key = f"{column}, crawl" if within_crawl else column
            links = self._database.execute(
                f"""SELECT number, lowest FROM {table} JOIN (
                        SELECT {key}, min(number) AS lowest FROM {table} GROUP BY {key} HAVING count(*) > 1
                    ) USING ({key}) WHERE number > lowest"""
            ).fetchnumpy()
            self._join(np.asarray(links["number"]), np.asarray(links["lowest"]))
            self._on_column()

    def roots(self) -> Numbers:
        """For each document, the lowest number in its cluster."""
        return self._parents

    def _join(self, left: Numbers, right: Numbers) -> None:
        while True:
            apart = self._parents[left] != self._parents[right]
            if not apart.any():
                return
            left = self._parents[left[apart]]
            right = self._parents[right[apart]]
            np.minimum.at(self._parents, np.maximum(left, right), np.minimum(left, right))
            self._flatten()

    def _flatten(self) -> None:
        above = self._parents[self._parents]
        while not np.array_equal(above, self._parents):
            self._parents = above
            above = above[above]
