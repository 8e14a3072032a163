"""Getting one object: into a partial file, resumed and verified, or into memory."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from cc_dagster.core.concurrency import offload
from cc_dagster.transfer.checks import (
    START_BYTES,
    ObjectVersion,
    Verified,
    check_download,
    has_magic,
    is_page,
)
from cc_dagster.transfer.etags import scheme_of
from cc_dagster.transfer.failures import Damaged, FileFailed, Retryable
from cc_dagster.transfer.origin import Origin
from cc_dagster.transfer.partial import Partial
from cc_dagster.transfer.reply import Reply
from cc_dagster.transfer.retrying import Retrier, Traffic
from cc_dagster.transfer.statuses import quote_body

T = TypeVar("T")

_CONTENT_RANGE = re.compile(r"bytes (?:([0-9]{1,18})-[0-9]+|\*)/([0-9]{1,18})")


@dataclass(frozen=True)
class Checked:
    """A whole file that passed its checks."""

    version: ObjectVersion
    sha256: str
    verified: Verified


def _describe(reply: Reply) -> tuple[int | None, ObjectVersion]:
    """Where in the object the body starts (None if unclear), and the object's version."""
    headers = reply.headers
    start: int | None = 0
    length = headers.get("Content-Length", "")
    size = int(length) if length.isdecimal() else None
    if reply.status != 200:
        found = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
        start = int(found[1]) if found and found[1] else None
        size = int(found[2]) if found else None
    etag = headers.get("ETag")
    if etag and not (etag.isascii() and etag.isprintable() and len(etag) < 200):
        etag = None
    modified = headers.get("Last-Modified")
    return start, ObjectVersion(size, etag, modified if modified and modified.isascii() else None)


async def _read_start(reply: Reply, key: str) -> bytes:
    """The first bytes of a whole object. An error page with no ETag is a proxy's, so it is retried freely."""
    start = await reply.read_start(START_BYTES)
    if is_page(key, start, labelled_html=bool(key) and reply.is_stray_page):
        quote = "" if reply.may_echo_signature else f": {quote_body(start)}"
        detail = f"an error page came in place of the file{quote}"
        raise Damaged(detail) if "ETag" in reply.headers else Retryable("error_page", detail)
    return start


class Download:
    """Downloads one key into `partial`. Raises FileFailed when it cannot be had. Call `close` afterwards.

    `known_sha256` is that of an earlier copy. An equal one settles a doubt about the ETag.
    """

    def __init__(self, origin: Origin, traffic: Traffic, key: str, partial: Partial) -> None:
        self.retrier = Retrier(origin, traffic, key=key)
        self.partial = partial
        self.known_sha256: str | None = None
        self._origin = origin
        self._traffic = traffic
        self._key = key
        self._furthest = self._bytes_kept = 0
        self._misplaced_ranges = 0
        self._has_second_copy_turn = False

    async def peek(self, start: int, end: int) -> tuple[ObjectVersion, bytes | None]:
        """The object's version and a few of its bytes, for one small request. None if ranges are ignored."""
        return await self.retrier.run(lambda: self._peek(start, end))

    async def run(self) -> Checked:
        self._furthest = self.partial.size
        try:
            return await self.retrier.run(self._attempt)
        finally:
            self._traffic.bytes_resumed += self._bytes_kept

    async def is_beyond_doubt(self, checked: Checked) -> bool:
        """False if the file differs from its ETag, so that a second copy has to decide. See ETagRecord."""
        etags = self._origin.etags
        scheme = scheme_of(checked.version.etag, checked.version.size)
        if scheme and checked.verified == "etag":
            etags.reproduced.add(scheme)
        elif scheme and checked.sha256 == self.known_sha256:
            etags.refuted.add(scheme)
        elif scheme:
            if not etags.excuses(scheme) and not self._has_second_copy_turn:
                self._has_second_copy_turn = await etags.second_copy.acquire()
            if not etags.excuses(scheme):
                return False
        self.close()
        return True

    def close(self) -> None:
        if self._has_second_copy_turn:
            self._has_second_copy_turn = False
            self._origin.etags.second_copy.release()

    async def _peek(self, start: int, end: int) -> tuple[ObjectVersion, bytes | None]:
        headers = {"Range": f"bytes={start}-{end - 1}"}
        async with self._origin.get(self._key, headers, self._traffic.count_request) as reply:
            found_start, version = _describe(reply)
            if reply.status == 200:
                await _read_start(reply, self._key)
            elif found_start == start:
                return version, (await reply.read_start(end - start + 1))[: end - start]
            return version, None

    async def _attempt(self) -> Checked:
        partial = self.partial
        if partial.size and partial.size == (partial.version and partial.version.size):
            self._bytes_kept = partial.size  # an earlier run got it all, and was stopped before publishing
        else:
            await self._receive()
        assert partial.version
        version = partial.version
        if version.size is None:
            version = replace(version, size=await self._confirm_size(version))
        assert version.size is not None
        if partial.size < version.size:
            raise Retryable("cut", f"the body ended at byte {partial.size:,} of {version.size:,}")
        return await self._check(version)

    async def _confirm_size(self, version: ObjectVersion) -> int:
        """A gzip file cut between members looks whole, so an unstated length is asked for separately."""
        if (await self.partial.hashes_async()).match_etag(version):
            return self.partial.size
        stated, _ = await self._peek(0, 1)
        if stated.size is None:
            self.partial.clear()
            raise Damaged("the origin states no length, so a cut file could not be told from a whole one")
        if stated.etag != version.etag:
            self.partial.clear()
            raise Retryable("changed", "the object changed during the download")
        return stated.size

    async def _check(self, version: ObjectVersion) -> Checked:
        partial = self.partial
        hashes = await partial.hashes_async()
        try:
            if (
                hashes.size == version.size
                and hashes.match_etag(version)
                and has_magic(self._key, hashes.start)
            ):
                verified: Verified = "etag"  # the usual case, which reads nothing and so needs no thread
            else:
                verified = await offload(check_download, self._key, partial.path, version, hashes)
            if partial.foreign and verified == "length":
                raise Damaged("the existing start of the file cannot be checked")
            checked = Checked(version, hashes.sha256, verified)
            if await self.is_beyond_doubt(checked):
                return checked
            self.known_sha256 = hashes.sha256
            raise Damaged("its MD5 differs from the ETag")
        except Damaged:
            partial.require_intact()  # or else the damage is this machine's, and not the origin's
            foreign = partial.foreign
            partial.clear()
            self._bytes_kept = 0
            if foreign:
                raise ForeignStartRejected from None
            raise

    async def _receive(self) -> None:
        partial = self.partial
        headers = {}
        if partial.size and partial.version and (partial.version.is_identified or partial.foreign):
            headers["Range"] = f"bytes={partial.size}-"
            if partial.version.etag and partial.version.is_identified:
                headers["If-Range"] = partial.version.etag
            await partial.hashes_async()  # before the request, so the connection does not sit idle
        async with self._origin.get(self._key, headers, self._traffic.count_request) as reply:
            start, version = _describe(reply)
            if start == 0:
                chunk = await _read_start(reply, self._key)
                if not has_magic(self._key, chunk):
                    raise Damaged(f"it starts with {chunk[:8]!r}, which is wrong for its name")
                partial.restart(version)
                self._bytes_kept = 0
            else:
                self._require_continuation(reply.status, start, version, asked=bool(headers))
                self._bytes_kept = partial.size
                chunk = await reply.read()
            await self._stream(reply, chunk, version)

    def _require_continuation(
        self, status: int, start: int | None, version: ObjectVersion, *, asked: bool
    ) -> None:
        partial = self.partial
        if asked and partial.version and start is not None and not partial.version.matches(version):
            partial.clear()
            raise Retryable("changed", "the object changed during the download")
        if not asked:
            raise Damaged(f"HTTP {status} to a request for the whole object", "bad_range")
        if start != partial.size:
            self._misplaced_ranges += 1
            if status == 416 or self._misplaced_ranges > 1:
                partial.clear()
            raise Retryable("bad_range", f"HTTP {status} with another range than was asked for")
        partial.version = version

    async def _stream(self, reply: Reply, chunk: bytes, version: ObjectVersion) -> None:
        position = self.partial.size
        async with self.partial.writer() as write:
            while True:
                await write(chunk)
                position += len(chunk)
                self._traffic.bytes_downloaded += len(chunk)
                if position > self._furthest:
                    self._furthest = position
                    self.retrier.made_progress()
                overlong = version.size is not None and position > version.size
                chunk = b"" if overlong else await reply.read()
                if not chunk:
                    return


class ForeignStartRejected(Exception):
    """The completed copy of someone else's file failed its checks. The partial has been cleared."""


async def read_object(
    origin: Origin,
    key: str,
    limit: int,
    parse: Callable[[bytes], T],
    announce: Callable[[str], None] | None = None,
) -> T:
    """A small object, parsed. `parse` runs in a thread and raises Damaged to have it fetched again."""
    traffic = Traffic()  # lists and the catalog are not counted in the report

    async def attempt() -> T:
        async with origin.get(key, {}, traffic.count_request) as reply:
            body = bytearray(await _read_start(reply, key))
            while chunk := await reply.read():
                body += chunk
                if len(body) > limit:
                    raise FileFailed(f"it is larger than the limit of {limit >> 20} MiB")
            if reply.status != 200:
                raise Damaged(f"HTTP {reply.status} to a request for the whole object")
        return await offload(parse, bytes(body))

    started = origin.clock.monotonic()
    try:
        return await Retrier(origin, traffic, announce, key=key).run(attempt)
    finally:
        origin.list_counts.retries += traffic.retries.total()
        origin.list_counts.seconds += origin.clock.monotonic() - started
