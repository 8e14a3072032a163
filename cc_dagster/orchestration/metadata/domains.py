"""Naming an asset's domains, and those that gave no page. A mistyped domain gives no error."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.core.wording import printable, some_names
from cc_dagster.crawls.exclusions import hosts_of
from cc_dagster.crawls.places import Places
from cc_dagster.crawls.surt import host_key, host_name
from cc_dagster.orchestration.metadata.values import Metadata
from cc_dagster.sources.job import SourcesJob
from cc_dagster.store.base import Store


def domains_in_words(domains: Sequence[str], files: Sequence[str]) -> str:
    """A sentence for an asset's description, with a space before it, or nothing if it takes every site."""
    named = [some_names([_as_code(domain) for domain in domains])] if domains else []
    listed = [f"the domains in {some_names([_as_code(file) for file in files])}"] if files else []
    return f" Its sites are {' and '.join(named + listed)}." if named or listed else ""


def domains_without_pages(places: Places, hosts: Iterable[str | None]) -> list[str]:
    """Those of the places' domains and hosts that cover none of these hosts. It stops once all do."""
    lacking = {*places.domains, *places.hosts}
    for host in hosts if lacking else ():
        key = host_key(host) if host else ""
        while key:
            lacking.discard(key)
            key = key.rpartition(",")[0]
        if not lacking:
            break
    return sorted(map(host_name, lacking))


def unmatched_domains(job: SourcesJob[Any], domains: Places, files: pa.Table, rows: int) -> Metadata:
    """Name the domains that have no row in a snapshot's files, which have this many rows in all."""
    lacking = domains_without_pages(domains, _hosts_in(job.store, files, rows))
    words = f"Domains without a page in {job.crawl_subset.crawl}: {some_names(lacking)}."
    return {"unmatched": words} if lacking else {}


def _hosts_in(store: Store, files: pa.Table, rows: int) -> Iterator[str | None]:
    """The hosts in the column `url` of a snapshot's files.

    The largest files come first, so that the many empty ones of a narrow filter are never opened.
    """
    for path in files.sort_by([("size", "descending")])["path"].to_pylist():
        if rows <= 0:
            return
        with store.local_copy(path) as file:
            urls = pq.read_table(file, columns=["url"], partitioning=None)["url"]
        rows -= len(urls)
        yield from set(hosts_of(urls.unique().to_pylist()).to_pylist())


def _as_code(text: str) -> str:
    return f"`{printable(text).replace('`', '%60')}`"
