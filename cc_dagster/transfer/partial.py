"""An unfinished download: its bytes so far, and a note of the object's version that they belong to."""

import asyncio
import contextlib
import hashlib
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from cc_dagster.core.concurrency import offload, read_blocks
from cc_dagster.core.errors import require_known_format
from cc_dagster.transfer.checks import Hashes, ObjectVersion

_FORMAT_VERSION = 1
_MAX_PENDING_BYTES = 2 << 20
_WRITE_BACK_EVERY = 16 << 20


def partial_name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def _start_writing_back(descriptor: int) -> None:
    """A hint that leaves the final sync little to wait for, and keeps terabytes out of the page cache."""
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


class StagedFileLost(Exception):
    """The partial file no longer holds the bytes that were hashed: something deleted or changed it."""


class Partial:
    """The caller holds the key's lock. Methods that are not `async` block.

    The note outlives the bytes' move into place, until the manifest has the row, so a kill in
    between costs no request. `foreign` marks bytes that began as a copy of someone else's file.
    """

    def __init__(self, folder: Path, key: str) -> None:
        self.path = folder / f"{partial_name(key)}.part"
        self._note = self.path.with_suffix(".json")
        self.version: ObjectVersion | None = None
        self.foreign = False
        self.size = 0
        self._hashes: Hashes | None = None
        self._unstarted = False
        self._inode = 0
        try:
            note = json.loads(self._note.read_bytes())
            require_known_format(note["format_version"], _FORMAT_VERSION, str(self._note))
            size = None if note["size"] is None else int(note["size"])
            self.version = ObjectVersion(size, note["etag"], note["last_modified"])
            self.foreign = note["foreign"]
            status = self.path.stat()
            self.size = status.st_size
            self._inode = status.st_ino
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            pass

    def restart(self, version: ObjectVersion, *, foreign: bool = False) -> None:
        """Start from byte 0. The files change only with the first write, which runs in a thread."""
        self.version = version
        self.foreign = foreign
        self.size = 0
        self._hashes = Hashes(version)
        self._unstarted = True

    def copy_from(self, source: Path, version: ObjectVersion) -> None:
        self.restart(version, foreign=True)
        for block in read_blocks(source):
            self.append([block])

    def hashes(self) -> Hashes:
        if self._hashes is None:
            assert self.version
            self.require_intact()
            self._hashes = Hashes.of_file(self.path, self.version)
        return self._hashes

    async def hashes_async(self) -> Hashes:
        return self._hashes or await offload(self.hashes)

    def append(self, chunks: list[bytes]) -> None:
        hashes = self.hashes()
        if self._unstarted:
            self._start_file()
        with self.path.open("ab") as file:
            if not self._is_ours(os.fstat(file.fileno())):
                raise StagedFileLost
            for chunk in chunks:
                file.write(chunk)
                hashes.update(chunk)
            if hashes.size // _WRITE_BACK_EVERY > self.size // _WRITE_BACK_EVERY:
                _start_writing_back(file.fileno())
        self.size = hashes.size

    def is_intact(self) -> bool:
        """Whether the file at `path` is the one that we wrote, at the size at which we left it."""
        try:
            return self._is_ours(self.path.stat())
        except FileNotFoundError:
            return False

    def require_intact(self) -> None:
        if not self.is_intact():
            raise StagedFileLost

    def _is_ours(self, status: os.stat_result) -> bool:
        return (status.st_ino, status.st_size) == (self._inode, self.size)

    def _start_file(self) -> None:
        assert self.version
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.unlink(missing_ok=True)  # first, so that old bytes never sit under a new note
        note = {"format_version": _FORMAT_VERSION, "foreign": self.foreign, **vars(self.version)}
        self._note.write_bytes(json.dumps(note).encode())
        with self.path.open("ab") as file:
            self._inode = os.fstat(file.fileno()).st_ino
        self._unstarted = False

    @contextlib.asynccontextmanager
    async def writer(self) -> AsyncIterator[Callable[[bytes], Awaitable[None]]]:
        """Writes and hashes in a thread while the caller reads on. Any exit waits for what is pending."""
        pending: list[bytes] = []
        draining: asyncio.Task[None] | None = None
        taken = asyncio.Event()

        async def drain() -> None:
            try:
                while pending:
                    chunks = pending.copy()
                    pending.clear()
                    taken.set()
                    await offload(self.append, chunks)
            finally:
                taken.set()

        async def write(chunk: bytes) -> None:
            nonlocal draining
            if draining and draining.done():
                draining.result()
            pending.append(chunk)
            if not draining or draining.done():
                draining = asyncio.create_task(drain())
            if sum(map(len, pending)) > _MAX_PENDING_BYTES:
                taken.clear()
                await taken.wait()

        try:
            yield write
        finally:
            if draining:
                try:
                    await asyncio.shield(draining)
                except asyncio.CancelledError:
                    await draining
                    raise

    def clear(self) -> None:
        self.path.unlink(missing_ok=True)
        self._note.unlink(missing_ok=True)
        self.version = None
        self.foreign = False
        self.size = 0
        self._hashes = None
