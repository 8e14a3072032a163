"""A small record in the state folder that all of the user's processes read and change in turn."""

import contextlib
import copy
import json
import math
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar

import filelock

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.files import DISK_FULL
from cc_dagster.core.wording import printable

_RECORD_SIZE = 4096  # one padded write, never a truncation, so a kill cannot leave half a record
_LOCK_PATIENCE = 1.0


class Record(Protocol):
    """A dataclass of numbers and text, with a default for each."""

    def merged(self, other: Self) -> Self:
        """The more cautious of two records that were changed apart."""


R = TypeVar("R", bound=Record)
T = TypeVar("T")

_unsaved: dict[Path, "_RecordFile[Any]"] = {}  # so that this process's next run starts from them


class SharedState(Generic[R]):
    """While the file cannot be used, the record lives on in memory, and the user is told once."""

    def __init__(self, path: Path, kind: type[R], what: str, emit: OnEvent) -> None:
        self._file: _RecordFile[R] = _unsaved.get(path) or _RecordFile(path, kind)
        self._path = path
        self._what = what
        self._emit = emit
        self._has_warned = False
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("ab").close()
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise InputError(
                    f"Cannot keep the shared {what} in {path.parent}: {error.strerror}. "
                    "Set CC_DAGSTER_STATE_DIR to a folder that you can write to."
                ) from None

    async def update(self, change: Callable[[R], T]) -> tuple[R, T]:
        """Calls `change` on the newest record, in a thread. Returns a copy of the record, and the result."""
        record, result, failure = await offload(self._file.update, change)
        if failure and not self._has_warned:
            self._has_warned = True
            self._emit(
                Notice(
                    f"The {self._what} is no longer shared with your other processes: cannot use "
                    f"{self._path.parent} ({failure}). This process still keeps to it by itself. "
                    "Mend that folder, or set CC_DAGSTER_STATE_DIR to another."
                )
            )
        return record, result


class _RecordFile(Generic[R]):
    def __init__(self, path: Path, kind: type[R]) -> None:
        self._path = path
        self._kind = kind
        self._record = kind()
        self._last_seen = b""
        self._is_saved = True
        self._thread_lock = threading.Lock()
        self._file_lock = filelock.FileLock(path.with_suffix(".lock"), thread_local=False)

    def update(self, change: Callable[[R], T]) -> tuple[R, T, str | None]:
        with self._thread_lock, contextlib.ExitStack() as stack:
            descriptor = None
            failure = None
            try:
                descriptor = self._open(stack)
                self._adopt(os.read(descriptor, _RECORD_SIZE))
            except OSError as error:  # includes the lock's timeout: its holder may be suspended
                failure = error.strerror or "its lock cannot be had"
            result = change(self._record)
            if descriptor is not None and not failure:
                failure = self._save(descriptor)
            self._is_saved = not failure
            if failure:
                _unsaved[self._path] = self
            else:
                _unsaved.pop(self._path, None)
            return copy.copy(self._record), result, failure

    def _open(self, stack: contextlib.ExitStack) -> int:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        patience = _LOCK_PATIENCE if self._is_saved else 0
        stack.enter_context(self._file_lock.acquire(patience, poll_interval=0.001))
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)
        stack.callback(os.close, descriptor)
        return descriptor

    def _adopt(self, stored: bytes) -> None:
        theirs = parse_record(stored, self._kind) if stored != self._last_seen else None
        if theirs:
            self._record = theirs if self._is_saved else theirs.merged(self._record)
        self._last_seen = stored

    def _save(self, descriptor: int) -> str | None:
        encoded = json.dumps(vars(self._record)).encode().ljust(_RECORD_SIZE)
        try:
            os.lseek(descriptor, 0, os.SEEK_SET)
            if encoded != self._last_seen and os.write(descriptor, encoded) < len(encoded):
                return "the disk is full"
        except OSError as error:
            return error.strerror or "it cannot be written"
        self._last_seen = encoded
        return None


def parse_record(stored: bytes, kind: type[R]) -> R | None:
    """None if it is damaged."""
    defaults = vars(kind())
    try:
        values = {
            name: printable(value) if isinstance(defaults[name], str) else float(value)
            for name, value in json.loads(stored.rstrip()).items()
        }
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return None
    is_sound = all(isinstance(value, str) or 0 <= value < math.inf for value in values.values())
    return kind(**values) if is_sound and values.keys() == defaults.keys() else None
