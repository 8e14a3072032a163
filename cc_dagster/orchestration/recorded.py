"""Reading back what earlier runs recorded in Dagster."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg

from cc_dagster.api.inventory import take_inventory
from cc_dagster.core.errors import InputError, NewerFormat
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import some_names
from cc_dagster.crawls.days import NEW
from cc_dagster.crawls.selection import Selection, select
from cc_dagster.inventory.presence import snapshot_problems
from cc_dagster.migration import open_destination
from cc_dagster.orchestration.removals import Removals
from cc_dagster.store.base import Store, storage_errors
from cc_dagster.store.targets import Target

Recorded = Mapping[str, Any]  # a materialization's metadata, as plain values

_PAGE_SIZE = 50


@dataclass(frozen=True)
class Materialization:
    metadata: Recorded
    time: float
    run_id: str
    code_version: str | None

    @property
    def version(self) -> str:
        return str(self.metadata["data_version"])

    @property
    def destination(self) -> str:
        return str(self.metadata["destination"])

    def is_same_as(self, other: "Materialization") -> bool:
        return (self.version, self.destination) == (other.version, other.destination)


def history_of(
    instance: dg.DagsterInstance, asset: dg.AssetKey, partition: str | None, *, oldest_first: bool = False
) -> Iterator[Materialization]:
    """The materializations, newest first, without those reported by hand, which name no snapshot."""
    wanted = dg.AssetRecordsFilter(asset, asset_partitions=[partition] if partition else None)
    page = instance.fetch_materializations(wanted, 1, ascending=oldest_first)  # most callers want no more
    while True:
        for record in page.records:
            found = record.asset_materialization
            if found and {"data_version", "destination"} <= found.metadata.keys():
                code_version = (found.tags or {}).get("dagster/code_version")
                yield Materialization(_plain(found.metadata), record.timestamp, record.run_id, code_version)
        if not page.has_more:
            return
        page = instance.fetch_materializations(wanted, _PAGE_SIZE, page.cursor, oldest_first)


def latest_materialization(
    instance: dg.DagsterInstance, asset: dg.AssetKey, partition: str | None
) -> Recorded:
    """The latest materialization's metadata, which is empty if there is none."""
    return next((made.metadata for made in history_of(instance, asset, partition)), {})


def latest_observation(
    instance: dg.DagsterInstance, asset: dg.AssetKey, partition: str | None, key: str, after: float | None
) -> Recorded:
    """The metadata of the latest observation since that time that has this key, or else nothing."""
    partitions = [partition] if partition else None
    wanted = dg.AssetRecordsFilter(asset, asset_partitions=partitions, after_timestamp=after)
    cursor = None
    while True:
        page = instance.fetch_observations(wanted, _PAGE_SIZE, cursor)
        for record in page.records:
            if record.asset_observation and key in record.asset_observation.metadata:
                return _plain(record.asset_observation.metadata)
        if not page.has_more:
            return {}
        cursor = page.cursor


def _plain(metadata: Mapping[str, dg.MetadataValue[Any]]) -> Recorded:
    return {name: entry.value for name, entry in metadata.items()}


def latest_materializations(
    instance: dg.DagsterInstance, asset: dg.AssetKey, partitions: Sequence[str]
) -> dict[str, Recorded]:
    """Raises InputError unless every partition is materialized."""
    found = {key: latest_materialization(instance, asset, key) for key in sorted(partitions)}
    lacking = [key for key, metadata in found.items() if not metadata]
    if lacking or not found:
        names = some_names(lacking)
        pin = ", or pin this input to the crawls you want with SpecificPartitionsPartitionMapping"
        raise InputError(
            f"{asset.to_user_string()} is not materialized for {names or 'any crawl'}. "
            f"Materialize it first{pin if len(found) != 1 else ''}."
        )
    return found


def recorded_target(crawl: str, subset: str | None, recorded: Recorded) -> Target:
    """What an asset of files, documents, rows or pages stored, under the name by which `remove` knows it."""
    if "table" in recorded:
        return Target("scan", crawl, subset, recorded["table"])
    if "recipe" in recorded:
        return Target("extract", crawl, subset, recorded["recipe"])
    if "query" in recorded:
        return Target("pages", crawl, None, recorded["query"])
    return Target("download", crawl, subset)


def is_removed(store: Store, crawl: str, subset: str | None, recorded: Recorded) -> bool:
    return Removals(store).cover(recorded_target(crawl, subset, recorded), recorded.get("data_version"))


def require_sound_files(asset: dg.AssetKey, partition: str, recorded: Recorded, settings: Settings) -> None:
    """Raises InputError if a file of the materialization is gone or marked as damaged. Reads no data file."""
    store = open_destination(recorded["destination"], settings, writes=False)
    version = recorded["data_version"]
    try:
        with storage_errors(store):
            problems = snapshot_problems(take_inventory(store), version)
    except NewerFormat:
        raise
    except InputError:
        problems = {f"the snapshot {version[:12]}": "it was removed, or its records are damaged"}
    if problems:
        name = asset.to_user_string()
        (path, problem) = min(problems.items())
        more = f", and {len(problems) - 1:,} more" if len(problems) > 1 else ""
        raise InputError(
            f"The partition {partition} of {name} is no longer whole in {store.root}: "
            f"{path} ({problem}){more}. "
            f"Materialize {partition} again, and then this asset."
        )


def removed_partition(asset: dg.AssetKey, partition: str) -> InputError:
    return InputError(
        f"The partition {partition} of {asset.to_user_string()} was removed from the destination. "
        "Materialize it again, or leave it out."
    )


def recorded_selection(recorded: Recorded) -> Selection | None:
    """The selection that a materialization made, or None if it made none of its own."""
    if "selection_values" in recorded:
        return Selection(**recorded["selection_values"])
    if "selection" not in recorded:
        return None
    # Dagster's history can have it only in words, such as "all" or "sample=10, seed=0".
    steps = (step.partition("=") for step in recorded["selection"].split(", ") if step != "all")
    values: dict[str, Any] = {
        name: text if name in ("segment", "part") else int(text) for name, _, text in steps
    }
    return Selection(**values)


def default_run_selection(default: Selection, recorded: Selection | None, listed: Sequence[str]) -> Selection:
    """What a run with the asset's default selection takes: the recorded one, if that has more files."""
    if not recorded or NEW in (default.days, recorded.days):  # those days are not in the list alone
        return default
    if len(select(listed, recorded)) > len(select(listed, default)):
        return recorded
    return default
