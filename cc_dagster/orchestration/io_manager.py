"""Handing a materialization's Snapshot to downstream assets."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_origin

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.orchestration.monitor import as_failure
from cc_dagster.orchestration.partitions import crawl_of
from cc_dagster.store.snapshot import Snapshot, combine, snapshot_of_run


def materializations(
    instance: dg.DagsterInstance, asset: dg.AssetKey, partition: str, limit: int
) -> Iterator[dict[str, Any]]:
    """The metadata of a partition's materializations, newest first."""
    wanted = dg.AssetRecordsFilter(asset, asset_partitions=[partition])
    for record in instance.fetch_materializations(wanted, limit).records:
        if (found := record.asset_materialization) and "data_version" in found.metadata:
            yield {name: entry.value for name, entry in found.metadata.items()}


def latest_materializations(
    instance: dg.DagsterInstance, asset: dg.AssetKey, partitions: Sequence[str]
) -> dict[str, dict[str, Any]]:
    found = {key: next(materializations(instance, asset, key, 1), {}) for key in sorted(partitions)}
    if (lacking := [key for key, metadata in found.items() if not metadata]) or not found:
        names = ", ".join(lacking[:5]) + (f" and {len(lacking) - 5} more" if len(lacking) > 5 else "")
        pin = ", or pin this input to the crawls you want with SpecificPartitionsPartitionMapping"
        raise InputError(
            f"{asset.to_user_string()} is not materialized for {names or 'any crawl'}. "
            f"Materialize it first{pin if len(found) != 1 else ''}."
        )
    return found


class SnapshotIOManager(dg.IOManager):
    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """The snapshot is stored already, and the materialization's metadata says where."""

    def load_input(self, context: dg.InputContext) -> Snapshot | dict[str, Snapshot]:
        wanted = context.dagster_type.typing_type
        with as_failure():
            found = latest_materializations(context.instance, context.asset_key, context.asset_partition_keys)
            snapshots = {
                key: snapshot_of_run(
                    run["destination"], run["data_version"], crawl_of(key), run["files_listed"]
                )
                for key, run in found.items()
            }
            if (get_origin(wanted) or wanted) in (dict, Mapping):
                return snapshots
            if len(snapshots) == 1:
                return snapshots.popitem()[1]
            return combine(list(snapshots.values())) if wanted is Snapshot else snapshots
