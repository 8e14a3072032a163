"""The sensor that adds new crawls as partitions."""

import dagster as dg

from cc_dagster.orchestration.assets.catalog import discover
from cc_dagster.orchestration.namespace import Namespace


def discovery_sensor(namespace: Namespace) -> dg.SensorDefinition:
    @dg.sensor(
        name=namespace.name("discovery"),
        description="Adds new crawls as partitions. Asks the catalog every 8 hours, and downloads nothing.",
        default_status=dg.DefaultSensorStatus.RUNNING,
        minimum_interval_seconds=60,
        required_resource_keys={namespace.resource_key},
    )
    def discovery(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        crawls = discover(context, namespace.resource(context))
        return dg.SkipReason(f"{len(crawls)} crawls are known; the newest is {crawls[-1]}.")

    return discovery
