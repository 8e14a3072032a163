"""Bridges between blocking code and the event loop that stay safe under cancellation."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import filelock

from cc_dagster.core.events import Event, OnEvent, ignore

T = TypeVar("T")
Work = Coroutine[Any, Any, object]

BLOCK_SIZE = 1 << 20
_CLEANUP_SECONDS = 3.5
_current = threading.local()


class _Stopped(Exception):
    """Unwinds a worker thread whose caller was cancelled."""


def stop_check() -> Callable[[], None]:
    """A function that raises once the caller of the current `offload` has been cancelled."""
    stop: threading.Event | None = getattr(_current, "stop", None)

    def check() -> None:
        if stop and stop.is_set():
            raise _Stopped

    return check


def read_blocks(path: Path) -> Iterator[bytes]:
    check = stop_check()
    with path.open("rb", buffering=0) as file:
        while block := file.read(BLOCK_SIZE):
            check()
            yield block


async def offload(function: Callable[..., T], *arguments: Any) -> T:
    """Run in a thread. When cancelled, wait for the thread, so no lock is released under its feet."""
    stop = threading.Event()

    def call() -> T:
        _current.stop = stop
        try:
            return function(*arguments)
        finally:
            _current.stop = None

    future = asyncio.get_running_loop().run_in_executor(None, call)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        stop.set()
        with contextlib.suppress(Exception):
            await future
        raise


@contextlib.asynccontextmanager
async def hold_lock(lock: filelock.BaseFileLock) -> AsyncIterator[None]:
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            await asyncio.sleep(0.2)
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


def run_blocking(start: Callable[[OnEvent], Awaitable[T]], on_event: OnEvent | None = None) -> T:
    """Run `start(emit)` on a loop in a new thread, handing its events to `on_event` in this one.

    That works inside a running loop, and an interrupt (Ctrl-C, Dagster's Terminate) lands here and
    not in some task that might swallow it. The work is then cancelled and given a moment to save.
    """
    events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
    loop = asyncio.new_event_loop()

    async def main() -> T:
        return await start(events.put if on_event else ignore)

    task = loop.create_task(main())
    finished = threading.Event()

    def serve() -> None:
        with contextlib.closing(loop):
            loop.run_until_complete(asyncio.wait([task]))
            loop.run_until_complete(loop.shutdown_asyncgens())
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
        with contextlib.suppress(RuntimeError):  # the loop has already closed
            loop.call_soon_threadsafe(task.cancel)
        with contextlib.suppress(BaseException):  # a second interrupt must not cut the saving short
            finished.wait(_CLEANUP_SECONDS)
        with contextlib.suppress(BaseException):
            finished.wait(0.5)
            while on_event and not events.empty():
                if (event := events.get()) is not None:
                    on_event(event)
        raise
    return task.result()
