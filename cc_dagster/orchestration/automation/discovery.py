"""The sensor that adds new crawls as partitions."""

import dagster as dg

from cc_dagster.orchestration.assets.catalog import (
    add_partitions,
    catalog_observation,
    describe_catalog,
    read_catalog,
)
from cc_dagster.orchestration.namespace import Namespace


def discovery_sensor(namespace: Namespace) -> dg.SensorDefinition:
    @dg.sensor(
        name=namespace.name("discovery"),
        description="Adds new crawls as partitions, and downloads nothing. It asks the catalog every "
        "8 hours, and within minutes after a failure.",
        default_status=dg.DefaultSensorStatus.RUNNING,
        minimum_interval_seconds=60,
        required_resource_keys={namespace.resource_key},
    )
    def discovery(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        catalog = read_catalog(namespace.resource(context).settings())
        add_partitions(context, catalog)
        # The asset's page shows each failed request, and the answer that ends them.
        failures = str(catalog.failures_in_a_row)
        is_news = failures != (context.cursor or "0")
        return dg.SensorResult(
            skip_reason=describe_catalog(catalog),
            cursor=failures,
            asset_events=[catalog_observation(namespace, catalog)] if is_news else [],
        )

    return discovery
