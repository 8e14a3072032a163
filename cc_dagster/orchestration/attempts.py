"""The attempts of a run that failed and that Dagster retried, which count towards the run's totals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import dagster as dg

from cc_dagster.orchestration.internals import events_of_steps

ATTEMPT = "attempt_values"  # in a failure's observation: the counts and warnings of that attempt alone


class FailedAttempts(NamedTuple):
    """What they add to the run. `run_started` is when the asset's first step began, if any failed."""

    number: int = 0
    retries: int = 0
    list_retries: int = 0
    list_seconds: float = 0
    run_started: float | None = None
    warnings: Sequence[str] = ()


def failed_attempts(context: dg.OpExecutionContext) -> FailedAttempts:
    """Add up those of this step and of the asset's other steps. One that was killed left no counts."""
    number = len(events_of_steps(context, dg.DagsterEventType.STEP_UP_FOR_RETRY))
    if not number:
        return FailedAttempts()
    entries = events_of_steps(context, dg.DagsterEventType.ASSET_OBSERVATION)
    observed = (entry.asset_observation.metadata for entry in entries if entry.asset_observation)
    counts: list[Any] = [metadata[ATTEMPT].value for metadata in observed if ATTEMPT in metadata]
    starts = events_of_steps(context, dg.DagsterEventType.STEP_START)
    return FailedAttempts(
        number,
        retries=sum(each["retries"] for each in counts),
        list_retries=sum(each["list_retries"] for each in counts),
        list_seconds=sum(each["list_seconds"] for each in counts),
        run_started=min(entry.timestamp for entry in starts),
        warnings=[warning for each in counts for warning in each["warnings"]],
    )
