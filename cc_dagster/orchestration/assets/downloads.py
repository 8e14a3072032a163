"""The download assets."""

import warnings
from typing import Any

import dagster as dg

from cc_dagster.core.reports.download import Report
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.mirror.fetching import fetch_into
from cc_dagster.orchestration.config import configured_selection, selection_schema
from cc_dagster.orchestration.metadata.reports import Metadata, download_metadata
from cc_dagster.orchestration.monitor import StepMonitor, as_failure
from cc_dagster.orchestration.namespace import CODE_VERSION, POOL, DownloadSpec, Namespace
from cc_dagster.orchestration.partitions import crawl_of
from cc_dagster.store import open_store
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot import Snapshot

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


def snapshot_output(store: Store, version: str, metadata: Metadata) -> dg.Output[Snapshot]:
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):  # about data_version
        return dg.Output(
            Snapshot(store.root, version), metadata=metadata, data_version=dg.DataVersion(version)
        )


def download_output(
    store: Store, crawl_subset: CrawlSubset, report: Report, stats: Metadata
) -> dg.Output[Snapshot]:
    assert report.data_version
    return snapshot_output(
        store, report.data_version, stats | download_metadata(store, crawl_subset, report.data_version)
    )


def asset_options(namespace: Namespace, spec: DownloadSpec) -> dict[str, Any]:
    """What a download asset has whether or not it is sharded."""
    return {
        "key": namespace.key(spec.asset_name),
        "group_name": namespace.group_name,
        "description": _DESCRIPTIONS[spec.name],
        "partitions_def": spec.partitions,
        "code_version": CODE_VERSION,
    }


def download_asset(namespace: Namespace, spec: DownloadSpec) -> dg.AssetsDefinition:
    options = asset_options(namespace, spec)

    def download(context: dg.AssetExecutionContext) -> dg.Output[Snapshot]:
        step, resource = context.op_execution_context, namespace.resource(context)
        with as_failure():
            selection, settings = configured_selection(step.op_config), resource.settings()
            store, monitor = (
                open_store(resource.destination, settings),
                StepMonitor(step, options["key"], selection),
            )
            crawl = crawl_of(context.partition_key)
            report = monitor.run(
                lambda emit: fetch_into(
                    store, crawl, spec.subset, selection, settings, emit, run_id=step.run_id
                )
            )
            return download_output(store, CrawlSubset(crawl, spec.subset), report, monitor.metadata())

    asset: dg.AssetsDefinition = dg.asset(
        **options,
        pool=POOL,
        config_schema=selection_schema(spec.selection),
        required_resource_keys={namespace.resource_key},
        io_manager_key=namespace.io_manager_key,
    )(download)
    return asset
