"""Worker processes that run any picklable function, for work that needs every core.

loky's pool was tried, and fails in two ways: it cannot start inside a Celery worker, which is a daemonic
process, and its workers live on after their parent is killed. multiprocessing also needs a `__main__`
guard in users' scripts. So a worker here is a plain subprocess, which ends when its input closes.
"""

import asyncio
import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn, Self, TypeVar

import cloudpickle

T = TypeVar("T")

_TRIES = 3
_SECONDS_TO_START = 120


class WorkerDied(Exception):
    """Every worker that was given this call died on it."""


def default_workers() -> int:
    """The cores that this process may use, within its CPU affinity and its container's CPU quota."""
    import loky  # slow to import, and workers never need it

    return int(loky.cpu_count())


class Workers:
    """At most `count` processes, started as they are needed. Leaving the `with` block ends them."""

    def __init__(self, count: int | None = None) -> None:
        self.count = count or default_workers()
        self._threads = ThreadPoolExecutor(self.count)  # not every event loop can talk to subprocesses
        self._slots = asyncio.Semaphore(self.count)
        self._idle: list[subprocess.Popen[bytes]] = []
        self._busy: set[int] = set()  # process ids
        self._cpu_seconds = self._last_work_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.end_idle()
        self._threads.shutdown(wait=False)

    def end_idle(self) -> None:
        """That frees their memory. A later call starts new ones."""
        while self._idle:
            _stop(self._idle.pop())

    def last_work_at(self) -> float:
        """The Unix time at which a call was last seen to use the CPU, or 0. It tells slow from stuck."""
        import psutil  # workers never need it

        with contextlib.suppress(psutil.Error):
            seconds = sum(psutil.Process(pid).cpu_times().user for pid in self._busy)
            if seconds != self._cpu_seconds:
                self._cpu_seconds = seconds
                self._last_work_at = time.time()
        return self._last_work_at

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call the function in a worker, and return its result or raise its exception.

        If the worker dies, a new one repeats the call, so the function must be safe to repeat.
        Cancelling kills the worker.

        Raises:
            WorkerDied: Three workers in a row died.
        """
        call = cloudpickle.dumps((function, arguments))
        async with self._slots:
            for attempt in range(_TRIES):
                worker = self._idle.pop() if self._idle and not attempt else _start()
                self._busy.add(worker.pid)
                try:
                    answer = await asyncio.wrap_future(self._threads.submit(_ask, worker, call))
                except BaseException:
                    _stop(worker)
                    raise
                finally:
                    self._busy.discard(worker.pid)
                if answer is not None:
                    self._idle.append(worker)
                    return _result_of(answer)  # type: ignore[no-any-return]
                _stop(worker)
        raise WorkerDied(f"the worker process died {_TRIES} times, perhaps for lack of memory")


class LoneWorker:
    """One process for calls that may crash or hang. Each new process runs `prepare` first."""

    def __init__(self, prepare: Callable[[], None]) -> None:
        self._prepare = prepare
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Unless it is running. Raises WorkerDied if it cannot start."""
        if self._process and self._process.poll() is None:
            return
        self.stop()
        self._process = _start()
        self.call(self._prepare, seconds=_SECONDS_TO_START)

    def call(self, function: Callable[..., T], *arguments: Any, seconds: float) -> T:
        """Raises WorkerDied if the process dies or takes longer. It must then be started again."""
        assert self._process
        timer = threading.Timer(seconds, self._process.kill)
        timer.start()
        try:
            answer = _ask(self._process, cloudpickle.dumps((function, arguments)))
        finally:
            timer.cancel()
        if answer is None:
            self.stop()
            raise WorkerDied("a worker process died, perhaps for lack of memory")
        return _result_of(answer)  # type: ignore[no-any-return]

    def stop(self) -> None:
        if self._process:
            _stop(self._process)
            self._process = None


def _start() -> subprocess.Popen[bytes]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-m", __name__]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


def _ask(worker: subprocess.Popen[bytes], call: bytes) -> bytes | None:
    """None if the worker died. Messages are pickled twice: the outer pickle only frames the bytes."""
    assert worker.stdin and worker.stdout
    with contextlib.suppress(OSError, ValueError, EOFError, pickle.UnpicklingError):
        pickle.dump(call, worker.stdin)
        worker.stdin.flush()
        return bytes(pickle.load(worker.stdout))
    return None


def _result_of(answer: bytes) -> Any:
    result, error = pickle.loads(answer)
    if error is not None:
        raise error
    return result


def _stop(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    with contextlib.suppress(OSError), worker:  # closes the pipes and waits
        pass


def _answer(call: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(call)
        return bytes(cloudpickle.dumps((function(*arguments), None)))
    except Exception as error:
        trace = f"In the worker process:\n{traceback.format_exc()}"
        error.add_note(trace)
        try:
            answer = cloudpickle.dumps((None, error))
            pickle.loads(answer)
        except Exception:  # not every exception survives pickling
            answer = cloudpickle.dumps((None, RuntimeError(trace)))
        return bytes(answer)


def _serve() -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a function prints must not pass for an answer
    incoming = os.fdopen(os.dup(0), "rb")
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                calls.put(pickle.load(incoming))
        finally:
            os._exit(0)  # the parent is gone, so even a call under way is of no use

    threading.Thread(target=listen, daemon=True).start()
    while True:
        answer = _answer(calls.get())
        sys.stdout.flush()
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
