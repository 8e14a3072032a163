"""Clusters of documents that are linked, directly or through others, by a hash that they share."""

from collections.abc import Callable

from cc_dagster.corpora.database import Database


class Clusters:
    """A union-find over the documents' numbers, all in DuckDB, so that it can be larger than memory.

    A cluster's root is its lowest number. The table `parents` has the root of each other member.
    A database has room for one of these at a time.
    """

    def __init__(self, database: Database, on_step: Callable[[], None]) -> None:
        self._database = database
        self._on_step = on_step
        database.execute("CREATE OR REPLACE TABLE parents (number BIGINT, root BIGINT)")

    def link(self, column: str, *, table: str, within_crawl: bool = False) -> None:
        """Join the rows of the table that have the same value in this column."""
        key = f"{column}, crawl" if within_crawl else column
        self.link_pairs(
            f"""SELECT number, lowest FROM {table} JOIN (
                    SELECT {key}, min(number) AS lowest FROM {table} GROUP BY {key} HAVING count(*) > 1
                ) USING ({key})"""
        )

    def link_pairs(self, query: str) -> None:
        """Each row of the query has a number, and one that is no higher."""
        self._database.execute(
            f"""CREATE TABLE links AS
                SELECT DISTINCT high, low FROM ({query}) AS pairs(high, low) WHERE high > low"""
        )
        while self._links_between_roots():
            self._database.execute("INSERT INTO parents SELECT high, min(low) FROM links GROUP BY high")
            self._flatten()
            self._on_step()
        self._database.execute("DROP TABLE links")

    def save_as(self, name: str) -> None:
        """Makes a table with the `number` and `root` of each document that is not alone, roots included."""
        self._database.execute(
            f"CREATE TABLE {name} AS FROM parents UNION ALL SELECT DISTINCT root, root FROM parents"
        )

    def _links_between_roots(self) -> int:
        """Moves the ends of each link to their roots. Returns how many links still join two clusters."""
        return self._count(
            """CREATE OR REPLACE TABLE links AS
               SELECT DISTINCT greatest(one, other) AS high, least(one, other) AS low FROM (
                   SELECT coalesce(of_high.root, high) AS one, coalesce(of_low.root, low) AS other FROM links
                   LEFT JOIN parents AS of_high ON of_high.number = high
                   LEFT JOIN parents AS of_low ON of_low.number = low
               ) WHERE one != other"""
        )

    def _flatten(self) -> None:
        """Each round halves the longest way to a root."""
        while self._count("SELECT count(*) FROM parents WHERE root IN (SELECT number FROM parents)"):
            self._database.execute(
                """CREATE OR REPLACE TABLE parents AS
                   SELECT own.number, coalesce(above.root, own.root) AS root
                   FROM parents AS own LEFT JOIN parents AS above ON above.number = own.root"""
            )

    def _count(self, statement: str) -> int:
        return int(self._database.execute(statement).fetchall()[0][0])
