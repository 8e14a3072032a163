"""Reading the body of an answer within the bandwidth limit, and noticing when it stalls."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable
from typing import TypeVar

import aiohttp

from cc_dagster.transfer.bandwidth import Bandwidth
from cc_dagster.transfer.failures import Damaged, Retryable

T = TypeVar("T")

_TRICKLE_BYTES_PER_SECOND = 1000
_PART_READ_SIZE = 1 << 16


class Reply:
    """An answer whose body is still to be read."""

    def __init__(
        self, response: aiohttp.ClientResponse, stall_timeout: float, bandwidth: Bandwidth | None = None
    ) -> None:
        self.status = response.status
        self.headers = response.headers
        self.is_stray_page = response.content_type == "text/html" and "ETag" not in self.headers
        self.may_echo_signature = False
        self._content = response.content
        self._stall_timeout = stall_timeout
        self._bandwidth = bandwidth
        self._window_seconds = 0.0
        self._window_bytes = 0

    async def read(self) -> bytes:
        """The next bytes; empty at the end."""
        content = self._content
        if content.at_eof() and not content.exception():
            return b""
        bandwidth = self._bandwidth
        return await self._count(
            await self._in_time(content.read(bandwidth.portion) if bandwidth else content.readany())
        )

    async def read_start(self, size: int) -> bytes:
        """At least `size` bytes, unless the body is shorter."""
        start = await self.read()
        while 0 < len(start) < size:
            chunk = await self.read()
            if not chunk:
                break
            start += chunk
        return start

    async def parts(self, most: int) -> AsyncIterator[tuple[str, bytes]]:
        """The Content-Range and the body of each part of a multipart/byteranges answer.

        Raises Damaged if it is malformed, or if the bodies come to more than `most` bytes.
        """
        try:
            reader = aiohttp.MultipartReader(self.headers, self._content)
            while part := await self._in_time(reader.next()):
                if not isinstance(part, aiohttp.BodyPartReader):
                    raise Damaged("a part of the answer has parts of its own")
                body = bytearray()
                while not part.at_eof():
                    body += await self._count(await self._in_time(part.read_chunk(_PART_READ_SIZE)))
                    if len(body) > most:
                        raise Damaged("the answer holds more than was asked for")
                most -= len(body)
                yield part.headers.get("Content-Range", ""), bytes(body)
        except (
            ValueError,
            AssertionError,
            KeyError,
            RuntimeError,
        ) as error:  # aiohttp's parser raises them all
            raise Damaged(f"the answer's parts are malformed ({type(error).__name__})") from None

    async def _in_time(self, reading: Awaitable[T]) -> T:
        """Only time spent here, waiting for the origin, counts towards a stall."""
        loop = asyncio.get_running_loop()
        started = loop.time()
        has_all_come = self._content.is_eof()  # then nothing can stall, and a timer is a waste
        try:
            async with contextlib.nullcontext() if has_all_come else asyncio.timeout(self._stall_timeout):
                result = await reading
        except TimeoutError:
            raise Retryable("stalled", f"no data for {self._stall_timeout:g} s") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            raise Retryable("cut", "the connection was cut in mid-body") from None
        self._window_seconds += loop.time() - started
        return result

    async def _count(self, chunk: bytes) -> bytes:
        self._window_bytes += len(chunk)
        if self._window_seconds >= self._stall_timeout and not self._content.is_eof():
            if self._window_bytes < _TRICKLE_BYTES_PER_SECOND * self._window_seconds:
                raise Retryable("stalled", "the body came at under 1 kB/s")
            self._window_seconds = 0.0
            self._window_bytes = 0
        if self._bandwidth and chunk:
            await self._bandwidth.spend(len(chunk))
        return chunk
