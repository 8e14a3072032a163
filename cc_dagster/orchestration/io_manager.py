"""Handing a materialization's Snapshot to downstream assets."""

from collections.abc import Mapping
from typing import Any, get_origin

import dagster as dg

from cc_dagster.orchestration.failures import as_failure
from cc_dagster.orchestration.partitions import crawl_of
from cc_dagster.orchestration.recorded import latest_materializations, materializations as materializations
from cc_dagster.store.snapshot import Snapshot, combine, snapshot_of_run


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
