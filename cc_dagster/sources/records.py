"""Reading an archive record by record, strictly.

fastwarc ends quietly on a truncated file and cannot go on after a bad record. Cutting the file into
its gzip members first shows truncation, confines a bad record, and gives exact offsets.
"""

import io
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

from fastwarc.warc import ArchiveIterator, WarcRecord, WarcRecordType
from isal import igzip_lib

from cc_dagster.core.gzips import GZIP_ERRORS

_READ_SIZE = 1 << 20
_FEED_SIZE = 1 << 13  # small, because what follows a member's end in a feed is copied
_LARGEST_RECORD = 64 << 20
_LARGEST_HEADER = 1 << 20
_BLANK_LINE = b"\r\n\r\n"
_NEXT_RECORD = b"\r\n\r\nWARC/1."


class LocatedRecord(NamedTuple):
    """A record, or the reason why it cannot be read, and the range of the file's own bytes that holds it.

    Records that share a gzip member all have that member's range. Its length is None if the member is too
    large to be held in memory.
    """

    offset: int
    length: int | None
    record: WarcRecord | str


class DamagedSource(Exception):
    """The file as a whole cannot be trusted."""


Sieve = Callable[[bytes], str | None]  # gives a reason to pass over a gzip member unparsed


def read_records(path: Path, sieve: Sieve | None = None) -> Iterator[LocatedRecord]:
    with path.open("rb") as file:
        yield from records_in(file, sieve)


def records_in(file: IO[bytes], sieve: Sieve | None = None) -> Iterator[LocatedRecord]:
    start = file.read(5)
    file.seek(0)
    if start == b"WARC/":
        yield from _split(iter(lambda: file.read(_READ_SIZE), b""))
        return
    if not start:
        raise DamagedSource("it is empty")
    members = _Members(file)
    while members.has_more():
        yield from _member_records(members, sieve)


def _member_records(members: "_Members", sieve: Sieve | None) -> Iterator[LocatedRecord]:
    offset = members.position
    parts = members.inflate()
    held = []
    size = 0
    for part in parts:
        held.append(part)
        size += len(part)
        if size > _LARGEST_RECORD:
            break
    data = b"".join(held)
    held.clear()
    if offset == 0 and not data.startswith(b"WARC/"):
        raise DamagedSource("it does not open with a WARC record")
    length = members.position - offset if size <= _LARGEST_RECORD else None
    reason = sieve(data) if sieve and length else None
    if reason:
        yield LocatedRecord(offset, length, reason)
        return
    if length:
        records = _parse(data)
        first = next(records)
        end = data.find(_BLANK_LINE) + (0 if isinstance(first, str) else first.content_length)
        if data.find(_NEXT_RECORD, end) < 0:  # one record to a member, as Common Crawl writes them
            yield LocatedRecord(offset, length, first)
            if data[end + len(_BLANK_LINE) :] != _BLANK_LINE:  # asking the parser for more is slow
                yield from (LocatedRecord(offset, length, record) for record in records)
            return
    yield from (LocatedRecord(offset, length, inner.record) for inner in _split(chain([data], parts)))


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
        self._block = memoryview(b"")
        self._used = 0
        self._block_offset = 0

    @property
    def position(self) -> int:
        """Where the next unread byte is."""
        return self._block_offset + self._used

    def has_more(self) -> bool:
        if self._used == len(self._block):
            self._block_offset += self._used
            self._block = memoryview(self._file.read(_READ_SIZE))
            self._used = 0
        return bool(self._block)

    def inflate(self) -> Iterator[bytes]:
        offset = self.position
        inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
        while not inflater.eof:
            if not self.has_more():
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
        self.data = bytearray()
        self.offset = 0

    def fill(self, size: int) -> bool:
        """False if the stream ends before the window has this size."""
        while len(self.data) < size:
            part = next(self._parts, None)
            if part is None:
                return False
            self.data += part
        return True

    def find(self, marker: bytes, limit: int) -> int:
        while True:
            found = self.data.find(marker, 0, limit)
            if found >= 0 or len(self.data) >= limit or not self.fill(len(self.data) + 1):
                return found

    def skip(self, size: int) -> bool:
        """False if the stream ends first."""
        while size and self.fill(1):
            step = min(size, len(self.data))
            del self.data[:step]
            self.offset += step
            size -= step
        return not size

    def skip_to_next_record(self) -> bool:
        while True:
            found = self.find(_NEXT_RECORD, _READ_SIZE)
            if found >= 0:
                return self.skip(found + len(_BLANK_LINE))
            if len(self.data) < _READ_SIZE:
                return False
            self.skip(_READ_SIZE - len(_NEXT_RECORD))


def _split(parts: Iterator[bytes]) -> Iterator[LocatedRecord]:
    """The records of an uncompressed stream, holding one at a time."""
    window = _Window(parts)
    while window.fill(1):
        offset = window.offset
        end = _stated_end(window)
        if end > _LARGEST_RECORD:
            is_whole = window.skip(end)
            yield LocatedRecord(offset, end, "too_large")
        elif end and window.fill(end) and window.data.endswith(_BLANK_LINE, 0, end):
            yield from (LocatedRecord(offset, end, record) for record in _parse(bytes(window.data[:end])))
            is_whole = window.skip(end)
        else:
            is_whole = window.skip_to_next_record()
            yield LocatedRecord(offset, None, "bad_record")
        if not is_whole:
            raise DamagedSource(f"it is truncated in the record at uncompressed byte {offset:,}")
        while window.fill(2) and window.data.startswith(b"\r\n"):
            window.skip(2)


def _stated_end(window: _Window) -> int:
    """Where the record that opens the window ends, by its header. 0 if the header cannot be parsed."""
    found = window.find(_BLANK_LINE, _LARGEST_HEADER)
    if found < 0:
        return 0
    header = next(_parse(bytes(window.data[: found + len(_BLANK_LINE)])))
    return 0 if isinstance(header, str) else found + header.content_length + 2 * len(_BLANK_LINE)
