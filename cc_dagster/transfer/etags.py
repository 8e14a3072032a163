"""Reproducing an origin's ETags, and what a run learns about whether that can be done."""

import asyncio
import hashlib
import re
from typing import Literal

Scheme = Literal["plain", "multipart"]

_MIB = 1 << 20
_COMMON_PART_SIZES = tuple(size * _MIB for size in (64, 8, 16, 5, 32, 128, 100))  # likeliest first
_MD5_ETAG = re.compile(r'"?([0-9a-f]{32})(?:-([1-9][0-9]{0,4}))?"?')


def part_sizes(etag: str | None, object_size: int | None) -> list[int]:
    """The part sizes that could have made this ETag; 0 stands for a plain MD5."""
    found = _MD5_ETAG.fullmatch((etag or "").lower())
    if not found:
        return []
    if not found[2]:
        return [0]
    if not object_size:
        return []
    parts = int(found[2])
    smallest = -(-object_size // (parts * _MIB)) * _MIB
    fitting = [size for size in (*_COMMON_PART_SIZES, smallest) if -(-object_size // size) == parts]
    return list(dict.fromkeys(fitting))[: 1 if parts == 1 else None]


class S3ETag:
    """S3's ETag of the bytes so far: their MD5, or the MD5 of the MD5s of their parts."""

    def __init__(self, part_size: int) -> None:
        self._part_size = part_size
        self._filled = 0
        self._part = hashlib.md5(usedforsecurity=False)
        self._digests: list[bytes] = []

    def update(self, data: bytes) -> None:
        view = memoryview(data)
        while self._part_size and len(view) > self._part_size - self._filled:
            room = self._part_size - self._filled
            self._part.update(view[:room])
            self._digests.append(self._part.digest())
            self._part = hashlib.md5(usedforsecurity=False)
            self._filled = 0
            view = view[room:]
        self._part.update(view)
        self._filled += len(view)

    def equals(self, etag: str | None) -> bool:
        value = self._part.hexdigest()
        if self._part_size:
            digests = [*self._digests, self._part.digest()]
            value = f"{hashlib.md5(b''.join(digests), usedforsecurity=False).hexdigest()}-{len(digests)}"
        return value == (etag or "").strip('"').lower()


def scheme_of(etag: str | None, object_size: int | None) -> Scheme | None:
    """None if we have no idea how the ETag was made."""
    sizes = part_sizes(etag, object_size)
    return None if not sizes else "multipart" if sizes[0] else "plain"


class ETagRecord:
    """When a file differs from its ETag, either the file is damaged or we are wrong about the ETag.

    A second, equal copy shows that we are wrong, and spares the run's other files theirs. Files take
    turns at `second_copy`, so that those in flight together do not each pay for one.
    """

    def __init__(self) -> None:
        self.reproduced: set[Scheme] = set()
        self.refuted: set[Scheme] = set()
        self.second_copy = asyncio.Lock()

    def excuses(self, scheme: Scheme) -> bool:
        if scheme not in self.reproduced:
            return bool(self.refuted)
        # Part sizes can differ from file to file. Where plain ETags are MD5s, each mismatch is suspect.
        return scheme == "multipart" and scheme in self.refuted
