"""What every kind of sources has to do: name its archives, and give the lacking ones to the loop."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.reports.download import Report
from cc_dagster.core.wording import human_size, plural
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.jobs.job import Plan, Run
from cc_dagster.jobs.news.follower import NewsFollower
from cc_dagster.sources.loop import Loop
from cc_dagster.sources.reader import Captures
from cc_dagster.store.base import Store
from cc_dagster.store.targets import Target


class Amount(NamedTuple):
    files: int = 0
    bytes: int = 0

    @classmethod
    def of(cls, sizes: Collection[int | None]) -> "Amount":
        return cls(len(sizes), sum(filter(None, sizes)))

    def __str__(self) -> str:
        return f"{plural(self.files, 'source')} ({human_size(self.bytes)})"


@dataclass(frozen=True, kw_only=True)
class Supplied:
    """What the sources turned out to be, once the loop has had every one that was not finished.

    Attributes:
        files: The `path`, `size` and `sha256` of the sources, those that were done before included.
        about: Metadata for the snapshot: `origin`, `crawl`, `subset`, `selection` and `files_listed`.
        failures: Why each wanted source could not be had, by key.
        missing: Why each source is missing that the user allowed to be.
        download: The report of the download, if there was one.
        to_download_again: Discarded sources that this run needs.
        advice: What the user can do about the sources that are not there.
    """

    files: pa.Table
    about: Mapping[str, Any]
    failures: Mapping[str, str] = field(default_factory=dict)
    missing: Mapping[str, str] = field(default_factory=dict)
    download: Report | None = None
    to_download_again: Amount = field(default_factory=Amount)
    advice: str = ""


class Sources(ABC):
    """The archives of one crawl and subset that a job reads."""

    selected = 0  # how many are wanted, once that is known
    files_listed = 0
    follower: NewsFollower | None = None  # the command that asks, should these be news
    is_result_when_empty = False  # whether having none gives an empty snapshot

    @property
    def spares_discarded(self) -> bool:
        """Whether a discarded source is left alone once it is finished."""
        return False

    @property
    def follows_the_news(self) -> bool:
        """Whether these are the days `new`, for which a finished source is never downloaded again."""
        return False

    @property
    def flags(self) -> list[str]:
        """How a command line asks for such sources, apart from the selection."""
        return []

    def reads(self, crawl_subset: CrawlSubset) -> list[Target]:
        return [Target("download", *crawl_subset)]

    def captures(self, key: str) -> Captures:
        """For a source that holds copies of records, where Common Crawl keeps them. Runs in a thread."""
        return {}

    @abstractmethod
    async def plan(self, store: Store, crawl_subset: CrawlSubset, run: Run) -> Plan: ...

    @abstractmethod
    async def supply(self, plan: Plan, loop: Loop) -> Supplied:
        """Have `loop.finished` survey the keys, and then have the loop read each source that it lacks."""


def without(files: pa.Table, keys: Collection[str]) -> pa.Table:
    return files.filter(pc.invert(pc.is_in(files["path"], pa.array(keys, pa.string())))) if keys else files
