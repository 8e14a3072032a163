"""`keep_last`, which removes older crawls, and how a removed partition says that it is gone."""

import hashlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import dagster as dg

from cc_dagster.api.inventory import take_inventory
from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import human_size, plural
from cc_dagster.inventory.retention import remove_snapshots
from cc_dagster.orchestration.assets.corpus_inputs import CorpusInputs
from cc_dagster.orchestration.automation.runs import runs_under_way, start_of_run
from cc_dagster.orchestration.automation.schedules import open_months
from cc_dagster.orchestration.failures import as_failure
from cc_dagster.orchestration.namespace import Namespace
from cc_dagster.orchestration.products import Product
from cc_dagster.orchestration.recorded import Materialization, history_of, latest_observation
from cc_dagster.orchestration.removals import Removals
from cc_dagster.orchestration.resource import CommonCrawlResource, destination_of
from cc_dagster.store.base import Store, storage_errors
from cc_dagster.store.snapshot_files import present_version, read_snapshot, stored_versions

# The numbers from which one reads what a partition holds.
_AMOUNTS = """dagster/partition_row_count size_gb bytes_stored files_selected files_downloaded files_skipped
    files_adopted sources_selected sources_extracted sources_skipped documents_kept pages hosts
    sources_scanned records_scanned rows""".split()


class _Expired(NamedTuple):
    product: Product
    partition: str


def retention_sensor(
    namespace: Namespace, products: Sequence[Product], corpora: Sequence[CorpusInputs], keep: int
) -> dg.SensorDefinition:
    description = f"Removes each asset's older crawls once it has {plural(keep, 'newer crawl')}."

    @dg.op(name=namespace.name("keep_last"), required_resource_keys={namespace.resource_key})
    def keep_last(context: dg.OpExecutionContext) -> None:
        with as_failure():
            retention = _Retention(context.instance, namespace.resource(context), products, corpora, keep)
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
        retention = _Retention(context.instance, namespace.resource(context), products, corpora, keep)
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
        corpora: Sequence[CorpusInputs],
        keep: int,
    ) -> None:
        self._instance = instance
        self._corpora = corpora
        self._keep = keep
        self._store = store = destination_of(resource)
        removed = Removals(store)
        stored = set(stored_versions(store, "tree"))
        self._held: dict[Product, dict[str, Materialization]] = {
            product: {
                key: latest
                for key, (latest, *_) in product.histories(instance).items()
                if latest.destination == store.root
                and present_version(store, "tree", latest.version) in stored
                and not product.is_among(removed, key, latest)
            }
            for product in products
        }

    def expired(self) -> Iterator[_Expired]:
        for product, held in self._held.items():
            keys = list(held)
            last_completed = max(
                (self._first_completed(product, key) for key in keys[-self._keep :]), default=0
            )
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
            present = {present_version(self._store, "tree", version) for version in versions}
            removal = remove_snapshots(take_inventory(self._store, "tree"), targets, present)
        for name, reason in removal.spared.items():
            context.log.info(f"Left {name}: {reason}.")
        if not removal.removed:
            return
        summary = f"Removed {plural(removal.files, 'file')}, {human_size(removal.bytes)}, for keep_last."
        context.log.info(f"{product.name} {partition}: {summary}")
        context.log_event(_removal(product, partition, self._held[product][partition], summary))

    def _first_completed(self, product: Product, partition: str) -> float:
        history = history_of(self._instance, product.asset, partition, oldest_first=True)
        return next(one.time for one in history if one.destination == self._store.root)

    def _is_in_use(self, product: Product, partition: str) -> bool:
        if product.series.lists_grow and partition in open_months():
            return True
        for corpus in self._corpora:
            if product in corpus.sources and partition in corpus.reads(product, [*self._held[product]]):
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
        others = set(self._instance.get_asset_keys()) - {expired.product.asset}
        latest = (next(history_of(self._instance, asset, expired.partition), None) for asset in others)
        return {made.version for made in latest if made and made.destination == self._store.root}


def unnoted_removals(
    instance: dg.DagsterInstance, store: Store, products: Sequence[Product]
) -> Iterator[dg.AssetObservation]:
    """An observation for each partition that `cc-dagster remove` took away, and that does not say so yet."""
    removed = Removals(store)
    for product in products:
        for partition in product.partitions_among(removed.targets):
            latest = next(history_of(instance, product.asset, partition), None)
            if latest and latest.destination == store.root and product.is_among(removed, partition, latest):
                noted = latest_observation(instance, product.asset, partition, "state", latest.time)
                if noted.get("state") != "removed":
                    yield _removal(product, partition, latest, "Removed from the destination.")


def _removal(product: Product, partition: str, made: Materialization, summary: str) -> dg.AssetObservation:
    """The UI shows its values in place of the materialization's, and no automation reacts to it."""
    amounts = {name: type(made.metadata[name])(0) for name in _AMOUNTS if name in made.metadata}
    metadata = {"summary": summary, "state": "removed", "coverage": "none, since it was removed", **amounts}
    return dg.AssetObservation(product.asset, "Removed.", metadata, partition)
