"""What a job must offer so that a Dagster step can run it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

from cc_dagster.core.events import OnEvent, Progress
from cc_dagster.core.sharding import ShardableJob, ShardPlan
from cc_dagster.orchestration.metadata.values import Metadata

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A complete job. `summary` is the one line that heads its metadata, and `value` goes downstream."""

    summary: str
    value: object
    data_version: str
    metadata: Metadata


class Work(ABC, Generic[Result]):
    """One job with its arguments. `Step.materialize` runs it, and `job_asset` makes an asset of it."""

    @abstractmethod
    async def run(self, emit: OnEvent) -> Result:
        """Do the whole job in this process."""

    def shardable(self) -> ShardableJob[Result]:
        """The same job in a form that several steps can share."""
        raise NotImplementedError

    def opening(self, start: Progress | ShardPlan) -> str | None:
        """The log's first line, with the size of the work, from its first progress or its shards' plan."""
        return None

    def request(self) -> Metadata:
        """What was asked for. It is shown however the step ends."""
        return {}

    @abstractmethod
    def stats(self, result: Result) -> Metadata:
        """The job's report as metadata. This is also called with the report of an IncompleteError."""

    @abstractmethod
    def outcome(self, result: Result) -> Outcome:
        """What only a complete job has, beyond its stats. It may read the destination."""
