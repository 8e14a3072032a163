"""The sensor that adds new crawls as partitions, and keeps what the UI shows true."""

from collections.abc import Iterator, Sequence

import dagster as dg

from cc_dagster.core.errors import CommonCrawlError
from cc_dagster.core.wording import printable
from cc_dagster.orchestration.assets.catalog import (
    add_partitions,
    catalog_observation,
    describe_catalog,
    read_catalog,
)
from cc_dagster.orchestration.assets.corpus_inputs import CorpusInputs
from cc_dagster.orchestration.assets.stale_documents import DocumentsAsset
from cc_dagster.orchestration.automation.retention import unnoted_removals
from cc_dagster.orchestration.namespace import Namespace
from cc_dagster.orchestration.products import Product
from cc_dagster.orchestration.resource import CommonCrawlResource, destination_of


def discovery_sensor(
    namespace: Namespace, products: Sequence[Product], derived: Sequence[DocumentsAsset | CorpusInputs]
) -> dg.SensorDefinition:
    @dg.sensor(
        name=namespace.name("discovery"),
        description="Adds new crawls as partitions, and notes stale assets and removed partitions. It "
        "downloads nothing. It asks the catalog every 8 hours, and within minutes after a failure.",
        default_status=dg.DefaultSensorStatus.RUNNING,
        minimum_interval_seconds=30,
        required_resource_keys={namespace.resource_key},
    )
    def discovery(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        resource = namespace.resource(context)
        catalog = read_catalog(resource.settings())
        add_partitions(context, catalog)
        # The asset's page shows each failed request, and the answer that ends them.
        failures = str(catalog.failures_in_a_row)
        observed = [catalog_observation(namespace, catalog)] if failures != (context.cursor or "0") else []
        marks = _changes(context, resource, products, derived)
        return dg.SensorResult(
            skip_reason=describe_catalog(catalog), cursor=failures, asset_events=[*observed, *marks]
        )

    return discovery


def _changes(
    context: dg.SensorEvaluationContext,
    resource: CommonCrawlResource,
    products: Sequence[Product],
    derived: Sequence[DocumentsAsset | CorpusInputs],
) -> Iterator[dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation]:
    """The events for what is stale or removed. The automation sensor cannot note them, as it may be off."""
    try:
        store = destination_of(resource)
        yield from unnoted_removals(context.instance, store, products)
        for asset in derived:
            yield from asset.stale_marks(context.instance, store)
    except (CommonCrawlError, OSError) as error:
        context.log.warning(f"Could not look at the destination: {printable(error)}")
