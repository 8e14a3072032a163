"""What a job must offer so that it can run as shards: a plan, a share of the work, and a last step."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

from cc_dagster.core.events import OnEvent
from cc_dagster.core.reports.download import Report

Result_co = TypeVar("Result_co", covariant=True)
Shard = tuple[int, int]  # its index from 0, and the number of shards
Counts = Mapping[str, Any]  # what one shard did, as JSON values

_SUMMED = [
    "files_downloaded",
    "files_adopted",
    "bytes_downloaded",
    "bytes_resumed",
    "requests",
    "retries",
    "backoff_seconds",
]


@dataclass(frozen=True)
class ShardPlan:
    """Fixed once, so that all shards divide the same work. `options` are JSON values, `items` lines."""

    options: Mapping[str, Any]
    items: Sequence[str]


class ShardableJob(Protocol[Result_co]):
    """Each call may run on another machine, with an object of its own. They share only the destination."""

    async def plan(self, emit: OnEvent) -> ShardPlan: ...

    async def run_shard(self, plan: ShardPlan, shard: Shard, emit: OnEvent) -> Counts: ...

    async def gather(self, plan: ShardPlan, shards: Sequence[Counts], emit: OnEvent) -> Result_co:
        """Do whatever is still lacking, and write the snapshot that an unsharded run would."""


def add_up_reports(whole: Report, shards: Sequence[Report]) -> Report:
    """One report for shards that ran side by side and the last step, which reported `whole`."""
    parts = [whole, *shards]
    totals: dict[str, Any] = {name: sum(getattr(part, name) for part in parts) for name in _SUMMED}
    seconds = whole.seconds + max((shard.seconds for shard in shards), default=0)
    not_skipped = totals["files_downloaded"] + totals["files_adopted"] + whole.files_missing
    return replace(
        whole,
        **totals,
        files_skipped=max(0, whole.files_selected - not_skipped),
        retries_by_reason=dict(sum((Counter(part.retries_by_reason) for part in parts), Counter())),
        max_attempts=max(part.max_attempts for part in parts),
        blocked_seconds=max(part.blocked_seconds for part in parts),
        seconds=round(seconds, 3),
        throughput_mb_s=round(totals["bytes_downloaded"] / 1e6 / max(seconds, 1e-3), 3),
    )
