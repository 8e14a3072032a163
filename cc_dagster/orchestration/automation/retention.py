"""`keep_last`: the sensor and the job that remove older crawls."""

import hashlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import dagster as dg

from cc_dagster.api.inventory import take_inventory
from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import human_size, plural
from cc_dagster.inventory.retention import remove_snapshots
from cc_dagster.orchestration.automation.chain import Collector
from cc_dagster.orchestration.automation.products import Materialization, Product, history_of
from cc_dagster.orchestration.automation.runs import runs_under_way, start_of_run
from cc_dagster.orchestration.automation.schedules import open_months
from cc_dagster.orchestration.failures import as_failure
from cc_dagster.orchestration.namespace import Namespace
from cc_dagster.orchestration.resource import CommonCrawlResource
from cc_dagster.store import open_store
from cc_dagster.store.base import storage_errors
from cc_dagster.store.snapshot_files import read_snapshot, retired_versions, stored_versions
from cc_dagster.store.targets import removed_targets


class _Expired(NamedTuple):
    product: Product
    partition: str


def retention_sensor(
    namespace: Namespace, products: Sequence[Product], collectors: Sequence[Collector], keep: int
) -> dg.SensorDefinition:
    description = f"Removes each asset's older crawls once it has {plural(keep, 'newer crawl')}."

    @dg.op(name=namespace.name("keep_last"), required_resource_keys={namespace.resource_key})
    def keep_last(context: dg.OpExecutionContext) -> None:
        with as_failure():
            retention = _Retention(context.instance, namespace.resource(context), products, collectors, keep)
            for expired in retention.expired():
                retention.remove(expired, context)

    @dg.job(name=namespace.name("remove_old_crawls"), description=description)
    def job() -> None:
        keep_last()

    @dg.sensor(
        name=namespace.name("keep_last"),
        description=description,
        job=job,
        default_status=dg.DefaultSensorStatus.RUNNING,
        minimum_interval_seconds=60,
        required_resource_keys={namespace.resource_key},
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        retention = _Retention(context.instance, namespace.resource(context), products, collectors, keep)
        names = ", ".join(f"{one.product.name} {one.partition}" for one in retention.expired())
        if not names:
            return dg.SkipReason("No crawl is due to be removed.")
        # What a run spares, or fails to remove, is tried again once a day.
        return dg.RunRequest(f"{datetime.now(UTC):%F} {hashlib.sha256(names.encode()).hexdigest()[:12]}")

    return sensor


class _Retention:
    def __init__(
        self,
        instance: dg.DagsterInstance,
        resource: CommonCrawlResource,
        products: Sequence[Product],
        collectors: Sequence[Collector],
        keep: int,
    ) -> None:
        self._instance, self._collectors, self._keep = instance, collectors, keep
        self._store = store = open_store(resource.destination, resource.settings())
        removed = removed_targets(store)
        stored = set(stored_versions(store, "tree")) - retired_versions(store)
        self._held: dict[Product, dict[str, Materialization]] = {
            product: {
                key: latest
                for key, (latest, *_) in product.histories(instance).items()
                if latest.destination == store.root
                and latest.version in stored
                and not product.is_among(removed, key, latest)
            }
            for product in products
        }

    def expired(self) -> Iterator[_Expired]:
        for product, held in self._held.items():
            keys = list(held)
            last_completed = max((held[key].time for key in keys[-self._keep :]), default=0)
            for key in keys[: -self._keep]:
                # An old crawl that was just fetched by hand stays until the next one is complete.
                if held[key].time < last_completed and not self._is_in_use(product, key):
                    yield _Expired(product, key)

    def remove(self, expired: _Expired, context: dg.OpExecutionContext) -> None:
        product, partition = expired
        history = history_of(self._instance, product.asset, partition)
        runs = [one for one in history if one.destination == self._store.root]
        versions = {one.version for one in runs if self._made_its_snapshot(one)} - self._used_by_others(
            expired
        )
        targets = {product.target(partition, one) for one in runs if one.version in versions}
        if not targets:
            context.log.info(f"Left {product.name} {partition}: something else fetched it, or also uses it.")
            return
        with storage_errors(self._store):
            removal = remove_snapshots(take_inventory(self._store, "tree"), targets, versions)
        for name, reason in removal.spared.items():
            context.log.info(f"Left {name}: {reason}.")
        if not removal.removed:
            return
        summary = f"Removed {plural(removal.files, 'file')}, {human_size(removal.bytes)}, for keep_last."
        context.log.info(f"{product.name} {partition}: {summary}")
        metadata = {"summary": summary, "state": "removed"}
        context.log_event(dg.AssetObservation(product.asset, "Removed.", metadata, partition))

    def _is_in_use(self, product: Product, partition: str) -> bool:
        if product.series.lists_grow and partition in open_months():
            return True
        for collector in self._collectors:
            if product in collector.sources and partition in collector.reads(product, [*self._held[product]]):
                return True
        return any(any(runs_under_way(self._instance, one.asset, partition)) for one in self._held)

    def _made_its_snapshot(self, made: Materialization) -> bool:
        """False if the run only found what someone had fetched before."""
        try:
            created = read_snapshot(self._store, "tree", made.version)[1]["created_at"]
        except InputError:
            return False
        started = start_of_run(self._instance, made.run_id) or made.time
        return datetime.fromisoformat(created).timestamp() >= int(started)

    def _used_by_others(self, expired: _Expired) -> set[str]:
        """A second instance with the same destination and selection has the very same snapshot."""
        return {
            latest.version
            for asset in self._instance.get_asset_keys()
            if asset != expired.product.asset
            and (latest := next(history_of(self._instance, asset, expired.partition), None))
            and latest.destination == self._store.root
        }
