"""The sensor that adds new crawls as partitions, and marks corpora as stale."""

import contextlib
from collections.abc import Iterator, Sequence

import dagster as dg

from cc_dagster.core.errors import CommonCrawlError
from cc_dagster.core.settings import Settings
from cc_dagster.orchestration.assets.catalog import (
    add_partitions,
    catalog_observation,
    describe_catalog,
    read_catalog,
)
from cc_dagster.orchestration.automation.chain import Collector
from cc_dagster.orchestration.namespace import Namespace


def discovery_sensor(namespace: Namespace, collectors: Sequence[Collector]) -> dg.SensorDefinition:
    @dg.sensor(
        name=namespace.name("discovery"),
        description="Adds new crawls as partitions, and downloads nothing. It asks the catalog every "
        "8 hours, and within minutes after a failure.",
        default_status=dg.DefaultSensorStatus.RUNNING,
        minimum_interval_seconds=60,
        required_resource_keys={namespace.resource_key},
    )
    def discovery(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        settings = namespace.resource(context).settings()
        catalog = read_catalog(settings)
        add_partitions(context, catalog)
        # The asset's page shows each failed request, and the answer that ends them.
        failures = str(catalog.failures_in_a_row)
        observed = [catalog_observation(namespace, catalog)] if failures != (context.cursor or "0") else []
        marks = _stale_marks(context.instance, settings, collectors)
        return dg.SensorResult(
            skip_reason=describe_catalog(catalog), cursor=failures, asset_events=[*observed, *marks]
        )

    return discovery


def _stale_marks(
    instance: dg.DagsterInstance, settings: Settings, collectors: Sequence[Collector]
) -> Iterator[dg.AssetMaterialization]:
    """Made here, because the automation sensor may be off."""
    for collector in collectors:
        with contextlib.suppress(CommonCrawlError):  # it cannot be built yet, so it is not stale
            token = collector.wanted_build(instance, settings)
            if token and (mark := collector.stale_mark(instance, token)):
                yield mark
