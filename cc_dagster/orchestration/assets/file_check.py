"""The asset check that rehashes stored files."""

import dagster as dg

from cc_dagster.core.concurrency import run_blocking
from cc_dagster.crawls.series import series_of
from cc_dagster.mirror.verification import rehash_files
from cc_dagster.orchestration.failures import as_failure
from cc_dagster.orchestration.metadata.values import failures_table
from cc_dagster.orchestration.namespace import DownloadSpec, Namespace
from cc_dagster.orchestration.partitions import crawl_of
from cc_dagster.store import open_store
from cc_dagster.store.manifest import all_manifests


def files_check(namespace: Namespace, spec: DownloadSpec) -> dg.AssetChecksDefinition:
    @dg.asset_check(
        asset=namespace.key(spec.asset_name),
        name="files_match_manifest",
        description="Rehashes the run's partition, or all when run alone. The next run repairs damage.",
        required_resource_keys={namespace.resource_key},
    )
    def check(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
        resource, partition = namespace.resource(context), context.run.tags.get("dagster/partition")
        with as_failure():
            store = open_store(resource.destination, resource.settings())
            manifests = {
                crawl: manifest
                for (crawl, subset), manifest in all_manifests(store, "tree").items()
                if (subset, series_of(crawl)) == (spec.subset, spec.series)
                and (partition is None or crawl == crawl_of(partition))
            }
            result = run_blocking(lambda emit: rehash_files(store, manifests.values()))
        return dg.AssetCheckResult(
            passed=not result.damaged,
            metadata={
                "crawls": ", ".join(manifests),
                "files_checked": result.files_checked,
                "files_damaged": len(result.damaged),
                "damaged": failures_table(result.damaged),
            },
        )

    return check
