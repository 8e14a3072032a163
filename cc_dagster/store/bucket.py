"""A destination in object storage. Files are staged on local disk, then uploaded."""

import contextlib
import hashlib
import os
import posixpath
import re
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from cc_dagster.core.concurrency import BLOCK_SIZE, stop_check
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent
from cc_dagster.core.files import require_file_locks
from cc_dagster.core.object_stores import LOST_RACE, STORE_ERRORS, can_pass, explain, open_bucket
from cc_dagster.core.settings import Settings, local_path, state_dir
from cc_dagster.core.wording import redact
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.folder import remove_abandoned
from cc_dagster.store.outages import Outages

T = TypeVar("T")

_CHUNK_SIZE = 8 << 20
_MOST_PARTS = 10_000  # S3's limit for one upload
_QUICK_RETRIES = 3  # obstore's own, so that one lost part does not start a whole upload again


class Bucket(Store):
    is_local = False

    def __init__(self, url: str, settings: Settings) -> None:
        self.root = redact(url).rstrip("/")
        staging = local_path(settings.staging_dir) if settings.staging_dir else state_dir() / "staging"
        self.scratch = staging / hashlib.sha256(self.root.encode()).hexdigest()[:16]
        self._copies = self.scratch / "tmp"
        self._client = open_bucket(
            self.root, min(settings.retries, _QUICK_RETRIES), settings.destination_profile
        )
        self._outages = Outages(self.root, settings)
        self._reached = False
        self._is_writable = False
        self._probing = threading.Lock()

    @property
    def waiting(self) -> str | None:
        return self._outages.waiting

    def report_outages_to(self, emit: OnEvent) -> None:
        self._outages.report_to(emit)

    def location(self, path: str) -> str:
        return f"{self.root}/{path}"

    def prepare(self) -> None:
        def write_a_probe() -> None:
            probe = f"{PRIVATE}/probes/{uuid.uuid4().hex}"
            self._client.put(probe, b"", mode="create")
            self._client.delete(probe)

        self._reach()
        with self._probing:  # a job and its record both ask, and one answer does for both
            if not self._is_writable:
                self._try_out("write to", write_a_probe)
                self._is_writable = True
        remedy = "Set --staging-dir to a local folder that you can write to."
        try:
            for folder in (self.partials, self._copies, self.scratch / "locks"):
                folder.mkdir(parents=True, exist_ok=True)
            require_file_locks(self.scratch / "locks", remedy)
        except OSError as error:
            raise InputError(
                f"Cannot stage files in {self.scratch.parent}: {error.strerror}. {remedy}"
            ) from None
        remove_abandoned(self._copies)

    def read(self, path: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return self._call(lambda: bytes(self._client.get(path).bytes()))
        return None

    def read_range(self, path: str, start: int, end: int) -> bytes:
        try:
            return self._call(lambda: bytes(self._client.get_range(path, start=start, end=end)))
        except OSError:  # a range that is empty, or lies past the end, is an error to the store
            if start >= min(end, self._call(lambda: self._client.head(path))["size"]):
                return b""
            raise

    def blocks(self, path: str) -> Iterator[bytes]:
        check = stop_check()
        size = self._call(lambda: self._client.head(path))["size"]
        for start in range(0, size, _CHUNK_SIZE):
            check()
            yield self.read_range(path, start, min(size, start + _CHUNK_SIZE))

    @contextlib.contextmanager
    def local_copy(self, path: str) -> Iterator[Path]:
        self._copies.mkdir(parents=True, exist_ok=True)
        copy = self._copies / uuid.uuid4().hex
        try:
            with copy.open("wb") as file:
                file.writelines(self.blocks(path))
            yield copy
        finally:
            copy.unlink(missing_ok=True)

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        self._call(lambda: self._client.put(path, data, use_multipart=False))

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> bool:
        def read_with_version() -> tuple[bytes | None, Any]:
            with contextlib.suppress(FileNotFoundError):
                found = self._client.get(path)
                version = {name: found.meta[name] for name in ("e_tag", "version") if found.meta[name]}
                return bytes(found.bytes()), version
            return None, "create"

        def write_unless_changed() -> bool:
            with contextlib.suppress(*LOST_RACE):
                self._client.put(path, new, mode=mode, use_multipart=False)
                return True
            return False

        old, mode = self._call(read_with_version)
        new = change(old)
        return self._call(write_unless_changed)

    def publish(self, staged: Path, path: str) -> None:
        with staged.open("rb") as file:  # held open, in case it is deleted while we wait for the bucket
            size = os.fstat(file.fileno()).st_size
            check = stop_check()
            if size <= _CHUNK_SIZE:
                self.write(path, b"".join(_exactly(size, file, check)))
            else:
                part_size = max(_CHUNK_SIZE, -(-size // (_MOST_PARTS * BLOCK_SIZE)) * BLOCK_SIZE)
                self._call(  # obstore aborts the upload on any error, ours included
                    lambda: self._client.put(
                        path, _exactly(size, file, check), chunk_size=part_size, max_concurrency=2
                    )
                )
        staged.unlink(missing_ok=True)

    def move(self, source: str, path: str) -> None:
        self._call(lambda: self._client.copy(source, path))
        self.delete([source])

    def delete(self, paths: Iterable[str]) -> None:
        doomed = [*paths]
        if doomed:
            with contextlib.suppress(FileNotFoundError):
                self._call(lambda: self._client.delete(doomed))

    def list(self, folder: str) -> dict[str, int]:
        return self._call(lambda: dict(self._listing(folder)))

    def folders_with(self, folder: str, pattern: re.Pattern[str]) -> set[str]:
        return self._call(
            lambda: {posixpath.dirname(path) for path, _ in self._listing(folder) if pattern.search(path)}
        )

    def size(self, path: str) -> int | None:
        size: int | None = self._head(path).get("size")
        return size

    def stamp(self, path: str) -> object:
        return self._head(path).get("e_tag")

    def sizes(self, paths: Sequence[str]) -> dict[str, int]:
        if not paths:
            return {}
        wanted = set(paths)
        folder = posixpath.commonpath([posixpath.dirname(path) for path in paths])
        return self._call(lambda: {path: size for path, size in self._listing(folder) if path in wanted})

    def _head(self, path: str) -> dict[str, Any]:
        with contextlib.suppress(FileNotFoundError):
            return dict(self._call(lambda: self._client.head(path)))
        return {}

    def _listing(self, folder: str) -> Iterator[tuple[str, int]]:
        for page in self._client.list(folder or None, chunk_size=1000):
            yield from ((entry["path"], entry["size"]) for entry in page)

    def _call(self, operation: Callable[[], T]) -> T:
        """Waits out an outage, and raises any other failure as an OSError."""
        self._reach()
        try:
            return self._outages.wait_out(operation)
        except FileNotFoundError:
            raise
        except STORE_ERRORS as error:
            raise OSError(explain(error)) from None

    def _reach(self) -> None:
        if not self._reached:
            self._try_out(
                "read", lambda: next(iter(self._client.list(f"{PRIVATE}/probes", chunk_size=1)), None)
            )
            self._reached = True

    def _try_out(self, action: str, operation: Callable[[], object]) -> None:
        """Finds a wrong bucket, endpoint or key at once. A job waits only for a bucket that worked before."""
        waits = self._outages.has_listener and self.partials.is_dir()
        try:
            if waits:
                self._outages.wait_out(operation)
            else:
                operation()
        except STORE_ERRORS as error:
            if waits and can_pass(error):
                raise OSError(explain(error)) from None
            raise InputError(
                f"Cannot {action} {self.root}. Check that the bucket exists, that the credential and "
                f"endpoint variables or the profile are set, and that they allow list, get, put and delete. "
                f"({explain(error)})"
            ) from None


def _exactly(size: int, file: BinaryIO, check: Callable[[], None]) -> Iterator[bytes]:
    file.seek(0)
    while size:
        check()
        block = file.read(min(size, BLOCK_SIZE))
        if not block:
            raise OSError(f"{file.name} was cut short during its upload")
        size -= len(block)
        yield block
