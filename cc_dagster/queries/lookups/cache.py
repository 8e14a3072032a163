"""Where `search` and `get`, which have no destination, keep what they read of the indexes."""

import contextlib
import os
import threading
from pathlib import Path

from cc_dagster.core.settings import state_dir
from cc_dagster.store.folder import Folder

MOST_BYTES_CACHED = 500_000_000


class StateCache(Folder):
    """It drops what was used longest ago. A search never fails because of it, even on a full disk."""

    def __init__(self) -> None:
        super().__init__(str(state_dir() / "index-v1"))
        self._room = 0
        self._trimming = threading.Lock()

    def read(self, path: str) -> bytes | None:
        with contextlib.suppress(OSError):
            os.utime(self.location(path))
        with contextlib.suppress(OSError):
            return super().read(path)
        return None

    def write(self, path: str, data: bytes, *, durable: bool = False) -> None:
        with contextlib.suppress(OSError):
            with self._trimming:
                if self._room < len(data):
                    self._trim()
                if self._room < len(data):
                    return
                self._room -= len(data)
            super().write(path, data, durable=False)

    def _trim(self) -> None:
        """Leaves a tenth of the cache free, so that it is seldom walked."""
        self.scratch.mkdir(parents=True, exist_ok=True)
        files = []
        for path in Path(self.root).rglob("*"):
            with contextlib.suppress(FileNotFoundError):  # another process trims too
                if path.is_file():
                    status = path.stat()
                    files.append((status.st_mtime, status.st_size, path))
        self._room = MOST_BYTES_CACHED // 10
        excess = sum(size for _, size, _ in files) + self._room - MOST_BYTES_CACHED
        for _, size, path in sorted(files):
            if excess <= 0:
                break
            path.unlink(missing_ok=True)
            excess -= size
