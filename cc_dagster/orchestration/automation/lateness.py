"""The asset check that warns when the schedules fall behind, and the sensor that evaluates it."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg

from cc_dagster.core.wording import grouped_by_reason, human_duration
from cc_dagster.orchestration.automation.runs import ScheduleStart, schedule_has_run
from cc_dagster.orchestration.automation.schedules import open_months
from cc_dagster.orchestration.automation.survey import TICK_SECONDS, Finding, Standing, Subscription, Survey
from cc_dagster.orchestration.internals import location_of, switch_of
from cc_dagster.orchestration.namespace import Namespace
from cc_dagster.orchestration.resource import CommonCrawlResource
from cc_dagster.origin.catalog import CachedCatalog

_CHECK = "schedules_keep_up"
_SHORTEST_INTERVAL = 30
_LONGEST_INTERVAL = 1800


@dataclass(frozen=True)
class _Gap:
    """A partition that its schedule should have brought up to date."""

    name: str
    finding: Finding

    @property
    def id(self) -> str:
        """With the file, so that a month that is topped up on time never seems late."""
        return f"{self.name} {self.finding.first_missing_key}".strip()


class LatenessCheck:
    """The check is on `catalog`, because a check on a download asset would add a step to its every run.

    The sensor's cursor holds the time at which each gap was first seen.
    """

    def __init__(self, namespace: Namespace, subscriptions: Sequence[Subscription], hours: float) -> None:
        self._namespace = namespace
        self._subscriptions = subscriptions
        self._patience = hours * 3600
        self._sensor_name = namespace.name("lateness")
        self._description = (
            f"Warns when a published crawl or news file has been missing for over {hours:g} h "
            "while its schedule is on."
        )

    def check(self) -> dg.AssetChecksDefinition:
        @dg.asset_check(
            asset=self._namespace.key("catalog"),
            name=_CHECK,
            description=self._description,
            required_resource_keys={self._namespace.resource_key},
        )
        def check(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
            sensor = switch_of(context.instance, self._sensor_name, context)
            seen = json.loads((sensor and sensor.cursor) or "{}").get("seen", {})
            return dg.AssetCheckResult(**self._evaluate(context, seen)[1])

        return check

    def sensor(self) -> dg.SensorDefinition:
        @dg.sensor(
            name=self._sensor_name,
            description=f"Evaluates the check {_CHECK}, and starts no run. {self._description}",
            default_status=dg.DefaultSensorStatus.RUNNING,
            minimum_interval_seconds=int(min(max(self._patience / 4, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)),
            required_resource_keys={self._namespace.resource_key},
        )
        def lateness(context: dg.SensorEvaluationContext) -> dg.SensorResult:
            cursor = json.loads(context.cursor or "{}")
            seen, result = self._evaluate(context, cursor.get("seen", {}))
            evaluation = dg.AssetCheckEvaluation(self._namespace.key("catalog"), _CHECK, **result)
            is_news = not (result["passed"] and cursor.get("passed"))
            return dg.SensorResult(
                skip_reason=result["metadata"]["summary"],
                cursor=json.dumps({"seen": seen, "passed": result["passed"]}),
                asset_events=[evaluation] if is_news else [],
            )

        return lateness

    def _evaluate(self, context: Any, before: dict[str, float]) -> tuple[dict[str, float], dict[str, Any]]:
        """When each present gap was first seen, and the fields of the check's result."""
        now = time.time()
        deadline = time.monotonic() + TICK_SECONDS
        resource = self._namespace.resource(context)
        gaps = [gap for one in self._subscriptions for gap in _gaps(context, resource, one, deadline)]
        seen: dict[str, float] = {}
        for gap in gaps:
            if gap.finding.standing is Standing.UNKNOWN:  # a failed look must not restart the clock
                seen |= {key: at for key, at in before.items() if key.startswith(gap.name)}
            seen[gap.id] = before.get(gap.id, now)

        def age(gap: _Gap) -> float:
            return now - min(at for key, at in seen.items() if key.startswith(gap.name))

        late = {
            gap.name: f"{gap.finding.reason} That has been so for {human_duration(age(gap))}."
            for gap in gaps
            if age(gap) > self._patience
        }
        summary = grouped_by_reason(late) or "Nothing that a schedule should fetch is overdue."
        return seen, {
            "passed": not late,
            "severity": dg.AssetCheckSeverity.WARN,
            "metadata": {"summary": summary, "late_partitions": len(late)},
        }


def _gaps(
    context: Any, resource: CommonCrawlResource, subscription: Subscription, deadline: float
) -> Iterator[_Gap]:
    instance = context.instance
    switch = switch_of(instance, subscription.schedule, context)
    if not (
        switch.is_on if switch else schedule_has_run(instance, subscription.schedule, location_of(context))
    ):
        return
    survey = Survey(instance, resource, subscription, deadline)
    follows_catalog = subscription.product.series.is_in_catalog
    if follows_catalog:
        catalog = CachedCatalog(resource.settings().catalog_url).read()
        first = ScheduleStart(context, subscription.schedule).crawl or catalog.crawls[-1]
        partitions = [crawl for crawl in catalog.crawls if crawl >= first and crawl not in survey.histories]
    else:
        partitions = survey.news_months(open_months())
    for partition in partitions:
        finding = survey.examine(partition, may_ask_origin=not follows_catalog, look_at_files=False)
        if finding.standing not in (Standing.HELD, Standing.NOT_WANTED):
            yield _Gap(f"{subscription.product.name} {partition}", finding)
