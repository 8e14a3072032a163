"""Bridges between blocking code and the event loop that stay safe under cancellation."""

import asyncio
import contextlib
import queue
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import filelock

from cc_dagster.core.events import Event, OnEvent, ignore

T = TypeVar("T")
Work = Coroutine[Any, Any, object]

BLOCK_SIZE = 1 << 20
_CLEANUP_SECONDS = 3.5
_current = threading.local()

# asyncio's default executor has four threads more than there are cores, and DNS look-ups wait in it. One
# with a high limit is no answer: Python 3.12's miscounts its idle threads, and grows to any limit. So each
# loop keeps a stack of one-thread executors, as many as it has ever needed at once.
_idle_executors = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, list[ThreadPoolExecutor]]()


class _Stopped(Exception):
    """Unwinds a worker thread whose caller was cancelled."""


def stop_check() -> Callable[[], None]:
    """A function that raises once the caller of the current `offload` has been cancelled."""
    stop: threading.Event | None = getattr(_current, "stop", None)

    def check() -> None:
        if stop and stop.is_set():
            raise _Stopped

    return check


def sleep_unless_cancelled(seconds: float) -> bool:
    """False, and at once, if the caller of the current `offload` is cancelled or is tidying up after that."""
    stop: threading.Event = getattr(_current, "stop", None) or threading.Event()
    return not (getattr(_current, "is_tidying_up", False) or stop.wait(seconds))


def read_blocks(path: Path) -> Iterator[bytes]:
    check = stop_check()
    with path.open("rb", buffering=0) as file:
        while block := file.read(BLOCK_SIZE):
            check()
            yield block


async def offload(function: Callable[..., T], *arguments: Any) -> T:
    """Run in a thread. When cancelled, wait for the thread, so no lock is released under its feet."""
    stop = threading.Event()
    task = asyncio.current_task()
    is_tidying_up = bool(task and task.cancelling())

    def call() -> T:
        _current.stop = stop
        _current.is_tidying_up = is_tidying_up
        try:
            return function(*arguments)
        finally:
            _current.stop = None

    loop = asyncio.get_running_loop()
    idle = _idle_executors.setdefault(loop, [])
    executor = idle.pop() if idle else ThreadPoolExecutor(1, "cc-dagster")
    future = loop.run_in_executor(executor, call)
    future.add_done_callback(lambda done: None if done.cancelled() else idle.append(executor))
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        stop.set()
        with contextlib.suppress(Exception):
            await future
        raise


async def acquire_lock(lock: filelock.BaseFileLock) -> None:
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            await asyncio.sleep(0.2)


@contextlib.asynccontextmanager
async def hold_lock(lock: filelock.BaseFileLock) -> AsyncIterator[None]:
    await acquire_lock(lock)
    try:
        yield
    finally:
        lock.release()


async def run_together(*work: Work, chores: Sequence[Work] = ()) -> None:
    """Run all work to its end, with the endless chores beside it. The first error cancels everything."""
    try:
        async with asyncio.TaskGroup() as group:
            background = [group.create_task(chore) for chore in chores]
            if work:
                await asyncio.wait([group.create_task(coroutine) for coroutine in work])
            for task in background:
                task.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


def _new_event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    with contextlib.suppress(ImportError):  # it is a dependency only on Linux, where it was measured
        import aiofastnet

        aiofastnet.patch_loop(loop)  # asyncio's TLS runs Python code for each 16 kB, and copies it twice more
    return loop


def run_blocking(start: Callable[[OnEvent], Awaitable[T]], on_event: OnEvent | None = None) -> T:
    """Run `start(emit)` on a loop in a new thread, handing its events to `on_event` in this one.

    That works inside a running loop, and an interrupt (Ctrl-C, Dagster's Terminate) lands here and
    not in some task that might swallow it. The work is then cancelled and given a moment to save.
    """
    events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
    running: Future[asyncio.Task[T]] = Future()
    outcome: Future[T] = Future()
    finished = threading.Event()

    async def main() -> T:
        return await start(events.put if on_event else ignore)

    def serve() -> None:
        # The loop is made here too: on Windows, one made in the main thread takes over the signal
        # wake-up descriptor, and only the main thread could give that back.
        try:
            with contextlib.closing(_new_event_loop()) as loop:
                task = loop.create_task(main())
                running.set_result(task)
                loop.run_until_complete(asyncio.wait([task]))
                loop.run_until_complete(loop.shutdown_asyncgens())
            for executor in _idle_executors.pop(loop, []):
                executor.shutdown(wait=False)
            outcome.set_result(task.result())
        except BaseException as error:
            outcome.set_exception(error)
        finished.set()
        events.put(None)

    try:
        threading.Thread(target=serve, name="cc-dagster", daemon=True).start()
        while not (finished.is_set() and events.empty()):
            try:
                event = events.get(timeout=0.2)
            except queue.Empty:
                continue
            if event is not None and on_event:
                on_event(event)
    except BaseException:
        with contextlib.suppress(RuntimeError, TimeoutError):  # the loop has closed, or never began
            task = running.result(timeout=1)
            task.get_loop().call_soon_threadsafe(task.cancel)
        with contextlib.suppress(BaseException):  # a second interrupt must not cut the saving short
            finished.wait(_CLEANUP_SECONDS)
        with contextlib.suppress(BaseException):
            finished.wait(0.5)
            while on_event and not events.empty():
                event = events.get()
                if event is not None:
                    on_event(event)
        raise
    return outcome.result()
