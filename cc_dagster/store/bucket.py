"""A destination in object storage. Files are staged on local disk, then uploaded."""

import contextlib
import hashlib
import posixpath
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from cc_dagster.core.concurrency import read_blocks, stop_check
from cc_dagster.core.errors import InputError
from cc_dagster.core.object_stores import LOST_RACE, STORE_ERRORS, explain, open_bucket
from cc_dagster.core.settings import Settings, local_path, state_dir
from cc_dagster.core.wording import redact
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.folder import remove_abandoned

_CHUNK_SIZE = 8 << 20
_MOST_RETRIES = 30


class Bucket(Store):
    is_local = False

    def __init__(self, url: str, settings: Settings) -> None:
        self.root = redact(url).rstrip("/")
        staging = local_path(settings.staging_dir) if settings.staging_dir else state_dir() / "staging"
        self.scratch = staging / hashlib.sha256(self.root.encode()).hexdigest()[:16]
        self._copies = self.scratch / "tmp"
        self._patient = open_bucket(self.root, min(settings.retries, _MOST_RETRIES))
        self._reached = False

    @property
    def _store(self) -> Any:
        """The first use finds a wrong bucket, endpoint or key at once, not after minutes of retries."""
        if not self._reached:
            with self._refusing("read"):
                next(iter(open_bucket(self.root, retries=1).list(f"{PRIVATE}/probes", chunk_size=1)), None)
            self._reached = True
        return self._patient

    def location(self, path: str) -> str:
        return f"{self.root}/{path}"

    def prepare(self) -> None:
        probe, store = f"{PRIVATE}/probes/{uuid.uuid4().hex}", self._store
        with self._refusing("write to"):
            store.put(probe, b"", mode="create")
            store.delete(probe)
        try:
            for folder in (self.partials, self._copies, self.scratch / "locks"):
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot stage files in {self.scratch.parent}: {error.strerror}. "
                "Set --staging-dir to a folder that you can write to."
            ) from None
        remove_abandoned(self._copies)

    def read(self, path: str) -> bytes | None:
        with _as_os_error(), contextlib.suppress(FileNotFoundError):
            return bytes(self._store.get(path).bytes())
        return None

    def blocks(self, path: str) -> Iterator[bytes]:
        check = stop_check()
        with _as_os_error():
            size = self._store.head(path)["size"]
            for start in range(0, size, _CHUNK_SIZE):
                check()
                yield bytes(self._store.get_range(path, start=start, end=min(size, start + _CHUNK_SIZE)))

    @contextlib.contextmanager
    def local_copy(self, path: str) -> Iterator[Path]:
        copy = self._copies / uuid.uuid4().hex
        try:
            with copy.open("wb") as file:
                file.writelines(self.blocks(path))
            yield copy
        finally:
            copy.unlink(missing_ok=True)

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        with _as_os_error():
            self._store.put(path, data, use_multipart=False)

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> bool:
        old: bytes | None = None
        mode: Any = "create"
        with _as_os_error(), contextlib.suppress(FileNotFoundError):
            found = self._store.get(path)
            mode = {name: found.meta[name] for name in ("e_tag", "version") if found.meta[name]}
            old = bytes(found.bytes())
        new = change(old)
        with _as_os_error(), contextlib.suppress(*LOST_RACE):
            self._store.put(path, new, mode=mode, use_multipart=False)
            return True
        return False

    def publish(self, staged: Path, path: str) -> None:
        if staged.stat().st_size <= _CHUNK_SIZE:
            self.write(path, staged.read_bytes())
        else:
            with _as_os_error():  # obstore aborts the upload on any error, ours included
                self._store.put(path, read_blocks(staged), chunk_size=_CHUNK_SIZE, max_concurrency=2)
        staged.unlink()

    def delete(self, paths: Iterable[str]) -> None:
        if doomed := [*paths]:
            with _as_os_error(), contextlib.suppress(FileNotFoundError):
                self._store.delete(doomed)

    def list(self, folder: str) -> dict[str, int]:
        return dict(self._listing(folder))

    def size(self, path: str) -> int | None:
        size: int | None = self._head(path).get("size")
        return size

    def stamp(self, path: str) -> object:
        return self._head(path).get("e_tag")

    def sizes(self, paths: Sequence[str]) -> dict[str, int]:
        if not paths:
            return {}
        wanted, folder = set(paths), posixpath.commonpath([posixpath.dirname(path) for path in paths])
        return {path: size for path, size in self._listing(folder) if path in wanted}

    def _head(self, path: str) -> dict[str, Any]:
        with _as_os_error(), contextlib.suppress(FileNotFoundError):
            return dict(self._store.head(path))
        return {}

    def _listing(self, folder: str) -> Iterator[tuple[str, int]]:
        with _as_os_error():
            for page in self._store.list(folder or None, chunk_size=1000):
                yield from ((entry["path"], entry["size"]) for entry in page)

    @contextlib.contextmanager
    def _refusing(self, action: str) -> Iterator[None]:
        try:
            yield
        except STORE_ERRORS as error:
            raise InputError(
                f"Cannot {action} {self.root}. Check that the bucket exists, that the credential and "
                f"endpoint variables are set, and that they allow list, get, put and delete. "
                f"({explain(error)})"
            ) from None


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except STORE_ERRORS as error:
        raise OSError(explain(error)) from None
