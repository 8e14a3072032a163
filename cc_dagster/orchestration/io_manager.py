"""Handing a materialization's Snapshot, or its Corpus, to downstream assets."""

from collections.abc import Callable, Mapping
from typing import Any, get_origin

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.settings import Settings
from cc_dagster.corpora.versions import Versions
from cc_dagster.orchestration.failures import as_failure
from cc_dagster.orchestration.partitions import crawl_of
from cc_dagster.orchestration.recorded import (
    latest_materialization,
    latest_materializations,
    require_sound_files,
)
from cc_dagster.store import open_store
from cc_dagster.store.base import storage_errors
from cc_dagster.store.snapshot import Snapshot, combine, snapshot_of_run


def snapshot_io_manager(resource_key: str) -> dg.IOManagerDefinition:
    """It reaches the destination with the settings of the CommonCrawlResource under this key."""
    return dg.IOManagerDefinition(
        lambda context: SnapshotIOManager(getattr(context.resources, resource_key).settings),
        required_resource_keys={resource_key},
    )


class SnapshotIOManager(dg.IOManager):
    def __init__(self, make_settings: Callable[[], Settings]) -> None:
        self._make_settings = make_settings

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """The snapshot is stored already, and the materialization's metadata says where."""

    def load_input(self, context: dg.InputContext) -> Snapshot | dict[str, Snapshot] | Corpus:
        with as_failure():
            if not context.has_asset_partitions:
                return self._load_corpus(context.instance, context.asset_key)
            snapshots = self._load_partitions(context)
            wanted = context.dagster_type.typing_type
            if (get_origin(wanted) or wanted) in (dict, Mapping):
                return snapshots
            if len(snapshots) == 1:
                return snapshots.popitem()[1]
            return combine(list(snapshots.values())) if wanted is Snapshot else snapshots

    def _load_corpus(self, instance: dg.DagsterInstance, asset: dg.AssetKey) -> Corpus:
        found = latest_materialization(instance, asset, None)
        if not found:
            raise InputError(f"{asset.to_user_string()} is not materialized. Materialize it first.")
        corpus = Corpus(**found["corpus"])
        store = open_store(found["destination"], self._make_settings())
        with storage_errors(store):
            if not Versions(store, corpus.name).is_whole(found["data_version"]):
                raise InputError(
                    f"{corpus.location} was removed or is damaged. "
                    f"Materialize {asset.to_user_string()} again."
                )
        return corpus

    def _load_partitions(self, context: dg.InputContext) -> dict[str, Snapshot]:
        asset = context.asset_key
        settings = self._make_settings()
        snapshots = {}
        for key, found in latest_materializations(
            context.instance, asset, context.asset_partition_keys
        ).items():
            require_sound_files(asset, key, found, settings)
            snapshots[key] = snapshot_of_run(
                found["destination"], found["data_version"], crawl_of(key), found["files_listed"], settings
            )
        return snapshots
