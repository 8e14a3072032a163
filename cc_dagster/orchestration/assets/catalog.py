"""The catalog asset, which adds crawls as partitions."""

from typing import Any

import dagster as dg

from cc_dagster.core.concurrency import run_blocking
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import human_duration, plural
from cc_dagster.orchestration.failures import as_failure
from cc_dagster.orchestration.namespace import CODE_VERSION, Namespace
from cc_dagster.orchestration.partitions import add_crawls
from cc_dagster.origin import discovery
from cc_dagster.origin.catalog import Catalog


def read_catalog(settings: Settings, *, refresh: bool = False) -> Catalog:
    return run_blocking(lambda emit: discovery.read_catalog(settings, emit, refresh=refresh))


def add_partitions(context: Any, catalog: Catalog) -> None:
    added = add_crawls(context.instance, catalog.crawls)
    if added:
        context.log.info(f"Added {plural(len(added), 'crawl')} as partitions, up to {added[-1]}.")


def describe_catalog(catalog: Catalog) -> str:
    known = f"The newest of {plural(len(catalog.crawls), 'known crawl')} is {catalog.crawls[-1]}."
    if catalog.trouble:
        return f"{catalog.trouble} {known}"
    return f"{known} The catalog answered {human_duration(catalog.age or 0)} ago."


def catalog_observation(namespace: Namespace, catalog: Catalog) -> dg.AssetObservation:
    description = "The catalog could not be read." if catalog.failure else "The catalog answers again."
    return dg.AssetObservation(namespace.key("catalog"), description, _metadata(catalog))


def _metadata(catalog: Catalog) -> dict[str, Any]:
    crawls = catalog.crawls
    about = {"summary": describe_catalog(catalog), "crawls": len(crawls), "newest": crawls[-1]}
    age = {} if catalog.age is None else {"age_hours": round(catalog.age / 3600, 2)}
    failure = {"error": catalog.failure, "failure_kind": "origin"} if catalog.failure else {}
    return about | {"oldest": crawls[0]} | age | failure


def catalog_asset(namespace: Namespace) -> dg.AssetsDefinition:
    # No download depends on this asset: if one did, each new crawl would mark the old ones as stale.
    @dg.asset(
        key=namespace.key("catalog"),
        group_name=namespace.group_name,
        description="The list of crawls, a few kilobytes. Materializing it asks the catalog and adds new "
        "crawls as partitions.",
        required_resource_keys={namespace.resource_key},
        code_version=CODE_VERSION,
    )
    def catalog(context: dg.AssetExecutionContext) -> dg.MaterializeResult[list[str]]:
        with as_failure():
            found = read_catalog(namespace.resource(context).settings(), refresh=True)
        add_partitions(context, found)
        if found.trouble:
            context.log_event(catalog_observation(namespace, found))
            raise dg.Failure(f"{found.trouble} Its crawls are partitions all the same.", _metadata(found))
        return dg.MaterializeResult(
            value=found.crawls,
            metadata=_metadata(found),
            data_version=dg.DataVersion(f"{len(found.crawls)}:{found.crawls[-1]}"),
        )

    return catalog
