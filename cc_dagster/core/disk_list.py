"""A list that can be longer than memory allows."""

import itertools
import pickle
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, TypeVar, overload

T = TypeVar("T")

_CHUNK = 2000  # items


class DiskList(Sequence[T]):
    """All but its last items lie in a nameless temporary file. It is quick to read in order."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._file: IO[bytes] | None = None
        self._offsets: list[int] = []
        self._tail: list[T] = []
        self._last_read: tuple[int, list[T]] = (-1, [])
        self._seeking = threading.Lock()
        self.extend(items)

    def extend(self, items: Iterable[T]) -> None:
        for item in items:
            self._tail.append(item)
            if len(self._tail) == _CHUNK:
                self._store_tail()

    def __len__(self) -> int:
        return len(self._offsets) * _CHUNK + len(self._tail)

    def __iter__(self) -> Iterator[T]:
        return itertools.chain.from_iterable(map(self._chunk, range(len(self._offsets) + 1)))

    @overload
    def __getitem__(self, index: int) -> T: ...

    @overload
    def __getitem__(self, index: slice) -> list[T]: ...

    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        number, position = divmod(range(len(self))[index], _CHUNK)
        return self._chunk(number)[position]

    def _store_tail(self) -> None:
        if not self._file:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        with self._seeking:
            self._offsets.append(self._file.seek(0, 2))
            pickle.dump(self._tail, self._file)
        self._tail = []

    def _chunk(self, number: int) -> list[T]:
        if not self._file or number == len(self._offsets):
            return self._tail
        with self._seeking:
            if self._last_read[0] != number:
                self._file.seek(self._offsets[number])
                self._last_read = number, pickle.load(self._file)
            return self._last_read[1]


def in_groups(items: Iterable[T], key: Callable[[T], str]) -> Iterator[list[T]]:
    """In the order of the keys, with one group in memory at a time. Items should come in long runs."""
    stored = DiskList[T]()
    spans = defaultdict(list)
    for name, run in itertools.groupby(items, key):
        start = len(stored)
        stored.extend(run)
        spans[name].append(slice(start, len(stored)))
    for name in sorted(spans):
        yield [item for span in spans[name] for item in stored[span]]
