"""Local files: giving one its name only once it is whole and on the disk, and checking for locks."""

import contextlib
import errno
import hashlib
import os
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable

if sys.platform != "win32":
    import fcntl

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Readers see the old file or the new one, never a part. Makes missing folders; raises OSError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with temporary_beside(path) as temporary:
        temporary.write_bytes(data)
        move_into_place(temporary, path, durable=durable)


@contextlib.contextmanager
def temporary_beside(path: Path) -> Iterator[Path]:
    """A name under which to write the file. Its lock tells `remove_leftovers` that the writer is alive."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with contextlib.ExitStack() as holding:
            if sys.platform != "win32":  # there an open file can be neither renamed nor deleted
                file = holding.enter_context(temporary.open("wb"))
                with contextlib.suppress(OSError):  # not every file system has locks
                    fcntl.flock(file, fcntl.LOCK_EX)
            yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def remove_leftovers(folder: Path) -> None:
    """Deletes the temporary files that killed runs left in a user's folder."""
    for path in folder.glob(f".{'[0-9a-f]' * 32}.tmp"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as holding:
            if sys.platform != "win32":
                fcntl.flock(holding.enter_context(path.open("rb")), fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()


def move_into_place(source: str | Path, target: str | Path, *, durable: bool = True) -> None:
    """Rename within one file system. If `durable`, the bytes and the new name outlast a power cut."""
    if durable:
        _sync(source, os.O_RDWR)
    changed = [os.path.dirname(os.path.abspath(target))]
    while not os.path.isdir(changed[-1]):
        changed.append(os.path.dirname(changed[-1]))
    if len(changed) > 1:
        os.makedirs(changed[0], exist_ok=True)
    _replace(source, target)
    if not durable:
        return
    for folder in changed:
        with contextlib.suppress(OSError):  # Windows and some network file systems cannot sync folders
            _sync(folder, os.O_RDONLY)


def require_file_locks(folder: Path, remedy: str) -> None:
    """Where locks do not work, some versions of filelock wait for ever and others raise in mid-run."""
    if sys.platform == "win32":
        return
    with (folder / "probe").open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno == errno.ENOLCK:
                raise InputError(
                    f"File locks do not work in {printable(folder)}: {error.strerror}. {remedy}"
                ) from None


def _replace(source: str | Path, target: str | Path) -> None:
    for _ in range(50 if os.name == "nt" else 0):  # Windows refuses while a reader has the target open
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(0.1)
    return os.replace(source, target)


def _sync(path: str | Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # where fsync leaves the bytes in the drive's cache
            with contextlib.suppress(OSError):  # not every file system has it
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
