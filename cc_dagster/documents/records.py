"""Reading an archive record by record, strictly.

fastwarc ends quietly on a truncated file and cannot go on after a bad record. Cutting the file into
its gzip members first shows truncation, confines a bad record, and gives exact offsets.
"""

import io
import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from fastwarc.warc import ArchiveIterator, WarcRecord
from isal import igzip_lib

from cc_dagster.core.gzips import GZIP_ERRORS

_READ_SIZE = 1 << 20
_FEED_SIZE = 1 << 13  # small, because what follows a member's end in a feed is copied
_LARGEST_MEMBER = 64 << 20

Entry = tuple[int, WarcRecord | None]


class DamagedSource(Exception):
    """The file as a whole cannot be trusted."""


def read_records(path: Path) -> Iterator[Entry]:
    """Each record with its offset in the file's own bytes; None stands for one that cannot be parsed."""
    with path.open("rb") as file:
        start = file.read(5)
        file.seek(0)
        if start == b"WARC/":
            yield from _plain_records(file)
            return
        for offset, member in _members(file):
            if offset == 0 and not member.startswith(b"WARC/"):
                raise DamagedSource("it does not open with a WARC record")
            yield from _parse(member, offset)


def _parse(data: bytes, offset: int) -> Iterator[Entry]:
    records = ArchiveIterator(io.BytesIO(data), parse_http=False, stream_detect=False, buffer_size=1 << 13)
    found = False
    try:
        for record in records:
            found = True
            yield offset, record
    except OSError:
        found = False
    if not found:
        yield offset, None


def _members(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    block, used, block_offset = memoryview(file.read(_READ_SIZE)), 0, 0
    if not block:
        raise DamagedSource("it is empty")
    while True:
        offset, parts, size = block_offset + used, [], 0
        inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
        while not inflater.eof:
            if used == len(block):
                block, used, block_offset = memoryview(file.read(_READ_SIZE)), 0, block_offset + used
                if not block and block_offset == offset:
                    return
                if not block:
                    raise DamagedSource(f"it is truncated in the record at byte {offset:,}")
            feed = block[used : used + _FEED_SIZE]
            used += len(feed)
            try:
                part = inflater.decompress(feed)
            except GZIP_ERRORS as error:
                raise DamagedSource(f"the record at byte {offset:,} fails the gzip check ({error})") from None
            if (size := size + len(part)) > _LARGEST_MEMBER:
                raise DamagedSource(
                    f"the gzip member at byte {offset:,} is over 64 MiB: too large for a record"
                )
            parts.append(part)
        used -= len(inflater.unused_data)
        yield offset, b"".join(parts)


def _plain_records(file: IO[bytes]) -> Iterator[Entry]:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        offset = 0
        while offset < len(data):
            body = data.find(b"\r\n\r\n", offset) + 4
            if body < offset + 4:
                raise DamagedSource(f"it is truncated in the record at byte {offset:,}")
            header = next(_parse(data[offset:body], offset))[1]
            end = body + (header.content_length if header else 0)
            if header and data[end : end + 4] == b"\r\n\r\n":
                yield from _parse(data[offset : end + 4], offset)
                while data[end : end + 2] == b"\r\n":
                    end += 2
            elif (end := data.find(b"\r\n\r\nWARC/1.", body - 4)) < 0:
                raise DamagedSource(f"it is truncated in the record at byte {offset:,}")
            else:
                end += 4
                yield offset, None
            offset = end
