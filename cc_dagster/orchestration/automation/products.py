"""Our assets as the schedules and sensors see them, and their materializations."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import dagster as dg

from cc_dagster.crawls.series import Series
from cc_dagster.orchestration.namespace import partitions_of
from cc_dagster.orchestration.partitions import crawl_of
from cc_dagster.store.targets import Kind, Target

_PAGE_SIZE = 50
_NAME_KEYS = {"extract": "recipe", "pages": "query"}


@dataclass(frozen=True)
class Materialization:
    metadata: dict[str, Any]
    time: float
    run_id: str

    @property
    def version(self) -> str:
        return str(self.metadata["data_version"])

    @property
    def destination(self) -> str:
        return str(self.metadata.get("destination"))

    def is_same_as(self, other: "Materialization") -> bool:
        return (self.version, self.destination) == (other.version, other.destination)


def history_of(
    instance: dg.DagsterInstance, asset: dg.AssetKey, partition: str | None
) -> Iterator[Materialization]:
    """Newest first. One that a user reported by hand names no snapshot, and is left out."""
    wanted = dg.AssetRecordsFilter(asset, asset_partitions=[partition] if partition else None)
    page = None
    while page is None or page.has_more:
        page = instance.fetch_materializations(wanted, _PAGE_SIZE, page.cursor if page else None)
        for record in page.records:
            if (found := record.asset_materialization) and "data_version" in found.metadata:
                metadata = {name: entry.value for name, entry in found.metadata.items()}
                yield Materialization(metadata, record.timestamp, record.run_id)


@dataclass(frozen=True)
class Product:
    """One of our partitioned assets, and what it stores. `subset` is that of its files or its sources."""

    asset: dg.AssetKey
    series: Series
    kind: Kind
    subset: str | None

    @property
    def name(self) -> str:
        return self.asset.path[-1]

    def histories(self, instance: dg.DagsterInstance) -> dict[str, list[Materialization]]:
        """The recent history of each materialized partition, from the oldest partition to the newest."""
        partitions = partitions_of(self.series)
        keys = sorted(partitions.get_partition_keys(dynamic_partitions_store=instance))
        statuses = instance.get_status_by_partition(self.asset, keys, partitions)
        touched = keys if statuses is None else [key for key in keys if statuses.get(key)]
        recent = {key: [*islice(history_of(instance, self.asset, key), _PAGE_SIZE)] for key in touched}
        return {key: history for key, history in recent.items() if history}

    def target(self, partition: str, made: Materialization | None) -> Target:
        """Only a materialization can tell the recipe or the query."""
        name = made.metadata.get(_NAME_KEYS.get(self.kind, "")) if made else None
        return Target(self.kind, crawl_of(partition), self.subset, name)

    def is_among(self, removed: Collection[Target], partition: str, made: Materialization | None) -> bool:
        ours = self.target(partition, made)
        return any(one[:3] == ours[:3] and ours.name in (None, one.name) for one in removed)
