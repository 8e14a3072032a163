"""The aiohttp session, set up so that one call sends at most one request and changes no byte."""

import asyncio
from collections.abc import Callable

import aiohttp
from yarl import URL

from cc_dagster.core.version import __version__
from cc_dagster.core.wording import printable
from cc_dagster.transfer.failures import BadCertificate, Retryable
from cc_dagster.transfer.routes import Route, route_to

_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class Session:
    def __init__(self, contact: str | None, buffer_size: int) -> None:
        agent = f"cc-dagster/{__version__}" + (f" ({contact})" if contact else "")
        self._routes: dict[tuple[str, str | None, int | None], Route] = {}
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"User-Agent": agent, "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            read_bufsize=buffer_size,
            middlewares=(_without_hidden_retry,),
        )

    async def close(self) -> None:
        await self._client.close()

    async def send(
        self,
        url: URL,
        headers: dict[str, str],
        seconds: float,
        on_request: Callable[[], None],
        *,
        hides_url: bool = False,
    ) -> aiohttp.ClientResponse:
        """Raises Retryable if no answer comes in `seconds`. Calls `on_request` unless nothing was sent."""
        server = url.scheme, url.raw_host, url.port
        if server not in self._routes:
            self._routes[server] = route_to(url)
        route = self._routes[server]
        sent = True
        try:
            async with asyncio.timeout(seconds):
                return await self._client.get(
                    url,
                    headers=headers,
                    allow_redirects=False,
                    proxy=route.proxy,
                    ssl=route.tls or True,
                    timeout=aiohttp.ClientTimeout(total=None, connect=seconds * 0.9),
                )
        except (aiohttp.ClientError, OSError, _Dropped) as error:
            sent = not isinstance(error, _NEVER_SENT)
            kind = BadCertificate if isinstance(error, aiohttp.ClientConnectorCertificateError) else Retryable
            reason = "timeout" if isinstance(error, TimeoutError) else "connection"
            if hides_url and not isinstance(error, aiohttp.ClientConnectorError | _Dropped):
                raise kind(reason, f"no sound answer from {url.raw_host} ({type(error).__name__})") from None
            raise kind(reason, printable(error) or f"no answer in {seconds:g} s") from None
        finally:
            if sent:
                on_request()


class _Dropped(Exception):
    """A dropped connection, under a type that aiohttp does not answer with an unpaced second request."""


async def _without_hidden_retry(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    try:
        return await send(request)
    except _NEVER_SENT:
        raise
    except (aiohttp.ClientConnectionError, ConnectionError) as error:
        raise _Dropped(f"the connection was dropped before an answer ({type(error).__name__})") from None
