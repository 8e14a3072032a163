"""Reading the body of an answer within the bandwidth limit, and noticing when it stalls."""

import asyncio

import aiohttp

from cc_dagster.transfer.bandwidth import Bandwidth
from cc_dagster.transfer.failures import Retryable

_TRICKLE_BYTES_PER_SECOND = 1000


class Reply:
    """An answer whose body is still to be read."""

    def __init__(
        self, response: aiohttp.ClientResponse, stall_timeout: float, bandwidth: Bandwidth | None = None
    ) -> None:
        self.status, self.headers = response.status, response.headers
        self.is_stray_page = response.content_type == "text/html" and "ETag" not in self.headers
        self._content, self._stall_timeout, self._bandwidth = response.content, stall_timeout, bandwidth
        self._window_seconds, self._window_bytes = 0.0, 0

    async def read(self) -> bytes:
        """The next bytes; empty at the end. Only time spent waiting for the origin counts as a stall."""
        if self._window_seconds >= self._stall_timeout and not self._content.is_eof():
            if self._window_bytes < _TRICKLE_BYTES_PER_SECOND * self._window_seconds:
                raise Retryable("stalled", "the body came at under 1 kB/s")
            self._window_seconds, self._window_bytes = 0.0, 0
        loop, bandwidth = asyncio.get_running_loop(), self._bandwidth
        started = loop.time()
        try:
            async with asyncio.timeout(self._stall_timeout):
                chunk = await (
                    self._content.read(bandwidth.portion) if bandwidth else self._content.readany()
                )
        except TimeoutError:
            raise Retryable("stalled", f"no data for {self._stall_timeout:g} s") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            raise Retryable("cut", "the connection was cut in mid-body") from None
        self._window_seconds += loop.time() - started
        self._window_bytes += len(chunk)
        if bandwidth and chunk:
            await bandwidth.spend(len(chunk))
        return chunk

    async def read_start(self, size: int) -> bytes:
        """At least `size` bytes, unless the body is shorter."""
        start = await self.read()
        while 0 < len(start) < size and (chunk := await self.read()):
            start += chunk
        return start
