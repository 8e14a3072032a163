"""Requests for byte ranges, several at once where the origin serves that. No other answer is read."""

import asyncio
import contextlib
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from isal import isal_zlib

from cc_dagster.core.concurrency import offload
from cc_dagster.core.files import write_atomically
from cc_dagster.core.gzips import GZIP_ERRORS
from cc_dagster.core.settings import bandwidth_limit, state_dir
from cc_dagster.core.wording import printable
from cc_dagster.transfer.failures import Damaged, Retryable, UnexpectedStatus
from cc_dagster.transfer.origin import Origin, Reply
from cc_dagster.transfer.retrying import Traffic

MOST_RANGES = 300  # keeps the header under 8 kB
MOST_BYTES = 16 << 20  # in one request, unless one span alone has more
SENDS_WHOLE_FILE = "the origin sends the whole file when asked for a range"

_ASSUMED_BYTES_PER_SECOND = 10e6
_LEAST_SECONDS_A_REQUEST = 0.005
_WIDEST_GAP = 1 << 20
_PART_OVERHEAD = 1000  # the most that a part's boundary and headers may add
_MOST_REFUSALS = 3
_REMEMBERED_SECONDS = 24 * 3600
_CONTENT_RANGE = re.compile(r"bytes ([0-9]{1,18})-([0-9]{1,18})/([0-9]{1,18}|\*)")


class Span(NamedTuple):
    """The bytes from `start` up to but not including `end`."""

    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


class Version(NamedTuple):
    """What tells one content of a key from another."""

    size: int
    etag: str | None


class SeveralRefused(Exception):
    """The origin did not serve several ranges. Ask for them one at a time."""


def merge(spans: Iterable[Span], gap: int) -> list[Span]:
    """Joins sorted spans that lie at most `gap` bytes apart. The result ascends, and does not overlap."""
    merged: list[Span] = []
    for span in spans:
        last = merged[-1] if merged else None
        is_near = last and span.start - last.end <= gap and span.end - last.start <= MOST_BYTES
        if last and (is_near or span.start < last.end):
            merged[-1] = Span(last.start, max(last.end, span.end))
        else:
            merged.append(span)
    return merged


def cut_out(bodies: Mapping[Span, bytes], spans: Iterable[Span]) -> list[bytes | None]:
    """The bytes of each sorted span, or None if none of the bodies holds it."""
    remaining = sorted(bodies, reverse=True)
    found = list[bytes | None]()
    for start, end in spans:
        while remaining and remaining[-1].end <= start:
            remaining.pop()
        outer = remaining[-1] if remaining else None
        if outer and outer.start <= start and end <= outer.end:
            found.append(bodies[outer][start - outer.start : end - outer.start])
        else:
            found.append(None)
    return found


class Ranges:
    """Each method that reads is one attempt, for a Retrier to repeat."""

    def __init__(self, origin: Origin, traffic: Traffic) -> None:
        self.origin = origin
        self.traffic = traffic
        self._speed = min(bandwidth_limit(origin.settings) or float("inf"), _ASSUMED_BYTES_PER_SECOND)
        self._request_seconds = max(1 / origin.rate if origin.rate else 0, _LEAST_SECONDS_A_REQUEST)
        self.gap = min(_WIDEST_GAP, int(self._speed * self._request_seconds))  # quicker to read than to skip
        self._memory = state_dir() / "ranges-v1" / hashlib.sha256(origin.name.encode()).hexdigest()[:16]
        self._refusals = self._recall()
        self.versions: dict[str, Version] = {}  # of each index file, as its last answer gave it
        self._has_served_several = False
        self._probing = asyncio.Lock()

    @property
    def may_ask_for_several(self) -> bool:
        return (self._refusals or 0) < _MOST_REFUSALS

    @property
    def is_known_to_serve_several(self) -> bool:
        return self._refusals == 0

    def seconds_for(self, requests: int, size: int) -> float:
        """A rough estimate, at the rate in force and 10 MB/s or the bandwidth limit."""
        return max(requests * self._request_seconds, size / self._speed)

    async def read(self, key: str, spans: Sequence[Span]) -> dict[Span, bytes]:
        """One request. Of several spans, those that the answer lacks are left out.

        Raises:
            SeveralRefused: There are several spans, and the origin does not serve that.
        """
        if len(spans) == 1:
            async with self._get(key, f"{spans[0].start}-{spans[0].end - 1}") as reply:
                if self._span_of(key, reply)[0] != spans[0]:
                    raise _wrong_range(reply)
                return {spans[0]: await self._body(reply, spans[0].size)}
        if not self._has_served_several:
            async with self._probing:  # the answer may be a whole WARC, so risk only one at a time
                if not self._has_served_several:
                    return await self._read_several(key, spans)
        return await self._read_several(key, spans)

    async def read_end(self, key: str, size: int) -> tuple[bytes, int]:
        """The last `size` bytes of an object, or all of a shorter one, and the object's size."""
        async with self._get(key, f"-{size}") as reply:
            span, total = self._span_of(key, reply)
            if span != (max(0, total - size), total):
                raise _wrong_range(reply)
            return await self._body(reply, span.size), total

    async def read_member(self, key: str, start: int, most: int) -> bytes:
        """The gzip member that starts there. The answer is dropped as soon as the member has ended."""
        inflater = isal_zlib.decompressobj(isal_zlib.MAX_WBITS + 16)
        member = bytearray()
        async with self._get(key, f"{start}-{start + most - 1}") as reply:
            if _span_and_total(reply)[0].start != start:
                raise _wrong_range(reply)
            while chunk := await reply.read():
                member += chunk
                self.traffic.bytes_downloaded += len(chunk)
                try:
                    inflater.decompress(chunk)
                except GZIP_ERRORS:
                    raise Damaged("no sound gzip member starts at that offset") from None
                if inflater.eof:
                    return bytes(member[: len(member) - len(inflater.unused_data)])
                if len(member) >= most:
                    break
        raise Damaged("the gzip member at that offset does not end where a single record would")

    def _span_of(self, key: str, reply: Reply) -> tuple[Span, int]:
        span, total = _span_and_total(reply)
        if key.startswith("cc-index/"):
            self.versions[key] = Version(total, reply.headers.get("ETag"))
        return span, total

    def _get(self, key: str, ranges: str) -> contextlib.AbstractAsyncContextManager[Reply]:
        return self.origin.get(key, {"Range": f"bytes={ranges}"}, self.traffic.count_request)

    async def _body(self, reply: Reply, size: int) -> bytes:
        chunks = []
        left = size
        while chunk := await reply.read():
            chunks.append(chunk)
            left -= len(chunk)
            self.traffic.bytes_downloaded += len(chunk)
            if left < 0:
                raise Damaged("the body is longer than its range")
        if left:
            raise Retryable("cut", "the body is shorter than its range")
        return b"".join(chunks)

    async def _read_several(self, key: str, spans: Sequence[Span]) -> dict[Span, bytes]:
        if not self.may_ask_for_several:
            raise SeveralRefused
        wanted = {f"{span.start}-{span.end - 1}": span for span in spans}
        found = None
        with contextlib.suppress(UnexpectedStatus):  # such as 400 or 431, for the long header
            async with self._get(key, ",".join(wanted)) as reply:
                if reply.status == 416:  # the fault of the hits, not of the origin
                    return {}
                if reply.status == 206 and "multipart/byteranges" in reply.headers.get("Content-Type", ""):
                    found = await self._parts(reply, wanted)
                elif reply.is_stray_page:
                    raise Retryable("error_page", "an error page came in place of the ranges")
        self._has_served_several = bool(found)
        await self._remember(0 if found else (self._refusals or 0) + 1)
        if not found:
            raise SeveralRefused
        return found

    async def _parts(self, reply: Reply, wanted: Mapping[str, Span]) -> dict[Span, bytes]:
        found = {}
        async for content_range, body in reply.parts(sum(s.size + _PART_OVERHEAD for s in wanted.values())):
            self.traffic.bytes_downloaded += len(body)
            span = wanted.get(content_range.removeprefix("bytes ").partition("/")[0])
            if span and span.size == len(body):
                found[span] = body
        return found

    def _recall(self) -> int | None:
        """How often in a row the origin has refused several ranges. None if it was not asked for a day."""
        if self.origin.name.startswith("s3:"):  # it always sends the whole object
            return _MOST_REFUSALS
        with contextlib.suppress(OSError, ValueError):
            refusals, at = map(int, self._memory.read_text().split())
            if abs(self.origin.clock.now() - at) < _REMEMBERED_SECONDS:
                return refusals
        return None

    async def _remember(self, refusals: int) -> None:
        if refusals != self._refusals:
            self._refusals = refusals
            with contextlib.suppress(OSError):  # then only this run knows
                record = f"{refusals} {int(self.origin.clock.now())}".encode()
                await offload(write_atomically, self._memory, record)


def _span_and_total(reply: Reply) -> tuple[Span, int]:
    if reply.status == 200 and reply.is_stray_page:
        raise Retryable("error_page", "an error page came in place of the range")
    if reply.status == 200:
        raise Damaged(SENDS_WHOLE_FILE, "range_ignored")
    found = _CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", ""))
    if reply.status != 206 or not found:
        raise _wrong_range(reply)
    return Span(int(found[1]), int(found[2]) + 1), int(found[3].replace("*", "0"))


def _wrong_range(reply: Reply) -> Damaged:
    got = printable(reply.headers.get("Content-Range", "none"), 80)
    return Damaged(f"HTTP {reply.status} with another range than was asked for ({got})", "wrong_range")
