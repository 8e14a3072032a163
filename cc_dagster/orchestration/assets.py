"""The catalog asset, the download assets, and their check."""

import warnings
from typing import Any

import dagster as dg

from cc_dagster.crawls.ids import is_news
from cc_dagster.crawls.keys import Group
from cc_dagster.library import list_crawls
from cc_dagster.mirror.inspection import verify_files
from cc_dagster.mirror.operations import fetch_into
from cc_dagster.orchestration.blueprint import POOL, Blueprint, Source
from cc_dagster.orchestration.config import configured_selection, selection_schema
from cc_dagster.orchestration.metadata import Metadata, download_metadata, failures_table
from cc_dagster.orchestration.partitions import add_crawls, crawl_of
from cc_dagster.orchestration.resource import CommonCrawlResource
from cc_dagster.orchestration.watch import Watch, as_failure
from cc_dagster.report import Event, Notice, Report
from cc_dagster.store import open_store
from cc_dagster.store.base import Store
from cc_dagster.store.manifest import all_manifests
from cc_dagster.store.snapshot import Snapshot
from cc_dagster.threads import run_blocking

# Constant, so that a new release does not mark every partition as stale.
CODE_VERSION = "1"

_DESCRIPTIONS = {
    "warc": "Raw HTTP responses (WARC).",
    "wat": "Metadata and links of each page (WAT).",
    "wet": "Plain text of each page (WET).",
    "robotstxt": "The robots.txt responses.",
    "non200responses": "Redirects and error responses.",
    "cc-index": "The URL index (CDX).",
    "cc-index-table": "The URL index as Parquet.",
    "news": "CC-NEWS (WARC), by month.",
}


def discover(context: Any, resource: CommonCrawlResource, *, refresh: bool = False) -> list[str]:
    """Bring the partitions up to date, and return all crawls, oldest first."""

    def warn(event: Event) -> None:
        if isinstance(event, Notice):
            context.log.warning(event.message)

    crawls = list_crawls(refresh=refresh, settings=resource.settings(), on_event=warn)
    if added := add_crawls(context.instance, crawls):
        context.log.info(f"Added {len(added)} crawls as partitions, up to {added[-1]}.")
    return crawls


def catalog_asset(blueprint: Blueprint) -> dg.AssetsDefinition:
    # No download depends on this asset: if one did, each new crawl would mark the old ones as stale.
    @dg.asset(
        key=blueprint.key("catalog"),
        group_name=blueprint.group_name,
        description="The list of crawls. Materializing it asks the catalog and adds new partitions.",
        required_resource_keys={blueprint.resource_key},
        code_version=CODE_VERSION,
    )
    def catalog(context: dg.AssetExecutionContext) -> dg.MaterializeResult[list[str]]:
        with as_failure():
            crawls = discover(context, blueprint.resource(context), refresh=True)
        return dg.MaterializeResult(
            value=crawls,
            metadata={"crawls": len(crawls), "newest": crawls[-1], "oldest": crawls[0]},
            data_version=dg.DataVersion(f"{len(crawls)}:{crawls[-1]}"),
        )

    return catalog


def snapshot_output(store: Store, version: str, metadata: Metadata) -> dg.Output[Snapshot]:
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):  # about data_version
        return dg.Output(
            Snapshot(store.root, version), metadata=metadata, data_version=dg.DataVersion(version)
        )


def download_output(store: Store, group: Group, report: Report, stats: Metadata) -> dg.Output[Snapshot]:
    assert report.data_version
    return snapshot_output(
        store, report.data_version, stats | download_metadata(store, group, report.data_version)
    )


def asset_options(blueprint: Blueprint, source: Source) -> dict[str, Any]:
    """What a download asset has whether or not it is sharded."""
    return {
        "key": blueprint.key(source.asset_name),
        "group_name": blueprint.group_name,
        "description": _DESCRIPTIONS[source.name],
        "partitions_def": source.partitions,
        "code_version": CODE_VERSION,
    }


def download_asset(blueprint: Blueprint, source: Source) -> dg.AssetsDefinition:
    options = asset_options(blueprint, source)

    def download(context: dg.AssetExecutionContext) -> dg.Output[Snapshot]:
        step, resource = context.op_execution_context, blueprint.resource(context)
        with as_failure():
            selection, settings = configured_selection(step.op_config), resource.settings()
            store, watch = open_store(resource.destination, settings), Watch(step, options["key"], selection)
            crawl = crawl_of(context.partition_key)
            report = watch.run(
                lambda emit: fetch_into(
                    store, crawl, source.subset, selection, settings, emit, run_id=step.run_id
                )
            )
            return download_output(store, Group(crawl, source.subset), report, watch.metadata())

    asset: dg.AssetsDefinition = dg.asset(
        **options,
        pool=POOL,
        config_schema=selection_schema(source.selection),
        required_resource_keys={blueprint.resource_key},
        io_manager_key=blueprint.io_manager_key,
    )(download)
    return asset


def files_check(blueprint: Blueprint, source: Source) -> dg.AssetChecksDefinition:
    @dg.asset_check(
        asset=blueprint.key(source.asset_name),
        name="files_match_manifest",
        description="Rehashes the run's partition, or all when run alone. The next run repairs damage.",
        required_resource_keys={blueprint.resource_key},
    )
    def check(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
        resource, partition = blueprint.resource(context), context.run.tags.get("dagster/partition")
        with as_failure():
            store = open_store(resource.destination, resource.settings())
            manifests = {
                crawl: manifest
                for (crawl, subset), manifest in all_manifests(store, "tree").items()
                if (subset, is_news(crawl)) == (source.subset, source.is_news)
                and (partition is None or crawl == crawl_of(partition))
            }
            result = run_blocking(lambda emit: verify_files(store, manifests.values()))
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
