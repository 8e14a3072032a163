"""Reading an archive record by record, strictly.

fastwarc ends quietly on a truncated file and cannot go on after a bad record. Cutting the file into
its gzip members first shows truncation, confines a bad record, and gives exact offsets.
"""

import io
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO

from fastwarc.warc import ArchiveIterator, WarcRecord, WarcRecordType
from isal import igzip_lib

from cc_dagster.core.gzips import GZIP_ERRORS

_READ_SIZE = 1 << 20
_FEED_SIZE = 1 << 13  # small, because what follows a member's end in a feed is copied
_LARGEST_RECORD = 64 << 20
_LARGEST_HEADER = 1 << 20
_BLANK_LINE = b"\r\n\r\n"
_NEXT_RECORD = b"\r\n\r\nWARC/1."

Entry = tuple[int, WarcRecord | str]


class DamagedSource(Exception):
    """The file as a whole cannot be trusted."""


def read_records(path: Path) -> Iterator[Entry]:
    """Each record, or the reason why it cannot be read, with its offset in the file's own bytes.

    Records that share a gzip member all have that member's offset.
    """
    with path.open("rb") as file:
        start = file.read(5)
        file.seek(0)
        if start == b"WARC/":
            yield from _split(iter(lambda: file.read(_READ_SIZE), b""))
            return
        if not start:
            raise DamagedSource("it is empty")
        members = _Members(file)
        while (offset := members.next_offset()) is not None:
            yield from ((offset, record) for record in _member_records(members.inflate(), offset))


def _member_records(parts: Iterator[bytes], offset: int) -> Iterator[WarcRecord | str]:
    held, size = [], 0
    for part in parts:
        held.append(part)
        if (size := size + len(part)) > _LARGEST_RECORD:
            break
    data = b"".join(held)
    held.clear()
    if offset == 0 and not data.startswith(b"WARC/"):
        raise DamagedSource("it does not open with a WARC record")
    if size <= _LARGEST_RECORD:
        records = _parse(data)
        first = next(records)
        end = data.find(_BLANK_LINE) + (0 if isinstance(first, str) else first.content_length)
        if data.find(_NEXT_RECORD, end) < 0:  # one record to a member, as Common Crawl writes them
            yield first
            if data[end + len(_BLANK_LINE) :] != _BLANK_LINE:  # asking the parser for more is slow
                yield from records
            return
    yield from (record for _, record in _split(chain([data], parts)))


def _parse(data: bytes) -> Iterator[WarcRecord | str]:
    records = ArchiveIterator(io.BytesIO(data), parse_http=False, stream_detect=False, buffer_size=1 << 13)
    found = False
    try:
        for record in records:
            found = True
            is_known = record.record_type not in (WarcRecordType.unknown, WarcRecordType.no_type)
            yield record if is_known else "bad_record"
    except OSError:
        found = False
    if not found:
        yield "bad_record"


class _Members:
    """The gzip members of a file. Each must be inflated to its end before the next."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._block, self._used, self._block_offset = memoryview(b""), 0, 0

    def next_offset(self) -> int | None:
        """Where the next unread byte is, or None at the end of the file."""
        if self._used == len(self._block):
            self._block_offset += self._used
            self._block, self._used = memoryview(self._file.read(_READ_SIZE)), 0
        return self._block_offset + self._used if self._block else None

    def inflate(self) -> Iterator[bytes]:
        offset, inflater = self.next_offset(), igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
        while not inflater.eof:
            if self.next_offset() is None:
                raise DamagedSource(f"it is truncated in the record at byte {offset:,}")
            feed = self._block[self._used : self._used + _FEED_SIZE]
            self._used += len(feed)
            try:
                yield inflater.decompress(feed)
            except GZIP_ERRORS as error:
                raise DamagedSource(f"the record at byte {offset:,} fails the gzip check ({error})") from None
        self._used -= len(inflater.unused_data)


class _Window:
    """The part of a stream that is in memory. `offset` is where it starts in the stream."""

    def __init__(self, parts: Iterator[bytes]) -> None:
        self._parts = parts
        self.data, self.offset = bytearray(), 0

    def fill(self, size: int) -> bool:
        """False if the stream ends before the window has this size."""
        while len(self.data) < size:
            if (part := next(self._parts, None)) is None:
                return False
            self.data += part
        return True

    def find(self, marker: bytes, limit: int) -> int:
        while (found := self.data.find(marker, 0, limit)) < 0:
            if len(self.data) >= limit or not self.fill(len(self.data) + 1):
                break
        return found

    def skip(self, size: int) -> bool:
        """False if the stream ends first."""
        while size and self.fill(1):
            step = min(size, len(self.data))
            del self.data[:step]
            self.offset, size = self.offset + step, size - step
        return not size

    def skip_to_next_record(self) -> bool:
        while (found := self.find(_NEXT_RECORD, _READ_SIZE)) < 0:
            if len(self.data) < _READ_SIZE:
                return False
            self.skip(_READ_SIZE - len(_NEXT_RECORD))
        return self.skip(found + len(_BLANK_LINE))


def _split(parts: Iterator[bytes]) -> Iterator[Entry]:
    """The records of an uncompressed stream, holding one at a time."""
    window = _Window(parts)
    while window.fill(1):
        offset, end = window.offset, _stated_end(window)
        if end > _LARGEST_RECORD:
            is_whole = window.skip(end)
            yield offset, "too_large"
        elif end and window.fill(end) and window.data.endswith(_BLANK_LINE, 0, end):
            yield from ((offset, record) for record in _parse(bytes(window.data[:end])))
            is_whole = window.skip(end)
        else:
            is_whole = window.skip_to_next_record()
            yield offset, "bad_record"
        if not is_whole:
            raise DamagedSource(f"it is truncated in the record at uncompressed byte {offset:,}")
        while window.fill(2) and window.data.startswith(b"\r\n"):
            window.skip(2)


def _stated_end(window: _Window) -> int:
    """Where the record that opens the window ends, by its header. 0 if the header cannot be parsed."""
    if (found := window.find(_BLANK_LINE, _LARGEST_HEADER)) < 0:
        return 0
    header = next(_parse(bytes(window.data[: found + len(_BLANK_LINE)])))
    return 0 if isinstance(header, str) else found + header.content_length + 2 * len(_BLANK_LINE)
