"""Every use of something that Dagster does not mark as public. Tested with Dagster 1.13.

A hosted instance may refuse what the schedules and sensors ask here, so those functions can return
None. The launcher's functions run only on an instance of our own.
"""

import contextlib
import functools
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.libraries import DagsterLibraryRegistry

from cc_dagster.core.version import __version__

_Status = dg.DagsterRunStatus
_UNFINISHED = [_Status.STARTING, _Status.STARTED, _Status.CANCELING]
_TICKS_SEARCHED = 5


def register_library() -> None:
    """Have Dagster list cc-dagster and its version among a code location's libraries."""
    DagsterLibraryRegistry.register("cc-dagster", __version__, is_dagster_package=False)


class Switch(NamedTuple):
    """The state of a schedule or sensor. `turned_on` is 0 if nobody has turned it on by hand."""

    is_on: bool = False
    turned_on: float = 0
    cursor: str | None = None


def switch_of(instance: dg.DagsterInstance, name: str, context: Any) -> Switch | None:
    """The state of the schedule or sensor of this name, in the code location of `context`."""
    try:
        states = [state for state in instance.all_instigator_state() if state.instigator_name == name]
        if isinstance(context, dg.ScheduleEvaluationContext) and len(states) > 1:
            states = [state for state in states if _has_the_tick(instance, state, context)]
    except Exception:  # each kind of instance refuses with an error of its own
        return None
    location = location_of(context)
    if location:
        states = [state for state in states if state.origin.location_name == location]
    return Switch(
        any(state.is_running for state in states),
        max((getattr(state.instigator_data, "start_timestamp", 0) or 0 for state in states), default=0),
        next((getattr(state.instigator_data, "cursor", None) for state in states), None),
    )


def location_of(context: Any) -> str | None:
    """The code location's name. It is None outside a deployment, and for a schedule, which is not told it."""
    if isinstance(context, dg.ScheduleEvaluationContext):
        return None
    is_sensor = isinstance(context, dg.SensorEvaluationContext)
    origin = context.code_location_origin if is_sensor else context.run.remote_job_origin
    return str(origin.location_name) if origin else None


def _has_the_tick(instance: dg.DagsterInstance, state: Any, context: dg.ScheduleEvaluationContext) -> bool:
    ticks = instance.get_ticks(state.instigator_origin_id, state.selector_id, limit=_TICKS_SEARCHED)
    return bool(context.log_key) and any(str(tick.tick_id) in (context.log_key or ()) for tick in ticks)


def check_has_warned(instance: dg.DagsterInstance, check: dg.AssetCheckKey) -> bool:
    """Whether the UI shows it as warning. It stops doing so once a run that includes the check is queued."""
    latest = _latest_check_record(instance, check)
    return latest is not None and latest.status.value == "FAILED"


def check_shows_otherwise(instance: dg.DagsterInstance, check: dg.AssetCheckKey, passed: bool) -> bool:
    """Whether the UI lacks this result of a check. A pass can wait for a run that includes the check."""
    try:
        latest = instance.get_latest_asset_check_evaluation_record(check)
    except Exception:  # an instance that does not tell must not get the same event at every tick
        return False
    return latest is None or (latest.status.value == "FAILED") == passed


def _latest_check_record(instance: dg.DagsterInstance, check: dg.AssetCheckKey) -> Any:
    with contextlib.suppress(Exception):
        return instance.get_latest_asset_check_evaluation_record(check)
    return None


def keep_in_view(context: dg.AssetCheckExecutionContext, result: dg.AssetCheckResult) -> dg.AssetCheckResult:
    """Make the lineage show the result of a check's step, and return that result.

    The lineage shows the record that was begun last, and none if that is older than the materialization.
    A run begins its record when it is queued, so an evaluation without a run, or a later run, hides it.
    """
    instance = context.instance
    (key,) = context.selected_asset_check_keys
    latest = _latest_check_record(instance, key)
    if latest and latest.run_id != context.run.run_id:
        instance.report_runless_asset_event(evaluation_without_a_run(instance, key, result))
    return result


def evaluation_without_a_run(
    instance: dg.DagsterInstance, check: dg.AssetCheckKey, result: dg.AssetCheckResult
) -> dg.AssetCheckEvaluation:
    """A check's result as an event that names the latest materialization.

    Otherwise the UI compares their times in whole seconds, and can hide the result as the older one.
    """
    targets = (
        AssetCheckEvaluationTargetMaterializationData(
            storage_id=made.storage_id, run_id=made.run_id, timestamp=made.timestamp
        )
        for made in instance.fetch_materializations(check.asset_key, 1).records
    )
    return dg.AssetCheckEvaluation(
        check.asset_key,
        check.name,
        passed=result.passed,
        metadata=result.metadata,
        target_materialization_data=next(targets, None),
        severity=result.severity,
        description=result.description,
    )


def events_of_steps(context: dg.OpExecutionContext, kind: dg.DagsterEventType) -> list[dg.EventLogEntry]:
    """This run's events of one kind, from this step and the others of its graph, such as its shards."""
    graph = context.op_handle.root.name
    entries = context.instance.all_logs(context.run_id, kind)
    return [entry for entry in entries if (entry.step_key or "").partition(".")[0] == graph]


def input_version_tags(versions: Mapping[dg.AssetKey, str]) -> dict[str, str]:
    """The tags by which a materialization says which data version of each upstream asset it read."""
    return {f"dagster/input_data_version/{key.to_user_string()}": text for key, text in versions.items()}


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
        self.dagster = instance
        self._location = location

    @classmethod
    @contextlib.contextmanager
    def open(cls, home: Path, location: str) -> Iterator["LocalInstance"]:
        with dg.DagsterInstance.from_config(str(home)) as instance:
            yield cls(instance, location)

    def limit_pool_unless_set(self, name: str, limit: int) -> None:
        storage = self.dagster.event_log_storage
        if all(pool.name != name or pool.from_default for pool in storage.get_pool_limits()):
            storage.set_concurrency_slots(name, limit)

    def fail_unfinished_runs(self, message: str) -> None:
        for run in self._unfinished_runs():
            self.dagster.report_run_failed(run, message)

    def free_slots_of_ended_runs(self, seconds_ago: float) -> None:
        """Dagster does this only if dagster.yaml says so, and until then a killed run keeps its pool."""
        storage = self.dagster.event_log_storage
        try:
            holders = list(storage.get_concurrency_run_ids())
        except Exception:  # a database that is away for a moment must not stop the UI
            return
        if not holders:
            return
        for record in self._own_runs(dg.RunsFilter(run_ids=holders)):
            if record.dagster_run.is_finished and (record.end_time or 0) <= time.time() - seconds_ago:
                storage.free_concurrency_slots_for_run(record.dagster_run.run_id)

    def limits_pools_by_run(self) -> bool:
        granularity = self.dagster.get_concurrency_config().pool_config.pool_granularity
        return granularity is not None and granularity.value == "run"

    def announce_cancelling(self, message: str) -> list[dg.DagsterRun]:
        runs = self._unfinished_runs()
        for run in runs:
            self.dagster.report_run_canceling(run, message)
        return runs

    def finish_cancelling(self, announced: list[dg.DagsterRun], message: str) -> None:
        """Leaves the message as the last line of each run's log, below Dagster's stack traces."""
        for run in announced:
            now = self.dagster.get_run_by_id(run.run_id)
            if now and now.status == _Status.CANCELED:
                self.dagster.report_engine_event(message, now)
        for run in self._unfinished_runs():
            self.dagster.report_run_canceled(run, message)

    def _unfinished_runs(self) -> list[dg.DagsterRun]:
        return [record.dagster_run for record in self._own_runs(dg.RunsFilter(statuses=_UNFINISHED))]

    def _own_runs(self, wanted: dg.RunsFilter) -> Iterator[dg.RunRecord]:
        """Those of our code location alone: the user may have other code in the same home."""
        for record in self.dagster.get_run_records(wanted):
            origin = record.dagster_run.remote_job_origin
            if origin and origin.location_name == self._location:
                yield record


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
