"""Deciding whether bytes are the object that the origin holds."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cc_dagster.core.concurrency import BLOCK_SIZE, read_blocks, stop_check
from cc_dagster.core.gzips import GZIP_ERRORS, open_gzip
from cc_dagster.transfer.etags import S3ETag, part_sizes
from cc_dagster.transfer.failures import Damaged

Verified = Literal["etag", "gzip", "length"]

START_BYTES = 64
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
        """Only a strong ETag says so. A weak one, or a date, can stay the same while the bytes change."""
        return self.etag is not None and self.etag != "" and not self.etag.startswith("W/")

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


class Hashes:
    """The SHA-256 and the likeliest ETag of the bytes so far."""

    def __init__(self, version: ObjectVersion) -> None:
        self.size = 0
        self.start = b""
        self._sha256 = hashlib.sha256()
        sizes = part_sizes(version.etag, version.size)
        self._etag = S3ETag(sizes[0]) if sizes else None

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


def check_download(key: str, path: Path, version: ObjectVersion, hashes: Hashes) -> Verified:
    """The strongest check that the file passes. Raises Damaged if it fails one that can be trusted.

    An ETag that differs is not such a check, because we may be wrong about how the origin makes them.
    """
    if hashes.size != version.size:
        raise Damaged(f"it has {hashes.size:,} bytes where the origin states {version.size}")
    if not has_magic(key, hashes.start):
        raise Damaged(f"it does not start like a {_suffix(key)} file")
    if hashes.match_etag(version):
        return "etag"
    for part_size in part_sizes(version.etag, version.size)[1:]:
        etag = S3ETag(part_size)
        for block in read_blocks(path):
            etag.update(block)
        if etag.equals(version.etag):
            return "etag"
    check_format(key, path)
    return "gzip" if _suffix(key) == ".gz" else "length"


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
