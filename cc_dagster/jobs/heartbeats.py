"""What each run under way last said of itself, what it is using, and whether it is still alive.

A run that ends well deletes its heartbeat. That of a failed or dead run stays until the work is run again.
"""

import contextlib
import os
import socket
import threading
import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal

import psutil

from cc_dagster.jobs.takedowns import read_takedowns
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format
from cc_dagster.store.targets import Kind, Target

RunState = Literal["running", "blocked", "stuck", "dead", "failed"]

DEAD_AFTER = 120.0
_BEAT_EVERY_ON_DISK = 3.0
_BEAT_EVERY_IN_BUCKET = 10.0
_FORMAT = Format(version=1)
_FOLDER = f"{PRIVATE}/heartbeats"


@dataclass(frozen=True, kw_only=True)
class Heartbeat:
    """Times are Unix times."""

    kind: Kind
    crawls: Sequence[Sequence[str | None]]  # pairs of crawl and subset
    name: str | None
    run_id: str
    host: str
    pid_namespace: str
    pid: int
    started_at: float
    heartbeat_at: float
    last_progress_at: float
    reads: Sequence[Sequence[Any]] = ()  # targets
    shard: str | None = None
    progress: str | None = None
    waiting: str | None = None
    waiting_until: float | None = None
    blocked: bool = False
    last_error: str | None = None
    failure_kind: str | None = None

    @classmethod
    def first(cls, target: Target, run_id: str) -> "Heartbeat":
        host, pid_namespace = _this_machine()
        now = time.time()
        return cls(
            kind=target.kind,
            crawls=[(target.crawl, target.subset)],
            name=target.name,
            run_id=run_id,
            host=host,
            pid_namespace=pid_namespace,
            pid=os.getpid(),
            started_at=now,
            heartbeat_at=now,
            last_progress_at=now,
        )

    def state(self, stuck_after: float) -> RunState:
        if self.failure_kind:
            return "failed"
        if time.time() - self.heartbeat_at > DEAD_AFTER or self._process_is_gone():
            return "dead"
        if self.blocked:
            return "blocked"
        return "stuck" if time.time() - self.last_progress_at > stuck_after else "running"

    @property
    def targets(self) -> list[Target]:
        """What it writes."""
        return [Target(self.kind, crawl, subset, self.name) for crawl, subset in self.crawls]

    @property
    def uses(self) -> set[Target]:
        """What it reads or writes."""
        return {*self.targets, *(Target(*target) for target in self.reads)}

    @property
    def description(self) -> str:
        first, *others = self.targets
        more = f"and {len(others)} more" if others else None
        words = [self.kind, first.crawl, first.subset, more, self.name, self.shard and f"shard {self.shard}"]
        return " ".join(filter(None, words))

    @property
    def has_ended(self) -> bool:
        return self.state(stuck_after=0) in ("failed", "dead")

    def repeats(self, earlier: "Heartbeat") -> bool:
        """Whether this run takes up the work of that one. Two shards of one division do not."""
        my_number, _, my_count = (self.shard or "").partition("/")
        its_number, _, its_count = (earlier.shard or "").partition("/")
        are_siblings = my_count and my_count == its_count and my_number != its_number
        return not (are_siblings or set(self.targets).isdisjoint(earlier.targets))

    def _process_is_gone(self) -> bool:
        if (self.host, self.pid_namespace) != _this_machine():
            return False
        try:
            return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.Error as error:
            return isinstance(error, psutil.NoSuchProcess)


def _this_machine() -> tuple[str, str]:
    """The host and its namespace of process ids: containers can share the first and not the second."""
    namespace = ""
    with contextlib.suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return socket.gethostname(), namespace


def beat_interval(store: Store) -> float:
    return _BEAT_EVERY_ON_DISK if store.is_local else _BEAT_EVERY_IN_BUCKET


def new_heartbeat_name() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:12]}"


def write_heartbeat(store: Store, name: str, heartbeat: Heartbeat) -> None:
    if heartbeat.last_error:
        heartbeat = replace(heartbeat, last_error=read_takedowns(store).scrub(heartbeat.last_error))
    store.write(f"{_FOLDER}/{name}.json", _FORMAT.to_json(asdict(heartbeat)), durable=False)


def delete_heartbeats(store: Store, names: Collection[str]) -> None:
    store.delete([f"{_FOLDER}/{name}.json" for name in names])


def forget_earlier_tries(store: Store, heartbeat: Heartbeat) -> None:
    """Delete the heartbeats of the failed and dead runs whose work this one takes up."""
    earlier = read_heartbeats(store).items()
    delete_heartbeats(store, [name for name, beat in earlier if heartbeat.repeats(beat) and beat.has_ended])


def read_heartbeats(store: Store) -> dict[str, Heartbeat]:
    """By name, oldest first. One that was deleted meanwhile or torn by a power cut is left out."""
    found = {}
    for path in sorted(store.list(_FOLDER)):
        values = _FORMAT.from_json(store.read(path), store.location(path))
        with contextlib.suppress(TypeError):
            found[path.rpartition("/")[2].removesuffix(".json")] = Heartbeat(**values or {})
    return found


@contextlib.contextmanager
def reading(store: Store, reader: Target, targets: Collection[Target]) -> Iterator[None]:
    """Keeps removals away from these targets while a user's own code reads them, however long it takes."""
    name = new_heartbeat_name()
    first = replace(
        Heartbeat.first(reader, str(uuid.uuid4())), reads=list(targets), progress="a batch is open"
    )
    has_ended = threading.Event()

    def keep_beating() -> None:
        while not has_ended.wait(beat_interval(store)):
            with contextlib.suppress(OSError):
                now = time.time()
                write_heartbeat(store, name, replace(first, heartbeat_at=now, last_progress_at=now))

    forget_earlier_tries(store, first)
    write_heartbeat(store, name, first)
    beating = threading.Thread(target=keep_beating, name="cc-dagster", daemon=True)
    beating.start()
    try:
        yield
    finally:
        has_ended.set()
        beating.join()
        with contextlib.suppress(OSError):  # it then reads as dead within two minutes
            delete_heartbeats(store, [name])
