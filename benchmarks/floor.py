"""The least CPU time that a verified download can take: TLS, the two hashes and the writes, and no more."""

import contextlib
import hashlib
import http.client
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from benchmarks.sandbox import HOST, Lab

_BLOCK_SIZE = 1 << 18  # small enough to stay in the processor's cache from one step to the next


def measure_floor(lab: Lab, keys: Sequence[str]) -> dict[str, float]:
    """Downloads the keys one after another through one reused buffer. Gives the CPU time of each step."""
    spent: dict[str, float] = defaultdict(float)
    buffer, server_before = memoryview(bytearray(_BLOCK_SIZE)), lab.server_cpu_seconds()
    folder = lab.folder / "runs"
    folder.mkdir(exist_ok=True)

    @contextlib.contextmanager
    def timed(step: str) -> Iterator[None]:
        started = time.thread_time()
        yield
        spent[step] += time.thread_time() - started

    with contextlib.closing(http.client.HTTPSConnection(HOST)) as connection:
        for number, key in enumerate(keys):
            connection.request("GET", f"/{key}")
            reply, hashes = connection.getresponse(), [hashlib.md5(), hashlib.sha256()]
            with (folder / f"floor-{number}").open("wb", buffering=0) as file:
                while True:
                    with timed("TLS"):
                        block = buffer[: reply.readinto(buffer)]
                    if not block:
                        break
                    for digest in hashes:
                        with timed(digest.name):
                            digest.update(block)
                    with timed("writes"):
                        file.write(block)
                with timed("writes"):
                    os.fsync(file.fileno())
    for path in folder.glob("floor-*"):
        path.unlink()
    return spent | {"nginx": lab.server_cpu_seconds() - server_before}


def print_floor(rounds: Sequence[Mapping[str, float]], our_seconds: float) -> None:
    cores = len(os.sched_getaffinity(0))
    floors = [sum(spent.values()) / cores for spent in rounds]
    steps = ", ".join(
        f"{step} {statistics.median(spent[step] for spent in rounds):.1f}" for step in rounds[0]
    )
    floor = statistics.median(floors)
    print(
        f"{'floor':24} {floor:7.2f} s ({min(floors):.2f} to {max(floors):.2f})  on {cores} cores, "
        f"from the CPU seconds of {steps}. Ours is {our_seconds / floor:.2f}x that.",
        flush=True,
    )
