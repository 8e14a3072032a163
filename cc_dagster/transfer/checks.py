"""Deciding whether bytes are the object that the origin holds."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cc_dagster.core.concurrency import BLOCK_SIZE, read_blocks, stop_check
from cc_dagster.core.gzips import GZIP_ERRORS, open_gzip
from cc_dagster.transfer.failures import Damaged

Verified = Literal["etag", "gzip", "length"]

START_BYTES = 64
_MIB = 1 << 20
_COMMON_PART_SIZES = tuple(size * _MIB for size in (64, 8, 16, 5, 32, 128, 100))  # likeliest first
_MD5_ETAG = re.compile(r'"?([0-9a-f]{32})(?:-([1-9][0-9]{0,4}))?"?')
_MAGIC = {
    ".gz": (b"\x1f\x8b\x08",),
    ".parquet": (b"PAR1",),
    ".zst": (b"\x28\xb5\x2f\xfd", *(bytes([first]) + b"\x2a\x4d\x18" for first in range(0x50, 0x60))),
    ".warc": (b"WARC/",),
}
_MAGIC |= {".zstd": _MAGIC[".zst"], ".wet": _MAGIC[".warc"], ".wat": _MAGIC[".warc"]}
_PAGE = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype|html|head|body|h1|title|\?xml|error)", re.IGNORECASE)


@dataclass(frozen=True)
class ObjectVersion:
    """What the origin says of an object. Equal versions are the same bytes, if `is_identified`."""

    size: int | None
    etag: str | None
    last_modified: str | None

    @property
    def is_identified(self) -> bool:
        return bool(self.etag or (self.last_modified and self.size is not None))

    def matches(self, other: "ObjectVersion") -> bool:
        same_size = self.size is None or self.size == other.size
        return same_size and self.etag == other.etag and bool(self.etag or self == other)


def _suffix(key: str) -> str:
    return key[key.rfind(".") :].lower()


def is_page(key: str, start: bytes, *, labelled_html: bool = False) -> bool:
    if _suffix(key) in (".html", ".htm", ".xml", ".svg"):
        return False
    return bool(_PAGE.match(start)) or (labelled_html and not start.startswith(_MAGIC.get(_suffix(key), ())))


def has_magic(key: str, start: bytes) -> bool:
    """Whether a file of this name can start so. Fewer bytes than the magic pass if they fit it."""
    options = _MAGIC.get(_suffix(key))
    if options is None:
        return not is_page(key, start)
    return bool(start) and any(magic.startswith(start[: len(magic)]) for magic in options)


def _part_sizes(version: ObjectVersion) -> list[int]:
    """The part sizes that could have made this ETag; 0 stands for a plain MD5."""
    found = _MD5_ETAG.fullmatch((version.etag or "").lower())
    if not found:
        return []
    if not found[2]:
        return [0]
    if not version.size:
        return []
    parts = int(found[2])
    smallest = -(-version.size // (parts * _MIB)) * _MIB
    fitting = [size for size in (*_COMMON_PART_SIZES, smallest) if -(-version.size // size) == parts]
    return list(dict.fromkeys(fitting))[: 1 if parts == 1 else None]


class _S3ETag:
    def __init__(self, part_size: int) -> None:
        self._part_size, self._filled = part_size, 0
        self._part = hashlib.md5(usedforsecurity=False)
        self._digests: list[bytes] = []

    def update(self, data: bytes) -> None:
        view = memoryview(data)
        while self._part_size and len(view) > (room := self._part_size - self._filled):
            self._part.update(view[:room])
            self._digests.append(self._part.digest())
            self._part, self._filled, view = hashlib.md5(usedforsecurity=False), 0, view[room:]
        self._part.update(view)
        self._filled += len(view)

    def equals(self, etag: str | None) -> bool:
        value = self._part.hexdigest()
        if self._part_size:
            digests = [*self._digests, self._part.digest()]
            value = f"{hashlib.md5(b''.join(digests), usedforsecurity=False).hexdigest()}-{len(digests)}"
        return value == (etag or "").strip('"').lower()


class Hashes:
    """The SHA-256 and the likeliest ETag of the bytes so far."""

    def __init__(self, version: ObjectVersion) -> None:
        self.size = 0
        self.start = b""
        self._sha256 = hashlib.sha256()
        self._etag = _S3ETag(sizes[0]) if (sizes := _part_sizes(version)) else None

    @classmethod
    def of_file(cls, path: Path, version: ObjectVersion) -> "Hashes":
        hashes = cls(version)
        for block in read_blocks(path):
            hashes.update(block)
        return hashes

    def update(self, data: bytes) -> None:
        if self.size < START_BYTES:
            self.start = (self.start + data[:START_BYTES])[:START_BYTES]
        self.size += len(data)
        self._sha256.update(data)
        if self._etag:
            self._etag.update(data)

    @property
    def sha256(self) -> str:
        return self._sha256.hexdigest()

    def match_etag(self, version: ObjectVersion) -> bool:
        return self._etag is not None and self._etag.equals(version.etag)


@dataclass
class PartSizeGuess:
    """Once two equal copies refute it, a run stops paying for a second copy of each large file."""

    refuted: bool = False


def check_download(
    key: str,
    path: Path,
    version: ObjectVersion,
    hashes: Hashes,
    known_sha256: str | None,
    guess: PartSizeGuess,
) -> Verified:
    """The strongest check that the file passes; raises Damaged if it fails one that can be trusted.

    `known_sha256` is that of another copy, which settles a doubt that nothing else can.
    """
    if hashes.size != version.size:
        raise Damaged(f"it has {hashes.size:,} bytes where the origin states {version.size}")
    if not has_magic(key, hashes.start):
        raise Damaged(f"it does not start like a {_suffix(key)} file")
    if hashes.match_etag(version):
        return "etag"
    part_sizes = _part_sizes(version)
    for part_size in part_sizes[1:]:
        etag = _S3ETag(part_size)
        for block in read_blocks(path):
            etag.update(block)
        if etag.equals(version.etag):
            return "etag"
    check_format(key, path)
    if _suffix(key) == ".gz":
        return "gzip"
    # Either the bytes are wrong or our guess about this ETag is. A second, equal copy tells which.
    is_multipart = any(part_sizes)
    if is_multipart and hashes.sha256 == known_sha256:
        guess.refuted = True
    if part_sizes and hashes.sha256 != known_sha256 and not (is_multipart and guess.refuted):
        raise Damaged("its MD5 differs from the ETag")
    return "length"


def check_format(key: str, path: Path) -> None:
    """Raises Damaged if the file alone shows that it is cut or corrupt."""
    if _suffix(key) == ".gz":
        _check_gzip(path)
    elif _suffix(key) == ".parquet":
        with path.open("rb") as file:
            file.seek(max(4, path.stat().st_size - 4))
            if file.read() != b"PAR1":
                raise Damaged("it does not end like a Parquet file")


def _check_gzip(path: Path) -> None:
    check = stop_check()
    try:
        with path.open("rb") as file, open_gzip(file) as stream:
            while stream.read(BLOCK_SIZE):
                check()
    except GZIP_ERRORS as error:
        raise Damaged(f"it fails the gzip check ({error})") from None
