"""A destination on a local or mounted file system."""

import contextlib
import errno
import os
import re
import shutil
import stat
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import filelock

from cc_dagster.core.concurrency import read_blocks
from cc_dagster.core.errors import InputError
from cc_dagster.core.files import DISK_FULL, move_into_place, require_file_locks
from cc_dagster.core.wording import printable
from cc_dagster.store.base import PRIVATE, Store

_ABANDONED_AFTER = 3600


class Folder(Store):
    is_local = True

    def __init__(self, root: str) -> None:
        self.root = os.path.abspath(os.path.expanduser(root))
        self.scratch = Path(self.root, PRIVATE)
        self._temporaries = self.scratch / "tmp"

    def location(self, path: str) -> str:
        return f"{self.root}{os.sep}{path.replace('/', os.sep)}"

    def prepare(self) -> None:
        try:
            for folder in (self.partials, self._temporaries, self.scratch / "locks"):
                folder.mkdir(parents=True, exist_ok=True)
            with self._temporary() as probe:
                probe.touch()
            require_file_locks(self.scratch / "locks", "Mount it with locking on, or choose another folder.")
        except OSError as error:
            if error.errno in DISK_FULL:
                raise
            raise InputError(
                f"Cannot write to {printable(self.root)}: {error.strerror}. "
                "Choose a folder that you can write to."
            ) from None
        remove_abandoned(self._temporaries)

    def read(self, path: str) -> bytes | None:
        try:
            with open(self.location(path), "rb") as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def read_range(self, path: str, start: int, end: int) -> bytes:
        with open(self.location(path), "rb") as file:
            file.seek(start)
            return file.read(max(0, end - start))

    def blocks(self, path: str) -> Iterator[bytes]:
        return read_blocks(Path(self.location(path)))

    @contextlib.contextmanager
    def local_copy(self, path: str) -> Iterator[Path]:
        yield Path(self.location(path))

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        with self._temporary() as temporary:
            temporary.write_bytes(data)
            move_into_place(temporary, self.location(path), durable=durable)

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> bool:
        try:
            with filelock.FileLock(self.scratch / "locks" / "update", timeout=1):
                self.write(path, change(self.read(path)))
        except filelock.Timeout:
            return False
        return True

    def publish(self, staged: Path, path: str) -> None:
        target = self.location(path)
        try:
            move_into_place(staged, target)
        except OSError as error:
            if error.errno != errno.EXDEV:  # part of the tree is on another disk
                raise
            beside = os.path.join(os.path.dirname(target), f".{staged.name}")
            shutil.copyfile(staged, beside)
            move_into_place(beside, target)
            staged.unlink()

    def move(self, source: str, path: str) -> None:
        self.publish(Path(self.location(source)), path)

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.location(path))

    def list(self, folder: str) -> dict[str, int]:
        return self.sizes([f"{parent}/{name}" for parent, names in self._walk(folder) for name in names])

    def folders_with(self, folder: str, pattern: re.Pattern[str]) -> set[str]:
        return {
            parent
            for parent, names in self._walk(folder)
            if any(pattern.search(f"{parent}/{name}") for name in names)
        }

    def _walk(self, folder: str) -> Iterator[tuple[str, Sequence[str]]]:
        top = self.location(folder)
        for parent, _, names in os.walk(top):
            yield folder + parent[len(top) :].replace(os.sep, "/"), names

    def size(self, path: str) -> int | None:
        status = self._stat(path)
        return status.st_size if status and stat.S_ISREG(status.st_mode) else None

    def stamp(self, path: str) -> object:
        status = self._stat(path)
        return status and (status.st_ino, status.st_mtime_ns, status.st_size)

    def sizes(self, paths: Sequence[str]) -> dict[str, int]:
        sizes = ((path, self.size(path)) for path in paths)
        return {path: size for path, size in sizes if size is not None}

    def _stat(self, path: str) -> os.stat_result | None:
        try:
            return os.stat(self.location(path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    @contextlib.contextmanager
    def _temporary(self) -> Iterator[Path]:
        self._temporaries.mkdir(exist_ok=True)  # a cleaner may have taken it
        path = self._temporaries / uuid.uuid4().hex
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)


def remove_abandoned(folder: Path) -> None:
    """Remove the temporary files that killed processes left behind."""
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_AFTER:
                path.unlink()
