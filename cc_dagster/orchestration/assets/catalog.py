"""The catalog asset, which adds crawls as partitions."""

from typing import Any

import dagster as dg

from cc_dagster.api.crawls import list_crawls
from cc_dagster.core.events import Event, Notice
from cc_dagster.orchestration.monitor import as_failure
from cc_dagster.orchestration.namespace import CODE_VERSION, Namespace
from cc_dagster.orchestration.partitions import add_crawls
from cc_dagster.orchestration.resource import CommonCrawlResource


def discover(context: Any, resource: CommonCrawlResource, *, refresh: bool = False) -> list[str]:
    """Bring the partitions up to date, and return all crawls, oldest first."""

    def warn(event: Event) -> None:
        if isinstance(event, Notice):
            context.log.warning(event.message)

    crawls = list_crawls(refresh=refresh, settings=resource.settings(), on_event=warn)
    if added := add_crawls(context.instance, crawls):
        context.log.info(f"Added {len(added)} crawls as partitions, up to {added[-1]}.")
    return crawls


def catalog_asset(namespace: Namespace) -> dg.AssetsDefinition:
    # No download depends on this asset: if one did, each new crawl would mark the old ones as stale.
    @dg.asset(
        key=namespace.key("catalog"),
        group_name=namespace.group_name,
        description="The list of crawls. Materializing it asks the catalog and adds new partitions.",
        required_resource_keys={namespace.resource_key},
        code_version=CODE_VERSION,
    )
    def catalog(context: dg.AssetExecutionContext) -> dg.MaterializeResult[list[str]]:
        with as_failure():
            crawls = discover(context, namespace.resource(context), refresh=True)
        return dg.MaterializeResult(
            value=crawls,
            metadata={"crawls": len(crawls), "newest": crawls[-1], "oldest": crawls[0]},
            data_version=dg.DataVersion(f"{len(crawls)}:{crawls[-1]}"),
        )

    return catalog
