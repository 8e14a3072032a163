"""A destination as it would be after the migration, for those who cannot or must not change it."""

import contextlib
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from cc_dagster.core.events import OnEvent
from cc_dagster.store.base import Store


class Preview(Store):
    """A store that shows the changes of the migration, which it holds in memory, over the real one.

    Any later change goes to the real store, as when a dry run saves the hits that it has found.
    """

    def __init__(self, store: Store) -> None:
        self.root, self.scratch, self.is_local = store.root, store.scratch, store.is_local
        self._store = store
        self._changed: dict[str, bytes | None] = {}  # None for a deleted file
        self._keeps_changes = False

    @contextlib.contextmanager
    def keeping_changes_in_memory(self) -> Iterator[None]:
        self._keeps_changes = True
        try:
            yield
        finally:
            self._keeps_changes = False

    @property
    def waiting(self) -> str | None:
        return self._store.waiting

    def report_outages_to(self, emit: OnEvent) -> None:
        self._store.report_outages_to(emit)

    def location(self, path: str) -> str:
        return self._store.location(path)

    def prepare(self) -> None:
        if not self._keeps_changes:
            self._store.prepare()

    def read(self, path: str) -> bytes | None:
        return self._changed[path] if path in self._changed else self._store.read(path)

    def read_range(self, path: str, start: int, end: int) -> bytes:
        if path in self._changed:
            return self._held(path)[start:end]
        return self._store.read_range(path, start, end)

    def blocks(self, path: str) -> Iterator[bytes]:
        return iter([self._held(path)]) if path in self._changed else self._store.blocks(path)

    @contextlib.contextmanager
    def local_copy(self, path: str) -> Iterator[Path]:
        if path not in self._changed:
            with self._store.local_copy(path) as file:
                yield file
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "copy")
            copy.write_bytes(self._held(path))
            yield copy

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        if self._keeps_changes:
            self._changed[path] = data
        else:
            self._store.write(path, data, durable=durable)
            self._changed.pop(path, None)

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> bool:
        if self._keeps_changes or path in self._changed:
            self.write(path, change(self.read(path)))
            return True
        return self._store.update(path, change)

    def publish(self, staged: Path, path: str) -> None:
        self._store.publish(staged, path)

    def move(self, source: str, path: str) -> None:
        self._store.move(source, path)

    def delete(self, paths: Iterable[str]) -> None:
        doomed = [*paths]
        if self._keeps_changes:
            self._changed |= dict.fromkeys(doomed)
        else:
            self._store.delete(doomed)
            self._changed |= dict.fromkeys(self._changed.keys() & doomed)

    def list(self, folder: str) -> dict[str, int]:
        changed = [path for path in self._changed if path.startswith(f"{folder}/")]
        return self._corrected(self._store.list(folder), changed)

    def folders_with(self, folder: str, pattern: re.Pattern[str]) -> set[str]:
        if not any(path.startswith(f"{folder}/") for path in self._changed):
            return self._store.folders_with(folder, pattern)
        return {path.rpartition("/")[0] for path in self.list(folder) if pattern.search(path)}

    def size(self, path: str) -> int | None:
        return self._corrected({}, [path]).get(path) if path in self._changed else self._store.size(path)

    def stamp(self, path: str) -> object:
        return self._changed[path] if path in self._changed else self._store.stamp(path)

    def sizes(self, paths: Sequence[str]) -> dict[str, int]:
        return self._corrected(self._store.sizes(paths), self._changed.keys() & paths)

    def _corrected(self, sizes: dict[str, int], changed: Iterable[str]) -> dict[str, int]:
        for path in changed:
            data = self._changed[path]
            if data is None:
                sizes.pop(path, None)
            else:
                sizes[path] = len(data)
        return sizes

    def _held(self, path: str) -> bytes:
        data = self._changed[path]
        if data is None:
            raise FileNotFoundError(self.location(path))
        return data
