"""How one kind of job shows in Dagster. The step runs every job in the same way."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cc_dagster.orchestration.metadata.previews import HiddenPages
from cc_dagster.orchestration.metadata.values import Metadata


@dataclass(frozen=True, kw_only=True)
class Completed:
    """What a complete job adds.

    `summary` says in about 40 characters what is stored. It heads the metadata, and `value` goes
    downstream.
    """

    summary: str
    value: object
    metadata: Metadata


@dataclass(frozen=True, kw_only=True)
class Presenter:
    """How one kind of job is shown: by functions of the job, of its report, or of both.

    Attributes:
        stats: The report as metadata. It is also called for a job that stopped short.
        completed: What only a complete job has. It may read the destination.
        previews: Some rows of a complete job, without the hidden pages.
        asked: What the job was asked for, which is shown however the step ends.
        retries: The retries in a report, or None if that job made no request.
        opening: The log's first line, with the size of the work, from the report so far.
    """

    stats: Callable[[Any], Metadata]
    completed: Callable[[Any, Any], Completed]
    previews: Callable[[Any, Any, HiddenPages], Metadata] | None = None
    asked: Callable[[Any], Metadata] = lambda job: {}
    retries: Callable[[Any], int | None] | None = None
    opening: Callable[[Any, Any], str | None] = lambda job, report: None
