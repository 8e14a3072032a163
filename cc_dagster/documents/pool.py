"""Worker processes, one for each core, started as they are needed."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cc_dagster.transfer.failures import FileFailed


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    """Talks to its workers from threads, since not every event loop can run subprocesses."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(core_count())
        self._slots = asyncio.Semaphore(core_count())
        self._idle: list[subprocess.Popen[bytes]] = []

    async def carry_out(self, order: dict[str, Any]) -> None:
        async with self._slots:
            worker = self._idle.pop() if self._idle else _start()
            try:
                answer = await asyncio.get_running_loop().run_in_executor(self._threads, _ask, worker, order)
            except BaseException:
                _stop(worker)
                raise
            self._idle.append(worker)
        if "os_error" in answer:
            raise OSError(*answer["os_error"])
        if "damaged" in answer:
            raise FileFailed(f"damaged source: {answer['damaged']}")

    def close(self) -> None:
        while self._idle:
            _stop(self._idle.pop())
        self._threads.shutdown(wait=False)


def _start() -> subprocess.Popen[bytes]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-m", "cc_dagster.documents.worker"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


def _ask(worker: subprocess.Popen[bytes], order: dict[str, Any]) -> dict[str, Any]:
    assert worker.stdin and worker.stdout
    with contextlib.suppress(OSError, ValueError):
        worker.stdin.write(json.dumps(order).encode() + b"\n")
        worker.stdin.flush()
        return dict(json.loads(worker.stdout.readline()))
    raise FileFailed("the extraction process died on this file, perhaps for lack of memory")


def _stop(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    with contextlib.suppress(OSError), worker:  # closes the pipes and waits
        pass
