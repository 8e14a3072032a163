"""What earlier runs say about starting another, and about the crawl from which a schedule starts."""

import time
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import dagster as dg

from cc_dagster.orchestration.internals import read_note, run_materializes, switch_of, write_note

_SCHEDULE_TAG = "dagster/schedule_name"
_PARTITION_TAG = "dagster/partition"
_START_TAG = "cc_dagster/start"
_TURNED_ON_TAG = "cc_dagster/turned_on"
# Crawls appear about monthly, so a schedule without a run for this long has probably been off.
_LONGEST_SILENCE = 90 * 86400
_HOUR = 3600
_LONGEST_PAUSE_HOURS = 24
_MOST_RUNS_READ = 500
_Status = dg.DagsterRunStatus
_UNDER_WAY = [_Status.QUEUED, _Status.NOT_STARTED, _Status.STARTING, _Status.STARTED, _Status.CANCELING]


class ScheduleStart:
    """The crawl from which a schedule downloads, so that it never takes the archive.

    Schedules have no cursor, so the start is kept in the instance's key-value store and in the tags
    of the schedule's runs. The tags serve where the instance refuses that store, as Dagster+ does.
    """

    def __init__(self, context: Any, schedule: str) -> None:
        self._instance: dg.DagsterInstance = context.instance
        self._schedule = schedule
        switch = switch_of(self._instance, schedule, context)
        self._turned_on = str(switch.turned_on if switch else 0)
        self._key = f"cc_dagster/v1/{schedule}/{self._turned_on}"
        self.crawl = read_note(self._instance, self._key) or self._from_runs()

    def fix(self, crawl: str, *, keep: bool) -> str:
        self.crawl = crawl
        if keep:
            write_note(self._instance, self._key, crawl)
        return crawl

    @property
    def tags(self) -> dict[str, str]:
        return {_TURNED_ON_TAG: self._turned_on} | ({_START_TAG: self.crawl} if self.crawl else {})

    def _from_runs(self) -> str | None:
        tags = {_SCHEDULE_TAG: self._schedule, _TURNED_ON_TAG: self._turned_on}
        for record in self._instance.get_run_records(dg.RunsFilter(tags=tags), limit=1):
            if time.time() - record.create_timestamp.timestamp() < _LONGEST_SILENCE:
                return record.dagster_run.tags.get(_START_TAG)
        return None


def runs_under_way(
    instance: dg.DagsterInstance, asset: dg.AssetKey, partition: str | None = None
) -> Iterator[dg.RunRecord]:
    return _runs(instance, asset, partition, _UNDER_WAY)


def reason_to_wait(instance: dg.DagsterInstance, asset: dg.AssetKey, partition: str | None) -> str | None:
    if any(runs_under_way(instance, asset, partition)):
        return "a run is under way."
    ended = _runs(instance, asset, partition, [_Status.SUCCESS, _Status.FAILURE])
    failures = list(takewhile(lambda record: not record.dagster_run.is_success, ended))
    if len(failures) > 1:
        hours = min(2 ** (len(failures) - 2), _LONGEST_PAUSE_HOURS)
        if time.time() < _end_of(failures[0]) + hours * _HOUR:
            return f"{len(failures)} runs failed in a row; the next is {hours} h after the last."
    return None


def was_just_cancelled(instance: dg.DagsterInstance, asset: dg.AssetKey, partition: str | None) -> bool:
    """True for an hour after the latest run was cancelled, so that a sensor does not undo a Terminate."""
    latest = next(_runs(instance, asset, partition), None)
    if not latest or latest.dagster_run.status != _Status.CANCELED:
        return False
    return time.time() < _end_of(latest) + _HOUR


def schedule_has_run(instance: dg.DagsterInstance, schedule: str, location: str | None) -> bool:
    tags = {_SCHEDULE_TAG: schedule} | ({"dagster/code_location": location} if location else {})
    return bool(instance.get_run_records(dg.RunsFilter(tags=tags), limit=1))


def partition_of(record: dg.RunRecord) -> str | None:
    return record.dagster_run.tags.get(_PARTITION_TAG)


def start_of_run(instance: dg.DagsterInstance, run_id: str) -> float | None:
    """None for an event without a run, or if the run was deleted."""
    records = instance.get_run_records(dg.RunsFilter(run_ids=[run_id])) if run_id else []
    return next((record.start_time for record in records), None)


def _end_of(record: dg.RunRecord) -> float:
    return record.end_time or record.update_timestamp.timestamp()


def _runs(
    instance: dg.DagsterInstance,
    asset: dg.AssetKey,
    partition: str | None,
    statuses: list[dg.DagsterRunStatus] | None = None,
) -> Iterator[dg.RunRecord]:
    """Newest first."""
    wanted = dg.RunsFilter(statuses=statuses, tags={_PARTITION_TAG: partition} if partition else None)
    for record in instance.get_run_records(wanted, limit=_MOST_RUNS_READ):
        if run_materializes(instance, record.dagster_run, asset):
            yield record
