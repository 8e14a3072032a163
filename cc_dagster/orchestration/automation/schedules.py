"""The schedules that download new crawls and news."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile

import dagster as dg

from cc_dagster.core.concurrency import run_blocking
from cc_dagster.core.errors import CommonCrawlError
from cc_dagster.core.settings import Settings
from cc_dagster.crawls.selection import describe, select
from cc_dagster.mirror.fetching import list_files
from cc_dagster.orchestration.assets.catalog import discover
from cc_dagster.orchestration.io_manager import materializations
from cc_dagster.orchestration.namespace import DownloadSpec, Namespace
from cc_dagster.orchestration.partitions import crawl_of, news_partitions

_SECONDS_FOR_LISTS = 30  # Dagster gives a tick 60
_NEWS_MONTHS = 3
_HISTORY = 50


def download_schedule(namespace: Namespace, spec: DownloadSpec, asset: dg.AssetKey) -> dg.ScheduleDefinition:
    """`asset` is the one that downloads `spec`: itself, or its documents if they discard it."""
    name = namespace.name(f"{spec.asset_name}_schedule")

    @dg.schedule(
        name=name,
        job=dg.define_asset_job(namespace.name(f"{spec.asset_name}_job"), [asset]),
        cron_schedule=namespace.cron_schedule,
        execution_timezone="UTC",
        description="Tops up this month and the two before it."
        if spec.series.lists_grow
        else "Downloads the newest crawl, and each one that appears from then on.",
        required_resource_keys={namespace.resource_key},
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        if spec.series.lists_grow:
            partitions = news_partitions.get_partition_keys(context.scheduled_execution_time)[-_NEWS_MONTHS:]
        else:
            partitions = _since_turned_on(
                context.instance, name, discover(context, namespace.resource(context))
            )
        tick = _Tick(context.instance, namespace.resource(context).settings(), spec, asset)
        reasons = {partition: tick.reason_to_skip(partition) for partition in reversed(partitions)}
        due = [
            dg.RunRequest(run_key=partition, partition_key=partition)
            for partition, reason in reasons.items()
            if not reason
        ]
        return due or dg.SkipReason(" ".join(f"{key}: {why}" for key, why in list(reasons.items())[:5]))

    return schedule


def _since_turned_on(instance: dg.DagsterInstance, schedule: str, crawls: Sequence[str]) -> list[str]:
    """The crawl that was newest when the schedule was last turned on, and all after it.

    Schedules have no cursor of their own, so that crawl is noted in the instance's key-value store.
    """
    states = [state for state in instance.all_instigator_state() if state.instigator_name == schedule]
    turned_on = max(
        (getattr(state.instigator_data, "start_timestamp", 0) or 0 for state in states), default=0
    )
    key = f"cc_dagster/v1/{schedule}/{turned_on}"
    if not (first := instance.daemon_cursor_storage.get_cursor_values({key}).get(key)):
        first = crawls[-1]
        instance.daemon_cursor_storage.set_cursor_values({key: first})
    return [crawl for crawl in crawls if crawl >= first]


@dataclass
class _Tick:
    instance: dg.DagsterInstance
    settings: Settings
    spec: DownloadSpec
    asset: dg.AssetKey
    started: float = field(default_factory=time.monotonic)

    def reason_to_skip(self, partition: str) -> str | None:
        selection = self.spec.selection
        history = materializations(self.instance, self.asset, partition, _HISTORY)
        done = next((run for run in history if run.get("selection") == describe(selection)), None)
        if done and not self.spec.series.lists_grow:
            return "done."
        if reason := self._reason_in_runs(partition):
            return reason
        try:
            listed = self._list(partition)
            selected = select(listed, selection)
        except CommonCrawlError as error:
            return str(error)
        except TimeoutError:
            return "the list did not come in time; the next tick tries again."
        if done and len(listed) <= done["files_listed"]:
            return "the list has not grown."
        if done and not selection.sample and len(selected) == done["files_selected"]:
            return "the list has no new file for this selection."
        return None

    def _reason_in_runs(self, partition: str) -> str | None:
        records = self.instance.get_run_records(
            dg.RunsFilter(tags={"dagster/partition": partition}), limit=500
        )
        ours = [record for record in records if self._targets_asset(record.dagster_run)]
        if any(not record.dagster_run.is_finished for record in ours):
            return "a run is under way."
        failures = len(list(takewhile(lambda record: not record.dagster_run.is_success, ours)))
        pause = min(2 ** (failures - 2), 24) * 3600 if failures > 1 else 0
        if pause and time.time() < (ours[0].end_time or 0) + pause:
            return f"{failures} runs failed in a row; the next is {pause // 3600} h after the last."
        return None

    def _targets_asset(self, run: dg.DagsterRun) -> bool:
        if run.asset_selection is not None:
            return self.asset in run.asset_selection
        planned = self.instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED)
        return any(entry.dagster_event and entry.dagster_event.asset_key == self.asset for entry in planned)

    def _list(self, partition: str) -> list[str]:
        brief = replace(self.settings, retries=min(self.settings.retries, 2), max_blocked=0)
        seconds = self.started + _SECONDS_FOR_LISTS - time.monotonic()
        listing = partial(list_files, crawl_of(partition), self.spec.subset, brief)
        return run_blocking(lambda emit: asyncio.wait_for(listing(emit), seconds))
