"""What a job is, and what the runner hands it."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

from cc_dagster.core.events import OnEvent, Progress
from cc_dagster.core.progress import ListCounts, Meter
from cc_dagster.core.settings import Settings
from cc_dagster.origin.listing import connect
from cc_dagster.store.base import Store
from cc_dagster.store.targets import Target
from cc_dagster.transfer.origin import Origin

Shard = tuple[int, int]  # its position from 0, and the number of shards


class Round(NamedTuple):
    """More shards, which start once all those before have ended. One step comes first, to prepare them."""

    name: str


class JobReport(Protocol):
    def as_dict(self) -> dict[str, Any]: ...


ReportType = TypeVar("ReportType", bound=JobReport)


@dataclass(frozen=True)
class Plan:
    """What must be decided once, so that all shards divide the same work. It holds only JSON values."""

    options: Mapping[str, Any] = field(default_factory=dict)
    items: Sequence[Any] = ()


class Run:
    """One job's run. With a `shard`, the job does only that share of its plan.

    A job that works in several rounds is told the `later_round`. Without a shard, it is to prepare that.
    """

    def __init__(
        self,
        *,
        run_id: str,
        shard: Shard | None,
        later_round: Round | None,
        is_dry: bool,
        emit: OnEvent,
        send_progress: Callable[[], None],
        settings: Settings,
        share_of_rate: int,
        list_counts: ListCounts,
        cleanup: contextlib.AsyncExitStack,
    ) -> None:
        self.id = run_id
        self.shard = shard
        self.later_round = later_round
        self.is_dry = is_dry
        self.emit = emit
        self.send_progress = send_progress
        self.meter = Meter(send_progress)
        self.settings = settings
        self._share_of_rate = share_of_rate
        self._list_counts = list_counts
        self._cleanup = cleanup
        self._origin: Origin | None = None

    @property
    def requests_sent(self) -> int:
        return self._origin.requests_sent if self._origin else 0

    async def origin(self, *, for_records: bool = False) -> Origin:
        """The run's connection, which is opened on first use and keeps to the shard's share of the rate."""
        if self._origin is None:
            origin = connect(self.settings, self.emit, self._share_of_rate, for_records=for_records)
            origin.list_counts = self._list_counts
            self._origin = await self._cleanup.enter_async_context(origin)
        return self._origin


class Job(ABC, Generic[ReportType]):
    """One unit of work, such as the files of one crawl. An object serves for one run.

    A sharded run makes one for each step, perhaps on another machine. Those share only the destination
    and the plan, and only the first step calls `writes` and `plan`.
    """

    store: Store
    settings: Settings
    selected_shard: Shard | None = None  # a share that the user chose, and that counts as a whole run
    has_tried_everything = False  # if so, its failure does not stop the jobs after it

    @cached_property
    def list_counts(self) -> ListCounts:
        """A caller that has already asked for a list sets its own counts here."""
        return ListCounts()

    @abstractmethod
    def writes(self) -> Target:
        """Runs in a thread. No removal touches this while the job runs."""

    def reads(self, plan: Plan) -> Collection[Target]:
        """No removal touches these either."""
        return ()

    @abstractmethod
    async def plan(self, run: Run) -> Plan: ...

    @abstractmethod
    async def estimate(self, plan: Plan, run: Run) -> None:
        """A dry run calls this in place of `work`, to fill the report."""

    @abstractmethod
    async def work(self, plan: Plan, run: Run) -> None:
        """Do what the destination lacks. Raises IncompleteError unless the result is really there."""

    def finish(self, jobs: Sequence[Self]) -> None:
        """Write one snapshot of jobs that ran together. Runs in a thread, on the last, if all completed."""

    @abstractmethod
    def report(self) -> ReportType | None:
        """The counts so far, or None if there are none yet."""

    def reports_by_target(self) -> Mapping[Target, ReportType]:
        """For a job that spans crawls, and so has several rows in the table of runs."""
        return {}

    def progress(self, run: Run) -> Progress | None:
        return run.meter.progress()
