"""The sites whose pages an extraction takes, and the sites and pages that it leaves out."""

import functools
import hashlib
import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import pyarrow as pa

from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.given_values import file_stamp
from cc_dagster.core.wording import printable
from cc_dagster.crawls.place_lists import DOMAINS
from cc_dagster.crawls.places import Places, listed_places, named_places
from cc_dagster.crawls.surt import host_key, host_name, split_url
from cc_dagster.documents.options import RecordFilters

if TYPE_CHECKING:
    from cc_dagster.crawls.exclusions import Exclusions

T = TypeVar("T")

_MOST_NAMED = 3
_PAGES_AT_ONCE = 500
_BYTES_AT_ONCE = 16 << 20
NAMING_COLUMNS = pa.schema({"url": pa.string(), "id": pa.string(), "refers_to": pa.string()})


class Named(Protocol):
    """What an exclusion can know a page by."""

    @property
    def url(self) -> str: ...
    @property
    def id(self) -> str | None: ...
    @property
    def refers_to(self) -> str | None: ...


@dataclass(frozen=True)
class Sites:
    """A job's domains and exclusions. With no `domains`, it takes every site."""

    domains: Places = field(default_factory=Places)
    exclusions: "Exclusions | None" = None

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Sites":
        from cc_dagster.crawls.exclusions import Exclusions

        domains = Places(domains=frozenset(record["domains"]), hosts=frozenset(record["hosts"]))
        return cls(domains, Exclusions.from_text(record["exclusions"]))

    def record(self) -> dict[str, Any]:
        """As it is stored, with the exclusions only as hashes."""
        return {
            "domains": sorted(self.domains.domains),
            "hosts": sorted(self.domains.hosts),
            "exclusions": self.exclusions.as_text() if self.exclusions else "",
        }

    @functools.cached_property
    def domains_summary(self) -> dict[str, Any] | None:
        """What a recipe holds of the domains, however many they are."""
        if not self.domains:
            return None
        first = heapq.nsmallest(_MOST_NAMED, map(host_name, self.domains.domains | self.domains.hosts))
        return {"digest": self.domains.digest, "count": len(self.domains), "first": first}

    @functools.cached_property
    def exclusions_digest(self) -> str | None:
        return hashlib.sha256(self.exclusions.as_text().encode()).hexdigest() if self.exclusions else None

    def screen(
        self, pages: Iterable[T | str], names_of: Callable[[T], Named], size_of: Callable[[T], int]
    ) -> Iterator[T | str]:
        """The pages in their order, with a reason in place of each that is not wanted."""
        on_sites = (
            "other_site"
            if self.domains and not isinstance(page, str) and not self._takes_site_of(names_of(page).url)
            else page
            for page in pages
        )
        exclusions = self.exclusions
        if not exclusions:
            return on_sites
        return replace_with_reason(
            on_sites,
            "excluded",
            lambda batch: exclusions.covers(table_of_names(map(names_of, batch))),
            size_of,
        )

    def _takes_site_of(self, url: str) -> bool:
        try:
            return self.domains.covers_host(host_key(split_url(url)[0]))
        except ValueError:
            return False


def table_of_names(pages: Iterable[Named]) -> pa.Table:
    rows = [{name: getattr(page, name) for name in NAMING_COLUMNS.names} for page in pages]
    return pa.Table.from_pylist(rows, NAMING_COLUMNS)


def replace_with_reason(
    pages: Iterable[T | str],
    reason: str,
    unwanted: Callable[[Sequence[T]], Iterable[bool]],
    size_of: Callable[[T], int],
) -> Iterator[T | str]:
    """Put the reason in place of each unwanted page. Hashes are quick to match only for many at once."""
    for batch in _in_batches(pages, size_of):
        verdicts = iter(unwanted([page for page in batch if not isinstance(page, str)]))
        yield from (reason if not isinstance(page, str) and next(verdicts) else page for page in batch)


def _in_batches(pages: Iterable[T | str], size_of: Callable[[T], int]) -> Iterator[list[T | str]]:
    batch: list[T | str] = []
    size = 0
    for page in pages:
        batch.append(page)
        size += 0 if isinstance(page, str) else size_of(page)
        if len(batch) >= _PAGES_AT_ONCE or size >= _BYTES_AT_ONCE:
            yield batch
            batch = []
            size = 0
    yield batch


def describe_domains(summary: Mapping[str, Any]) -> str:
    """A `domains_summary` in words."""
    more = summary["count"] - len(summary["first"])
    return printable(f"domain {' or '.join(summary['first'])}") + (f" or {more:,} more" if more > 0 else "")


def read_sites(options: RecordFilters, emit: OnEvent) -> Sites:
    """Reads the files that the options name, unless they are unchanged since the last call."""
    if not (options.domains or options.lists):
        return Sites()
    stamps = tuple(map(file_stamp, options.lists))
    sites, notices = _read_sites(options.domains, options.domains_from, options.exclude, stamps)
    for notice in notices:
        emit(Notice(notice))
    return sites


@functools.lru_cache(maxsize=2)
def _read_sites(
    domains: tuple[str, ...], domains_from: tuple[str, ...], exclude: tuple[str, ...], stamps: object
) -> tuple[Sites, list[str]]:
    from cc_dagster.crawls.exclusions import Exclusions

    notices: list[str] = []
    listed = listed_places(domains_from, DOMAINS, notices.append)
    places = Places.of(chain(named_places(domains=domains), listed))
    exclusions = Exclusions.read(exclude)
    return Sites(places, exclusions), notices + exclusions.notices
