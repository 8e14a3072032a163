"""What a folder and a bucket have in common."""

import contextlib
import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import filelock

from cc_dagster.core.errors import StorageError
from cc_dagster.core.events import OnEvent
from cc_dagster.core.files import DISK_FULL
from cc_dagster.core.wording import printable

PRIVATE = ".cc-dagster"


class Store(ABC):
    """Paths are relative and use slashes. Methods block, and raise OSError. Every write is atomic."""

    root: str
    scratch: Path  # on local disk: partial files and locks
    is_local: bool

    @property
    def partials(self) -> Path:
        return self.scratch / "partial"

    @property
    def waiting(self) -> str | None:
        """Words for a progress line while an outage of the destination is being waited out."""
        return None

    def report_outages_to(self, emit: OnEvent) -> None:  # noqa: B027
        """Call this on the job's event loop, before the job's first use of the store."""

    def lock(self, kind: str, hex_name: str) -> filelock.BaseFileLock:
        """Lock files are never removed, so names share 4,096 of them for each kind."""
        return filelock.FileLock(self.scratch / "locks" / f"{kind}-{hex_name[:3]}", thread_local=False)

    def sha256(self, path: str) -> str:
        digest = hashlib.sha256()
        for block in self.blocks(path):
            digest.update(block)
        return digest.hexdigest()

    @abstractmethod
    def location(self, path: str) -> str:
        """An absolute path or a URL."""

    @abstractmethod
    def prepare(self) -> None:
        """Make sure that we can write here, or raise InputError."""

    @abstractmethod
    def read(self, path: str) -> bytes | None: ...

    @abstractmethod
    def read_range(self, path: str, start: int, end: int) -> bytes:
        """Up to but not including `end`, or less if the file ends sooner. Raises FileNotFoundError."""

    @abstractmethod
    def blocks(self, path: str) -> Iterator[bytes]: ...

    @abstractmethod
    def local_copy(self, path: str) -> AbstractContextManager[Path]:
        """The file on local disk, to be read only."""

    @abstractmethod
    def write(self, path: str, data: bytes, *, durable: bool = True) -> None: ...

    @abstractmethod
    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> bool:
        """Replace a file with `change(old)`. False, and no change, if another writer was in the way."""

    @abstractmethod
    def publish(self, staged: Path, path: str) -> None:
        """Move a file from `scratch` into place, durably. On failure it stays staged."""

    @abstractmethod
    def move(self, source: str, path: str) -> None:
        """Within the destination, durably. The bytes of a bucket do not pass through this machine."""

    @abstractmethod
    def delete(self, paths: Iterable[str]) -> None: ...

    @abstractmethod
    def list(self, folder: str) -> dict[str, int]:
        """The sizes of all files below a folder, by path."""

    @abstractmethod
    def folders_with(self, folder: str, pattern: re.Pattern[str]) -> set[str]:
        """The folders below this one that hold a file in whose path the pattern is found.

        Unlike `list`, it does not keep every path in memory.
        """

    @abstractmethod
    def size(self, path: str) -> int | None: ...

    @abstractmethod
    def stamp(self, path: str) -> object:
        """A value that changes when the file does."""

    @abstractmethod
    def sizes(self, paths: Sequence[str]) -> dict[str, int]:
        """The sizes of those that exist. The paths should share a prefix, as one crawl's do."""


@contextlib.contextmanager
def storage_errors(store: Store) -> Iterator[None]:
    """Turns a destination's failures into errors that name a remedy."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL:
            cause = f"The disk that holds {store.scratch.parent} is full ({error.strerror}). Free some space"
        else:
            cause = f"Storage failed at {store.root}: {printable(error, 600)}. Mend that"
        raise StorageError(f"{cause}, then run again to continue; nothing finished is lost.") from None
