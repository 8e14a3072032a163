"""The sensor that keeps each derived asset up with its sources.

It is a plain sensor. Dagster refuses two automation condition sensors on one asset, so one of ours
would clash with a project's own sensor for all its assets.
"""

import json
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

import dagster as dg

from cc_dagster.orchestration.automation.messages import grouped_by_reason
from cc_dagster.orchestration.automation.products import Materialization, Product, history_of
from cc_dagster.orchestration.automation.runs import (
    reason_to_wait,
    runs_under_way,
    start_of_run,
    was_just_cancelled,
)
from cc_dagster.orchestration.namespace import Namespace
from cc_dagster.orchestration.partitions import crawl_of
from cc_dagster.store import open_store
from cc_dagster.store.holdings import Target
from cc_dagster.store.removals import removed_targets

_Step = tuple[dg.AssetKey, str | None]  # an asset and its partition


@dataclass(frozen=True)
class Follower:
    """An asset whose every partition is built from the same partition of its source."""

    product: Product
    source: Product

    @property
    def asset(self) -> dg.AssetKey:
        return self.product.asset

    @property
    def sources(self) -> Sequence[Product]:
        return [self.source]


@dataclass(frozen=True)
class Collector:
    """An unpartitioned asset. Given the crawls that its sources hold, `choose` names those that it reads."""

    asset: dg.AssetKey
    sources: Sequence[Product]
    choose: Callable[[Sequence[str]], Sequence[str]]


def automation_sensor(
    namespace: Namespace, followers: Sequence[Follower | Collector], on: bool
) -> dg.SensorDefinition:
    jobs = {
        follower.asset: dg.define_asset_job(
            namespace.name(f"automation_{follower.asset.path[-1]}"), [follower.asset]
        )
        for follower in followers
    }

    @dg.sensor(
        name=namespace.name("automation"),
        description=f"Rebuilds {', '.join(key.path[-1] for key in jobs)} wherever the data version of a "
        "source has changed. It starts no download.",
        jobs=list(jobs.values()),
        default_status=dg.DefaultSensorStatus.RUNNING if on else dg.DefaultSensorStatus.STOPPED,
        required_resource_keys={namespace.resource_key},
    )
    def automation(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        cursor = json.loads(context.cursor or "{}")
        since, events = cursor.get("since", time.time()), _latest_events(context.instance, followers)
        if events == cursor.get("settled"):
            return dg.SensorResult(skip_reason=cursor["message"])

        resource = namespace.resource(context)
        tick = _Tick(
            context.instance, since, removed_targets(open_store(resource.destination, resource.settings()))
        )
        for follower in followers:
            if isinstance(follower, Follower):
                tick.consider_partitions(follower)
            else:
                tick.consider_collector(follower)
        reasons = {
            f"{asset.path[-1]} {key or ''}".strip(): reason
            for (asset, key), reason in (tick.waiting | tick.left_alone).items()
        }
        message = grouped_by_reason(reasons) or "Everything is up with its source."
        settled = None if tick.due or tick.waiting else events
        return dg.SensorResult(
            [dg.RunRequest(job_name=jobs[asset].name, partition_key=key) for asset, key in tick.due],
            skip_reason=None if tick.due else message,
            cursor=json.dumps({"since": since, "settled": settled, "message": message}),
        )

    return automation


def _latest_events(instance: dg.DagsterInstance, followers: Sequence[Follower | Collector]) -> dict[str, int]:
    """While these stay the same, a tick need not read each partition's history."""
    assets = {key for one in followers for key in (one.asset, *(source.asset for source in one.sources))}
    return {
        "/".join(asset.path): record.storage_id
        for asset in assets
        for record in instance.fetch_materializations(asset, 1).records
    }


class _Tick:
    """`since` is the time of the sensor's first tick."""

    def __init__(self, instance: dg.DagsterInstance, since: float, removed: Collection[Target]) -> None:
        self._instance, self._since, self._removed = instance, since, removed
        self.due: list[_Step] = []
        self.waiting: dict[_Step, str] = {}
        self.left_alone: dict[_Step, str] = {}

    def consider_partitions(self, follower: Follower) -> None:
        for key, change in self._last_changes(follower.source).items():
            built = next(history_of(self._instance, follower.asset, key), None)
            if built and follower.product.is_among(self._removed, key, built):
                self.left_alone[follower.asset, key] = "removed, so it is not built again."
            else:
                self._consider((follower.asset, key), built, {(follower.source.asset, key): change})

    def consider_collector(self, collector: Collector) -> None:
        held = {
            (source.asset, key): change
            for source in collector.sources
            for key, change in self._last_changes(source).items()
        }
        crawls = {crawl_of(key) for _, key in held}
        chosen, step = collector.choose(sorted(crawls)), (collector.asset, None)
        if lacking := sorted({*chosen} - crawls):
            self.left_alone[step] = f"it needs the documents of {', '.join(lacking)}."
        else:
            inputs = {(asset, key): one for (asset, key), one in held.items() if crawl_of(key) in chosen}
            self._consider(step, next(history_of(self._instance, *step), None), inputs)

    def _consider(
        self,
        step: _Step,
        built: Materialization | None,
        inputs: Mapping[tuple[dg.AssetKey, str], Materialization],
    ) -> None:
        changes = [change for change in inputs.values() if not (built and self._has_seen(built, change))]
        if not changes:
            return
        if not built and max(change.time for change in changes) < self._since:
            self.left_alone[step] = "the source is from before this sensor was on. Materialize it by hand."
        elif reason := reason_to_wait(self._instance, *step):
            self.waiting[step] = reason
        elif was_just_cancelled(self._instance, *step):
            self.waiting[step] = "the last run was cancelled; the next is 1 h after it."
        elif any(one in self.due or any(runs_under_way(self._instance, *one)) for one in inputs):
            self.waiting[step] = "a source is being updated."
        else:
            self.due.append(step)

    def _last_changes(self, source: Product) -> dict[str, Materialization]:
        """For each partition that is held, the materialization that gave it its present content and place."""
        return {
            key: [*takewhile(history[0].is_same_as, history)][-1]
            for key, history in source.histories(self._instance).items()
            if not source.is_among(self._removed, key, history[0])
        }

    def _has_seen(self, built: Materialization, change: Materialization) -> bool:
        """A run that began before the change may have read the earlier version, even if it ended later."""
        if built.time < change.time:
            return False
        started = start_of_run(self._instance, built.run_id) or built.time
        return built.run_id == change.run_id or started >= change.time
