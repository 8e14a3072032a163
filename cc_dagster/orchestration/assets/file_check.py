"""The asset check that rehashes stored files."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import dagster as dg

from cc_dagster.api.inventory import take_inventory
from cc_dagster.core.concurrency import run_blocking
from cc_dagster.core.errors import InputError, NewerFormat
from cc_dagster.core.settings import Settings
from cc_dagster.inventory.presence import snapshot_problems
from cc_dagster.inventory.verification import verify_inventory
from cc_dagster.migration import open_destination
from cc_dagster.orchestration.advice import for_dagster
from cc_dagster.orchestration.failures import as_failure
from cc_dagster.orchestration.internals import keep_in_view
from cc_dagster.orchestration.metadata.values import failures_table
from cc_dagster.orchestration.namespace import Namespace
from cc_dagster.orchestration.partitions import crawl_of
from cc_dagster.orchestration.recorded import Recorded, is_removed, latest_materialization, recorded_target
from cc_dagster.store.base import storage_errors
from cc_dagster.store.snapshot_files import present_version, snapshot_path


@dataclass(frozen=True)
class _Soundness:
    """What is known of one partition. `files_checked` is 0 if its files were not rehashed."""

    files_checked: int = 0
    damaged: Mapping[str, str] = field(default_factory=dict)


def files_check(
    namespace: Namespace, name: str, partitions: dg.PartitionsDefinition[str], subset: str | None
) -> dg.AssetChecksDefinition:
    """The check of an asset of files, documents or pages. Pages have no subset."""
    asset = namespace.key(name)

    @dg.asset_check(
        asset=asset,
        name="files_match_manifest",
        description="Rehashes the run's partition, or every partition when it runs alone. "
        "It fails for as long as any partition is known to be damaged.",
        required_resource_keys={namespace.resource_key},
    )
    def check(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
        instance = context.instance
        only = context.run.tags.get("dagster/partition")
        findings = {}
        with as_failure():
            settings = namespace.resource(context).settings()
            for partition in partitions.get_partition_keys(dynamic_partitions_store=instance):
                recorded = latest_materialization(instance, asset, partition)
                if recorded:
                    rehash = only in (None, partition)
                    findings[partition] = _examine(recorded, partition, subset, settings, rehash)
        return keep_in_view(context, _result(findings))

    return check


def _examine(
    recorded: Recorded, partition: str, subset: str | None, settings: Settings, rehash: bool
) -> _Soundness:
    store = open_destination(recorded["destination"], settings, writes=True)
    target = recorded_target(crawl_of(partition), subset, recorded)
    with storage_errors(store):
        if is_removed(store, crawl_of(partition), subset, recorded):
            return _Soundness()
        version = present_version(store, "tree", recorded["data_version"])
        snapshot = snapshot_path("tree", version)
        if store.size(snapshot) is None:
            return _Soundness(
                damaged={store.location(snapshot): "it is missing. Is the destination mounted?"}
            )
        try:
            inventory = take_inventory(store)
            holdings = inventory.of_kind(target.kind, target.crawl)
            if recorded["dagster/partition_row_count"] and all(one.target != target for one in holdings):
                return _Soundness(damaged={f"the manifest of {target}": "it is missing"})
            if not rehash:
                return _Soundness(damaged=snapshot_problems(inventory, version, look_at_files=False))
            found = run_blocking(lambda emit: verify_inventory(inventory, version, target))
        except NewerFormat:
            raise
        except InputError as error:  # a damaged record
            return _Soundness(damaged={store.location(snapshot): str(error)})
    return _Soundness(found.files_checked, found.damaged)


def _result(findings: Mapping[str, _Soundness]) -> dg.AssetCheckResult:
    damaged = {
        path: for_dagster(why) for finding in findings.values() for path, why in finding.damaged.items()
    }
    unsound = ", ".join(partition for partition, finding in findings.items() if finding.damaged)
    advice = f"Materialize {unsound} again to repair the files. `damaged` names them."
    return dg.AssetCheckResult(
        passed=not damaged,
        description=advice if damaged else None,
        metadata={
            "crawls": ", ".join(crawl_of(key) for key, finding in findings.items() if finding.files_checked),
            "files_checked": sum(finding.files_checked for finding in findings.values()),
            "files_damaged": len(damaged),
            "damaged_partitions": unsound,
            "damaged": failures_table(damaged),
        },
    )
