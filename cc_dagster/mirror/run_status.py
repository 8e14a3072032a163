"""The runs that `status` shows: those under way, and those that failed or died."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from cc_dagster.store.base import Store
from cc_dagster.store.heartbeats import Heartbeat, State, read_heartbeats


@dataclass(frozen=True, kw_only=True)
class RunStatus:
    """A run as of its last heartbeat. Times are in ISO 8601 and UTC.

    Attributes:
        state: "running", "blocked" by the firewall, "stuck" without progress, "dead" or "failed".
        kind: The job: "download", "extract", "pages" or "corpus".
        description: The job and what it works on, in words.
        crawls: The crawls that it works on.
        run_id: Its id in the table of runs. In Dagster, it is the run's id.
        host: The machine that it runs on.
        pid: Its process id there.
        started_at: When it started.
        heartbeat_at: When it last gave a sign of life.
        last_progress_at: When it last received a byte or finished a file.
        progress: How far it has come, in words.
        waiting: What it is waiting for.
        waiting_until: When that wait should end, if that is known.
        last_error: Its latest error, even if a retry has overcome it since.
        failure_kind: For a failed run, "blocked", "origin", "storage", "input" or "unexpected".
    """

    state: State
    kind: str
    description: str
    crawls: Sequence[str]
    run_id: str
    host: str
    pid: int
    started_at: str
    heartbeat_at: str
    last_progress_at: str
    progress: str | None
    waiting: str | None
    waiting_until: str | None
    last_error: str | None
    failure_kind: str | None


def read_runs(store: Store, stuck_after: float) -> list[RunStatus]:
    return [_status(beat, beat.state(stuck_after)) for beat in read_heartbeats(store).values()]


def _status(beat: Heartbeat, state: State) -> RunStatus:
    first, *others = beat.targets
    words = [beat.kind, first.crawl, first.subset, f"and {len(others)} more" if others else None, beat.name]
    is_alive = state not in ("dead", "failed")
    return RunStatus(
        state=state,
        kind=beat.kind,
        description=" ".join(filter(None, [*words, beat.shard and f"shard {beat.shard}"])),
        crawls=sorted({target.crawl for target in beat.targets if target.crawl}),
        run_id=beat.run_id,
        host=beat.host,
        pid=beat.pid,
        started_at=_iso(beat.started_at),
        heartbeat_at=_iso(beat.heartbeat_at),
        last_progress_at=_iso(beat.last_progress_at),
        progress=beat.progress,
        waiting=beat.waiting if is_alive else None,
        waiting_until=_iso(beat.waiting_until) if beat.waiting_until and is_alive else None,
        last_error=beat.last_error,
        failure_kind=beat.failure_kind,
    )


def _iso(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).isoformat(timespec="seconds")
