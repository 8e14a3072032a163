"""Our partitioned assets, as the schedules, the sensors and the corpora see them."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

import dagster as dg

from cc_dagster.crawls.series import Series
from cc_dagster.orchestration.namespace import partitions_of
from cc_dagster.orchestration.partitions import crawl_of
from cc_dagster.orchestration.recorded import Materialization, history_of
from cc_dagster.orchestration.removals import Removals
from cc_dagster.store.targets import Kind, Target

_RECENT = 50
_NAME_KEYS = {"extract": "recipe", "pages": "query"}


@dataclass(frozen=True)
class Product:
    """One of our partitioned assets, and what it stores. `subset` is that of its files or its sources."""

    asset: dg.AssetKey
    series: Series
    kind: Kind
    subset: str | None
    table: str | None = None

    @property
    def name(self) -> str:
        return self.asset.path[-1]

    def histories(self, instance: dg.DagsterInstance) -> dict[str, list[Materialization]]:
        """The recent history of each materialized partition, from the oldest partition to the newest."""
        partitions = partitions_of(self.series)
        keys = sorted(partitions.get_partition_keys(dynamic_partitions_store=instance))
        statuses = instance.get_status_by_partition(self.asset, keys, partitions)
        touched = keys if statuses is None else [key for key in keys if statuses.get(key)]
        recent = {key: [*islice(history_of(instance, self.asset, key), _RECENT)] for key in touched}
        return {key: history for key, history in recent.items() if history}

    def partitions_among(self, targets: Collection[Target]) -> list[str]:
        crawls = {one.crawl or "" for one in targets if (one.kind, one.subset) == (self.kind, self.subset)}
        own = (crawl for crawl in crawls if self.series.id_pattern.fullmatch(crawl))
        return sorted(crawl.removeprefix("CC-NEWS-") for crawl in own)

    def target(self, partition: str, made: Materialization | None) -> Target:
        """What the partition stores. Only a materialization can tell its recipe or its query."""
        name = made.metadata.get(_NAME_KEYS.get(self.kind, "")) if made else None
        return Target(self.kind, crawl_of(partition), self.subset, self.table or name)

    def is_among(self, removed: Removals, partition: str, made: Materialization | None) -> bool:
        return removed.cover(self.target(partition, made), made.version if made else None)
