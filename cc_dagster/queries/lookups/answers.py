"""The three tables that `search` can give: the captures, their groups for `--by`, and `--count`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.crawls.exclusions import hosts_of
from cc_dagster.crawls.place_names import registered_domain
from cc_dagster.crawls.surt import host_key_of, host_name
from cc_dagster.queries.conditions import Conditions
from cc_dagster.queries.hits import HITS
from cc_dagster.queries.indexes.finding import BY_KEY
from cc_dagster.queries.lookups.rows import TemporaryRows

_TIME = HITS.field("fetch_time").type
_AMOUNTS = {"pages": pa.int64(), "bytes": pa.int64()}
_TOTALS = {"pages": "sum", "bytes": "sum", "first_time": "min", "last_time": "max"}


class Answer(ABC):
    """Makes a table from hits, a piece at a time. `name` tells it from the answers to other questions."""

    name: str
    schema: pa.Schema

    @abstractmethod
    def rows_for(self, hits: pa.Table, crawl: str) -> pa.Table: ...

    @abstractmethod
    def finish(self, rows: TemporaryRows, crawls: Sequence[str]) -> TemporaryRows:
        """The table, from the rows of all pieces of these crawls."""


class Captures(Answer):
    """A row for each capture."""

    name = "captures"
    schema = pa.schema([("crawl", pa.string()), *HITS])

    def rows_for(self, hits: pa.Table, crawl: str) -> pa.Table:
        ordered = hits.take(pc.sort_indices(hits, BY_KEY)).select(HITS.names)
        return pa.table([pa.repeat(crawl, hits.num_rows), *ordered.columns], self.schema)

    def finish(self, rows: TemporaryRows, crawls: Sequence[str]) -> TemporaryRows:
        return rows


class Groups(Answer):
    """A row for each combination of some columns' values, in their order, and digests by time."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.name = ",".join(columns)
        types = {name: pa.int16() if name == "status" else pa.string() for name in columns}
        self.schema = pa.schema(types | _AMOUNTS | {"first_time": _TIME, "last_time": _TIME})
        self._columns = list(columns)

    def rows_for(self, hits: pa.Table, crawl: str) -> pa.Table:
        values = [_values(name, hits, crawl) for name in self._columns]
        return _added_up(pa.table([*values, *_amounts(hits), *[hits["fetch_time"]] * 2], self.schema))

    def finish(self, rows: TemporaryRows, crawls: Sequence[str]) -> TemporaryRows:
        groups = _in_order(rows, self._columns, _added_up)
        if "digest" not in self._columns:
            return groups
        at = self._columns.index("digest")
        return _in_order(groups, [*self._columns[:at], "first_time", *self._columns[at:]], lambda rows: rows)


class Counts(Answer):
    """A row for every crawl and every domain that was named, or that any of the crawls has."""

    name = "counts"
    schema = pa.schema({"domain": pa.string(), "crawl": pa.string()} | _AMOUNTS)

    def __init__(self, conditions: Conditions) -> None:
        self._conditions = conditions

    def rows_for(self, hits: pa.Table, crawl: str) -> pa.Table:
        hosts = pc.replace_substring_regex(hits["url_surtkey"], r"[):].*", "", max_replacements=1)
        domains = _for_each_distinct(hosts, self._domain_of)
        return _added_up(pa.table([domains, pa.repeat(crawl, hits.num_rows), *_amounts(hits)], self.schema))

    def finish(self, rows: TemporaryRows, crawls: Sequence[str]) -> TemporaryRows:
        places = self._conditions.places
        pages = [key for key in (*places.urls, *places.prefixes) if ")" in key]
        named = [*map(self._domain_of, {*places.domains, *places.hosts, *map(host_key_of, pages)})]
        rows.add(self._zeros(pa.array(named, pa.string()), crawls[:1]))
        counts = TemporaryRows(self.schema)
        for stretch in rows.stretches(lambda rows: rows["domain"]):
            all_rows = pa.concat_tables([stretch, self._zeros(pc.unique(stretch["domain"]), crawls)])
            added = _added_up(all_rows)
            order = {
                "domain": added["domain"],
                "crawl": pc.index_in(added["crawl"], pa.array(crawls, pa.string())),
            }
            counts.add(added.take(pc.sort_indices(pa.table(order), [(name, "ascending") for name in order])))
        return counts

    def _domain_of(self, host_key: str) -> str:
        key = self._conditions.domain_of(host_key)
        return ("www." if key in self._conditions.places.hosts else "") + host_name(key)

    def _zeros(self, domains: pa.Array, crawls: Sequence[str]) -> pa.Table:
        zeros = np.zeros(len(domains), np.int64)
        tables = (
            pa.table([domains, pa.repeat(crawl, len(domains)), zeros, zeros], self.schema) for crawl in crawls
        )
        return pa.concat_tables([self.schema.empty_table(), *tables])


def _values(column: str, hits: pa.Table, crawl: str) -> pa.Array:
    match column:
        case "host":
            return hosts_of(hits["url"].to_pylist())
        case "domain":
            return _for_each_distinct(_values("host", hits, crawl), registered_domain)
        case "crawl":
            return pa.repeat(crawl, hits.num_rows)
        case "mime":
            return hits["content_mime_type"]
        case "language":
            return pc.replace_substring_regex(hits["content_languages"], ",.*", "")
        case "status":
            return hits["fetch_status"].fill_null(200)  # old indexes give none, and hold only successes
        case _:
            return hits["content_digest"]


def _for_each_distinct(texts: pa.Array, change: Callable[[str], str]) -> pa.Array:
    distinct = pc.unique(texts).drop_null()
    return pa.array(map(change, distinct.to_pylist()), pa.string()).take(pc.index_in(texts, distinct))


def _amounts(hits: pa.Table) -> list[pa.Array]:
    return [pa.repeat(1, hits.num_rows), hits["warc_record_length"].fill_null(0)]


def _added_up(rows: pa.Table) -> pa.Table:
    """Makes one row of those that differ only in their totals."""
    totals = [(name, how) for name, how in _TOTALS.items() if name in rows.column_names]
    columns = [name for name in rows.column_names if name not in _TOTALS]
    added = rows.group_by(columns, use_threads=False).aggregate(totals)
    return pa.table(added.select([*columns, *map("_".join, totals)]).columns, rows.schema)


def _in_order(
    rows: TemporaryRows, columns: Sequence[str], change: Callable[[pa.Table], pa.Table]
) -> TemporaryRows:
    """Sorts by the columns. `change` gets all rows with the same values at once."""
    key = partial(_sort_key, columns)
    ordered = TemporaryRows(rows.schema)
    for stretch in map(change, rows.stretches(key)):
        ordered.add(stretch.take(pc.sort_indices(key(stretch))))
    return ordered


def _sort_key(columns: Sequence[str], rows: pa.Table) -> pa.ChunkedArray:
    texts = [rows[name].cast(pa.string()).fill_null("") for name in columns]
    return pc.binary_join_element_wise(*texts, "\0")
