"""The sensor that keeps each derived asset up with its sources.

It is a plain sensor. Dagster refuses two automation condition sensors on one asset, so one of ours
would clash with a project's own sensor for all its assets.
"""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import takewhile

import dagster as dg

from cc_dagster.core.errors import CommonCrawlError
from cc_dagster.core.wording import grouped_by_reason
from cc_dagster.orchestration.advice import for_dagster
from cc_dagster.orchestration.assets.corpus_inputs import CorpusInputs
from cc_dagster.orchestration.automation.runs import (
    partition_of,
    reason_to_wait,
    runs_under_way,
    start_of_run,
    was_just_cancelled,
)
from cc_dagster.orchestration.namespace import Namespace
from cc_dagster.orchestration.products import Product
from cc_dagster.orchestration.recorded import Materialization, history_of
from cc_dagster.orchestration.removals import Removals
from cc_dagster.orchestration.resource import CommonCrawlResource, destination_of
from cc_dagster.store.base import Store

_Build = tuple[dg.AssetKey, str | None]  # an asset and its partition


@dataclass(frozen=True)
class Follower:
    """An asset whose every partition is built from the same partition of its source."""

    product: Product
    source: Product


def automation_sensor(
    namespace: Namespace, followers: Sequence[Follower], corpora: Sequence[CorpusInputs], on: bool
) -> dg.SensorDefinition:
    assets = [*(one.product.asset for one in followers), *(one.asset for one in corpora)]
    jobs = {key: dg.define_asset_job(namespace.name(f"automation_{key.path[-1]}"), [key]) for key in assets}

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
        since = cursor.get("since", time.time())
        events = _latest_events(context.instance, followers)
        tick = _SensorTick(context.instance, namespace.resource(context), since)
        if events == cursor.get("settled"):
            message = cursor["message"]
        else:
            for follower in followers:
                tick.consider_partitions(follower)
            message = tick.take_reasons()
        settled = None if tick.due or tick.is_waiting else events
        for corpus in corpora:
            tick.consider_corpus(corpus)

        requests = [
            dg.RunRequest(run_key, job_name=jobs[asset].name, partition_key=partition)
            for (asset, partition), run_key in tick.due.items()
        ]
        reasons = f"{message} {tick.take_reasons()}".strip() or "Everything is up with its source."
        return dg.SensorResult(
            requests,
            skip_reason=None if requests else reasons,
            cursor=json.dumps({"since": since, "settled": settled, "message": message}),
        )

    return automation


def _latest_events(instance: dg.DagsterInstance, followers: Sequence[Follower]) -> dict[str, int]:
    """While these stay the same, a tick need not read each partition's history."""
    return {
        product.name: record.storage_id
        for follower in followers
        for product in (follower.source, follower.product)
        for record in instance.fetch_materializations(product.asset, 1).records
    }


class _SensorTick:
    """`since` is the time of the sensor's first tick."""

    def __init__(self, instance: dg.DagsterInstance, resource: CommonCrawlResource, since: float) -> None:
        self._instance = instance
        self._resource = resource
        self._since = since
        self._reasons: dict[_Build, str] = {}
        self.due: dict[_Build, str | None] = {}  # with the run key
        self.is_waiting = False

    def take_reasons(self) -> str:
        reasons = self._reasons
        self._reasons = {}
        return grouped_by_reason(
            {f"{asset.path[-1]} {key or ''}".strip(): reason for (asset, key), reason in reasons.items()}
        )

    def consider_partitions(self, follower: Follower) -> None:
        product = follower.product
        source = follower.source
        for key, history in source.histories(self._instance).items():
            change = [*takewhile(history[0].is_same_as, history)][-1]
            step = (product.asset, key)
            built = next(history_of(self._instance, product.asset, key), None)
            if (built and self._has_seen(built, change)) or source.is_among(self._removed, key, change):
                continue
            if built and product.is_among(self._removed, key, built):
                self._reasons[step] = "removed, so it is not built again."
            elif not built and change.time < self._since:
                self._reasons[step] = "the source is from before this sensor was on. Materialize it by hand."
            else:
                self._request(step, [(source.asset, key)])

    def consider_corpus(self, corpus: CorpusInputs) -> None:
        step = (corpus.asset, None)
        try:
            token = corpus.wanted_build(self._instance, self._store)
        except CommonCrawlError as error:
            self._reasons[step] = for_dagster(str(error))
            return
        if token:
            inputs = [
                (source.asset, key)
                for source in corpus.sources
                for key in corpus.reads(source, self._held_or_coming(source))
            ]
            # The key keeps a build that does not satisfy the token from being repeated at every tick.
            self._request(step, inputs, f"{token} {datetime.now(UTC):%F %H}")

    def _held_or_coming(self, source: Product) -> list[str]:
        coming = {key for asset, key in self.due if asset == source.asset}
        coming |= {partition_of(run) for run in runs_under_way(self._instance, source.asset)}
        return sorted({*source.histories(self._instance), *filter(None, coming)})

    def _request(self, step: _Build, inputs: Sequence[_Build], run_key: str | None = None) -> None:
        reason = self._reason_to_wait(step, inputs)
        if reason:
            self._reasons[step] = reason
            self.is_waiting = True
        else:
            self.due[step] = run_key

    def _reason_to_wait(self, step: _Build, inputs: Sequence[_Build]) -> str | None:
        reason = reason_to_wait(self._instance, *step)
        if reason:
            return reason
        if was_just_cancelled(self._instance, *step):
            return "the last run was cancelled; the next is 1 h after it."
        if any(one in self.due or any(runs_under_way(self._instance, *one)) for one in inputs):
            return "a source is being updated."
        return None

    @cached_property
    def _store(self) -> Store:
        return destination_of(self._resource)

    @cached_property
    def _removed(self) -> Removals:
        return Removals(self._store)

    def _has_seen(self, built: Materialization, change: Materialization) -> bool:
        """A run that began before the change may have read the earlier version, even if it ended later."""
        if built.time < change.time:
            return False
        started = start_of_run(self._instance, built.run_id) or built.time
        return built.run_id == change.run_id or started >= change.time
