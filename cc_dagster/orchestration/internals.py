"""Every use of something that Dagster does not mark as public. Tested with Dagster 1.13.

A hosted instance may refuse what the schedules and sensors ask here, so those functions can return
None. The launcher's functions run only on an instance of our own.
"""

import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg

_Status = dg.DagsterRunStatus
_UNFINISHED = [_Status.STARTING, _Status.STARTED, _Status.CANCELING]


class Switch(NamedTuple):
    """The state of a schedule or sensor. `turned_on` is 0 if nobody has turned it on by hand."""

    is_on: bool = False
    turned_on: float = 0
    cursor: str | None = None


def switch_of(instance: dg.DagsterInstance, name: str) -> Switch | None:
    try:
        states = [state for state in instance.all_instigator_state() if state.instigator_name == name]
    except Exception:  # each kind of instance refuses with an error of its own
        return None
    return Switch(
        any(state.is_running for state in states),
        max((getattr(state.instigator_data, "start_timestamp", 0) or 0 for state in states), default=0),
        next((getattr(state.instigator_data, "cursor", None) for state in states), None),
    )


def read_note(instance: dg.DagsterInstance, key: str) -> str | None:
    with contextlib.suppress(Exception):
        return instance.daemon_cursor_storage.get_cursor_values({key}).get(key)
    return None


def write_note(instance: dg.DagsterInstance, key: str, value: str) -> None:
    with contextlib.suppress(Exception):
        instance.daemon_cursor_storage.set_cursor_values({key: value})


def is_preview(context: dg.ScheduleEvaluationContext) -> bool:
    """The log key of a real tick ends in the tick's number. A preview has no tick, and gets a date."""
    return bool(context.log_key and not context.log_key[-1].isdigit())


def materialized_partitions(instance: dg.DagsterInstance, asset: dg.AssetKey) -> set[str]:
    return instance.get_materialized_partitions(asset)


def run_materializes(instance: dg.DagsterInstance, run: dg.DagsterRun, asset: dg.AssetKey) -> bool:
    if run.asset_selection is not None:
        return asset in run.asset_selection
    planned = instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED)
    return any(entry.dagster_event and entry.dagster_event.asset_key == asset for entry in planned)


def built_in_the_same_run() -> dg.AutomationCondition[Any]:
    """True for a dependency whose latest run also built the asset that has this condition."""
    return dg.AutomationCondition.executed_with_root_target()


class LocalInstance:
    """What the launcher does to the instance in a Dagster home."""

    def __init__(self, instance: dg.DagsterInstance, location: str) -> None:
        self._instance, self._location = instance, location

    @classmethod
    @contextlib.contextmanager
    def open(cls, home: Path, location: str) -> Iterator["LocalInstance"]:
        with dg.DagsterInstance.from_config(str(home)) as instance:
            yield cls(instance, location)

    def limit_pool_unless_set(self, name: str, limit: int) -> None:
        storage = self._instance.event_log_storage
        if all(pool.name != name or pool.from_default for pool in storage.get_pool_limits()):
            storage.set_concurrency_slots(name, limit)

    def fail_unfinished_runs(self, message: str) -> None:
        for run in self._unfinished_runs():
            self._instance.report_run_failed(run, message)

    def announce_cancelling(self, message: str) -> list[dg.DagsterRun]:
        runs = self._unfinished_runs()
        for run in runs:
            self._instance.report_run_canceling(run, message)
        return runs

    def finish_cancelling(self, announced: list[dg.DagsterRun], message: str) -> None:
        """Leaves the message as the last line of each run's log, below Dagster's stack traces."""
        for run in announced:
            if (now := self._instance.get_run_by_id(run.run_id)) and now.status == _Status.CANCELED:
                self._instance.report_engine_event(message, now)
        for run in self._unfinished_runs():
            self._instance.report_run_canceled(run, message)

    def _unfinished_runs(self) -> list[dg.DagsterRun]:
        """Those of our code location alone: the user may have other code in the same home."""
        records = self._instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED))
        return [
            record.dagster_run
            for record in records
            if (origin := record.dagster_run.remote_job_origin) and origin.location_name == self._location
        ]


def accept_keys_before_they_are_added(
    partitions: dg.DynamicPartitionsDefinition, keys: re.Pattern[str]
) -> None:
    """Lets `dagster asset materialize --partition KEY` start on a new instance. The run must add the key.

    The object is patched because Dagster compares and stores the class of a partitions definition.
    """
    vars(partitions)["validate_partition_key"] = functools.partial(_validate_key, partitions.name, keys)


def _validate_key(name: str | None, keys: re.Pattern[str], partition_key: str, context: Any) -> None:
    if not keys.fullmatch(partition_key):
        dg.DynamicPartitionsDefinition(name=name).validate_partition_key(partition_key, context)
