"""A part's records on local disk, in the order of their arrival, until the part is complete.

Nothing here is synced. Each entry has a checksum, so a rerun keeps whatever survived a kill or a power cut.
"""

import hashlib
import json
import struct
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from isal import isal_zlib

from cc_dagster.core.concurrency import BLOCK_SIZE, stop_check
from cc_dagster.queries.folder import CheckedRecord
from cc_dagster.queries.hits import Hit

_SUFFIX = "v1.part"
_HEAD = struct.Struct("<II")  # the length and the CRC of the JSON that comes before each record
_LONGEST_NOTE = 1 << 24


class Spool:
    """`pages` is by address, with offsets into the spool. Its methods block."""

    def __init__(self, name: Path) -> None:
        self._name = name
        for leftover in name.parent.glob(f"{name.name}.*.warc.gz"):
            leftover.unlink(missing_ok=True)
        self._file = _path(name).open("a+b", buffering=0)
        self.pages = spooled_pages(name)
        self._size = max((page.offset + page.hit.length for page in self.pages.values()), default=0)
        self._file.truncate(self._size)

    def add(self, records: Iterable[tuple[CheckedRecord, bytes]]) -> None:
        chunks = list[bytes]()
        added = []
        size = self._size
        for page, member in records:
            note = json.dumps(page[:3]).encode()
            chunks += _HEAD.pack(len(note), isal_zlib.crc32(note)), note, member
            size += _HEAD.size + len(note) + len(member)
            added.append(page._replace(offset=size - len(member)))
        data = memoryview(b"".join(chunks))
        while data:
            data = data[self._file.write(data) :]
        self._size = size
        self.pages.update((page.hit.address, page) for page in added)

    def write_in_order(self, hits: Sequence[Hit]) -> tuple[Path, str, list[CheckedRecord]]:
        """A staged file with those of the hits that are here, its sha256, and the pages in it."""
        staged = Path(f"{self._name}.{uuid.uuid4().hex[:8]}.warc.gz")
        check = stop_check()
        digest = hashlib.sha256()
        pages = []
        try:
            with staged.open("wb", buffering=BLOCK_SIZE) as output:
                for page in filter(None, (self.pages.get(hit.address) for hit in hits)):
                    check()
                    self._file.seek(page.offset)
                    member = self._file.read(page.hit.length)
                    if isal_zlib.crc32(member) != page.crc32:
                        raise OSError(f"{_path(self._name)} changed while it was in use")
                    pages.append(page._replace(offset=output.tell()))
                    output.write(member)
                    digest.update(member)
        except BaseException:
            staged.unlink(missing_ok=True)
            raise
        return staged, digest.hexdigest(), pages

    def close(self) -> None:
        self._file.close()

    def remove(self) -> None:
        self.close()
        _path(self._name).unlink(missing_ok=True)


def spooled_pages(name: Path) -> dict[tuple[str, int, int], CheckedRecord]:
    try:
        with _path(name).open("rb") as file:
            return {page.hit.address: page for page in _entries(file)}
    except FileNotFoundError:
        return {}


def _path(name: Path) -> Path:
    return Path(f"{name}.{_SUFFIX}")


def _entries(file: IO[bytes]) -> Iterator[CheckedRecord]:
    """Up to the first that is torn."""
    while head := file.read(_HEAD.size):
        if len(head) < _HEAD.size:
            return
        length, checksum = _HEAD.unpack(head)
        note = file.read(length) if length <= _LONGEST_NOTE else b""
        if not note or isal_zlib.crc32(note) != checksum:
            return
        hit, digest_ok, crc32 = json.loads(note)
        page = CheckedRecord(Hit(*hit), digest_ok, crc32, file.tell())
        if isal_zlib.crc32(file.read(page.hit.length)) != page.crc32:
            return
        yield page
