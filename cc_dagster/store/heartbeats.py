"""What each run under way last said of itself, and whether it is still alive.

A run that ends well deletes its heartbeat. That of a failed or dead run stays until the work is run again.
"""

import contextlib
import os
import socket
import time
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

import psutil

from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format
from cc_dagster.store.holdings import Kind, Target

State = Literal["running", "blocked", "stuck", "dead", "failed"]

DEAD_AFTER = 120.0
_FORMAT = Format(version=1)
_FOLDER = f"{PRIVATE}/heartbeats"


@dataclass(frozen=True, kw_only=True)
class Heartbeat:
    """Times are Unix times."""

    kind: Kind
    crawls: Sequence[Sequence[str | None]]  # pairs of crawl and subset
    name: str | None
    shard: str | None
    run_id: str
    host: str
    pid_namespace: str
    pid: int
    started_at: float
    heartbeat_at: float
    last_progress_at: float
    progress: str | None
    waiting: str | None
    waiting_until: float | None
    blocked: bool
    last_error: str | None
    failure_kind: str | None

    def state(self, stuck_after: float) -> State:
        if self.failure_kind:
            return "failed"
        if time.time() - self.heartbeat_at > DEAD_AFTER or self._process_is_gone():
            return "dead"
        if self.blocked:
            return "blocked"
        return "stuck" if time.time() - self.last_progress_at > stuck_after else "running"

    @property
    def targets(self) -> list[Target]:
        return [Target(self.kind, crawl, subset, self.name) for crawl, subset in self.crawls]

    @property
    def has_ended(self) -> bool:
        return self.state(stuck_after=0) in ("failed", "dead")

    def repeats(self, earlier: "Heartbeat") -> bool:
        """Whether this run takes up the work of that one. Two shards of one division do not."""
        mine, theirs = ((beat.shard or "").partition("/") for beat in (self, earlier))
        are_siblings = mine[2] == theirs[2] and mine[0] != theirs[0]
        return not (are_siblings or set(self.targets).isdisjoint(earlier.targets))

    def _process_is_gone(self) -> bool:
        if (self.host, self.pid_namespace) != this_machine():
            return False
        try:
            return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.Error as error:
            return isinstance(error, psutil.NoSuchProcess)


def this_machine() -> tuple[str, str]:
    """The host and its namespace of process ids: containers can share the first and not the second."""
    namespace = ""
    with contextlib.suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return socket.gethostname(), namespace


def write_heartbeat(store: Store, name: str, heartbeat: Heartbeat) -> None:
    store.write(f"{_FOLDER}/{name}.json", _FORMAT.to_json(asdict(heartbeat)), durable=False)


def delete_heartbeats(store: Store, names: Collection[str]) -> None:
    store.delete([f"{_FOLDER}/{name}.json" for name in names])


def live_targets(store: Store) -> set[Target]:
    beats = read_heartbeats(store).values()
    return {target for beat in beats if not beat.has_ended for target in beat.targets}


def read_heartbeats(store: Store) -> dict[str, Heartbeat]:
    """By name, oldest first. One that was deleted meanwhile or torn by a power cut is left out."""
    found = {}
    for path in sorted(store.list(_FOLDER)):
        values = _FORMAT.from_json(store.read(path), store.location(path))
        with contextlib.suppress(TypeError):
            found[path.rpartition("/")[2].removesuffix(".json")] = Heartbeat(**values or {})
    return found
