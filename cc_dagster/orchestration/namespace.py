"""The names and choices of one set of definitions, from which its parts are built."""

from dataclasses import dataclass
from typing import Any

import dagster as dg

from cc_dagster.crawls.selection import Selection
from cc_dagster.crawls.series import MAIN, NEWS, Series
from cc_dagster.orchestration.partitions import crawl_partitions, news_partitions
from cc_dagster.orchestration.resource import CommonCrawlResource

POOL = "common_crawl"
EXTRACTION_POOL = "common_crawl_extraction"
# Constant, so that a new release does not mark every partition as stale.
CODE_VERSION = "1"


def partitions_of(series: Series) -> dg.PartitionsDefinition[str]:
    return crawl_partitions if series.is_in_catalog else news_partitions


@dataclass(frozen=True)
class Namespace:
    prefix: tuple[str, ...]
    group_name: str
    cron_schedule: str

    @property
    def resource_key(self) -> str:
        return "_".join(self.prefix)

    @property
    def io_manager_key(self) -> str:
        return self.name("io_manager")

    def name(self, suffix: str) -> str:
        return f"{self.resource_key}_{suffix}"

    def key(self, name: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, name])

    def resource(self, context: Any) -> CommonCrawlResource:
        resource: CommonCrawlResource = getattr(context.resources, self.resource_key)
        return resource


@dataclass(frozen=True)
class DownloadSpec:
    """One download asset. `name` is a subset in Common Crawl's spelling, or "news"."""

    name: str
    selection: Selection

    @property
    def series(self) -> Series:
        return NEWS if self.name == "news" else MAIN

    @property
    def subset(self) -> str:
        return self.name if self.name in self.series.subsets else self.series.subsets[0]

    @property
    def asset_name(self) -> str:
        return self.name.replace("-", "_")

    @property
    def partitions(self) -> dg.PartitionsDefinition[str]:
        return partitions_of(self.series)

    @property
    def documents_name(self) -> str:
        return "documents" if self.series is MAIN else f"{self.name}_documents"


@dataclass(frozen=True, kw_only=True)
class AssetOptions:
    """What applies to every kind of asset."""

    shards: int = 1
    allow_missing: bool = False
    retry_policy: dg.RetryPolicy | None = None
    corpus_exclusions: tuple[str, ...] = ()  # the files whose pages no preview shows
