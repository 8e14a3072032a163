"""The least CPU time that a verified download can take: TLS, the two hashes and the writes, and no more."""

import contextlib
import hashlib
import http.client
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from benchmarks.sandbox import HOST, Lab

_BLOCK_SIZE = 1 << 18  # small enough to stay in the processor's cache from one step to the next


def print_floor(lab: Lab, keys: Sequence[str]) -> None:
    """Downloads the keys one after another through one reused buffer, and times each step."""
    spent: Counter[str] = Counter()
    buffer, server_before = memoryview(bytearray(_BLOCK_SIZE)), lab.server_cpu_seconds()
    (folder := lab.folder / "runs").mkdir(exist_ok=True)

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
    server, cores = lab.server_cpu_seconds() - server_before, len(os.sched_getaffinity(0))
    steps = ", ".join(f"{step} {seconds:.1f}" for step, seconds in spent.items())
    print(
        f"{'floor':24} CPU {spent.total():.1f} s ({steps}). With nginx's {server:.1f} s, "
        f"that fills {cores} cores for {(spent.total() + server) / cores:.2f} s",
        flush=True,
    )
