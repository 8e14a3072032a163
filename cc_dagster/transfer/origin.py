"""Paced GET requests to one origin. The only place that knows aiohttp and its errors."""

import asyncio
import contextlib
import html
import os
import re
import ssl
import urllib.request
from collections.abc import AsyncIterator, Callable, Iterator
from types import TracebackType
from typing import Self
from urllib.parse import quote

import aiohttp
import certifi
from yarl import URL

from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.events import OnEvent
from cc_dagster.core.settings import Settings, is_url
from cc_dagster.core.version import __version__
from cc_dagster.core.wording import printable, redact
from cc_dagster.transfer.backoff import parse_retry_after
from cc_dagster.transfer.budget import Budget
from cc_dagster.transfer.checks import PartSizeGuess
from cc_dagster.transfer.clock import Clock
from cc_dagster.transfer.failures import Blocked, Damaged, Retryable, Unavailable

_FIRST_ANSWER_SECONDS = 45.0
_TRICKLE_BYTES_PER_SECOND = 1000
_ERROR_BODY_BYTES = 4096
_S3_ERROR_CODE = re.compile(rb"<Error>\s*<Code>(\w+)</Code>")
_BAD_CREDENTIALS = (b"InvalidAccessKeyId", b"SignatureDoesNotMatch", b"InvalidToken", b"ExpiredToken")
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class Reply:
    """A 200, 206 or 416 whose body is still to be read."""

    def __init__(self, response: aiohttp.ClientResponse, stall_timeout: float) -> None:
        self.status, self.headers = response.status, response.headers
        self.is_stray_page = response.content_type == "text/html" and "ETag" not in self.headers
        self._content, self._stall_timeout = response.content, stall_timeout
        self._window_seconds, self._window_bytes = 0.0, 0

    async def read(self) -> bytes:
        """The next bytes; empty at the end. Only time spent waiting here counts towards a stall."""
        if self._window_seconds >= self._stall_timeout and not self._content.is_eof():
            if self._window_bytes < _TRICKLE_BYTES_PER_SECOND * self._window_seconds:
                raise Retryable("stalled", "the body came at under 1 kB/s")
            self._window_seconds, self._window_bytes = 0.0, 0
        loop = asyncio.get_running_loop()
        started = loop.time()
        try:
            async with asyncio.timeout(self._stall_timeout):
                chunk = await self._content.readany()
        except TimeoutError:
            raise Retryable("stalled", f"no data for {self._stall_timeout:g} s") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            raise Retryable("cut", "the connection was cut in mid-body") from None
        self._window_seconds += loop.time() - started
        self._window_bytes += len(chunk)
        return chunk

    async def read_start(self, size: int) -> bytes:
        """At least `size` bytes, unless the body is shorter."""
        start = await self.read()
        while 0 < len(start) < size and (chunk := await self.read()):
            start += chunk
        return start


class Origin:
    def __init__(self, url: str, settings: Settings, clock: Clock, emit: OnEvent, shards: int = 1) -> None:
        self.name = redact(url)
        self.settings, self.clock = settings, clock
        self.budget = Budget(url, settings, clock, emit, shards)
        self.guess = PartSizeGuess()
        self._is_s3 = url.startswith("s3:")
        self._url = url
        self._sign: Callable[[str], str] | None = None
        self._answered = False
        self._first_request: float | None = None
        self._routes: dict[str, tuple[str | None, ssl.SSLContext | bool]] = {}
        if self._is_s3:
            from cc_dagster.core.object_stores import url_signer

            self._sign = url_signer(url)

    async def __aenter__(self) -> Self:
        contact = f" ({self.settings.contact})" if self.settings.contact else ""
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"User-Agent": f"cc-dagster/{__version__}{contact}", "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            read_bufsize=1 << 19,
            middlewares=(_without_hidden_retry,),
        )
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self._session.close()

    def patience(self) -> float:
        """Seconds until we conclude that nobody is there. Endless once the host has answered."""
        if self._answered or self._first_request is None:
            return float("inf")
        return max(0.0, self._first_request + _FIRST_ANSWER_SECONDS - self.clock.now())

    @contextlib.asynccontextmanager
    async def get(
        self, key: str, headers: dict[str, str], on_request: Callable[[], None]
    ) -> AsyncIterator[Reply]:
        """One request, in its turn; an empty key asks for the origin's URL itself.

        `on_request` is called unless the request never left. Any answer but data raises.
        """
        probe = await self.budget.acquire()
        if self._first_request is None:
            self._first_request = self.clock.now()
        response = await self._send(await self._locate(key), headers, on_request)
        self._answered = True
        try:
            reply = Reply(response, self.settings.stall_timeout)
            if response.status not in (200, 206, 416):
                raise await self._interpret(reply, probe)
            if reply.is_stray_page and reply.status == 200:
                self.budget.overloaded(probe)
            else:
                self.budget.succeeded(probe)
            yield reply
        finally:
            response.release()  # closes the connection if the body was left unread

    async def _locate(self, key: str) -> URL:
        if self._sign:
            return URL(await asyncio.to_thread(self._sign, key), encoded=True)
        return (
            URL(f"{self._url.rstrip('/')}/{quote(key, safe='/=')}", encoded=True) if key else URL(self._url)
        )

    async def _send(
        self, url: URL, headers: dict[str, str], on_request: Callable[[], None]
    ) -> aiohttp.ClientResponse:
        if url.scheme not in self._routes:
            self._routes[url.scheme] = _proxy_for(url), url.scheme != "https" or _trust()
        proxy, trust = self._routes[url.scheme]
        seconds = min(self.settings.stall_timeout, max(2.0, self.patience()))
        timeout = aiohttp.ClientTimeout(total=None, connect=seconds * 0.9)
        try:
            with _counted(on_request):
                async with asyncio.timeout(seconds):
                    return await self._session.get(
                        url, headers=headers, allow_redirects=False, proxy=proxy, ssl=trust, timeout=timeout
                    )
        except (aiohttp.ClientError, OSError, _Dropped) as error:
            self.budget.overloaded(probe=False)
            detail = printable(error) or f"no answer in {seconds:g} s"
            bad_certificate = isinstance(error, aiohttp.ClientConnectorCertificateError)
            if not self._answered and (bad_certificate or self.patience() <= 0):
                raise IncompleteError(
                    f"{self.name} has never answered: {detail}. Check the URL, the network, and the proxy "
                    "and certificate variables (HTTPS_PROXY, SSL_CERT_FILE)."
                ) from None
            raise Retryable("timeout" if isinstance(error, TimeoutError) else "connection", detail) from None

    async def _interpret(self, reply: Reply, probe: bool) -> Exception:
        status, body = reply.status, b""
        if status in (408, 429) or status >= 500:
            retry_after = parse_retry_after(
                reply.headers.get("Retry-After"), reply.headers.get("Date"), self.clock.now()
            )
            self.budget.overloaded(probe, retry_after)
        # Anything but S3's own 403 must silence the others at once, not after its body has come.
        from_s3 = self._is_s3 or reply.headers.get("Server") == "AmazonS3"
        if status == 403 and not from_s3:
            self.budget.blocked("")
        with contextlib.suppress(Retryable, TimeoutError):
            async with asyncio.timeout(min(5.0, self.settings.stall_timeout)):
                while len(body) < _ERROR_BODY_BYTES and (chunk := await reply.read()):
                    body += chunk[:_ERROR_BODY_BYTES]
        code = _S3_ERROR_CODE.search(body)
        # S3 echoes parts of a signed request, session token included.
        said = code[1].decode() if self._is_s3 and code else quote_body(body)
        if status in (408, 429) or status >= 500:
            return Retryable(f"http_{status}", f"HTTP {status}: {said}")
        if status == 403 and not (from_s3 and code):
            self.budget.blocked(said)
            return Blocked("blocked", said)
        self.budget.refused(probe)
        if self._is_s3 and code and code[1] in (*_BAD_CREDENTIALS, b"NoSuchBucket"):
            return InputError(f"{self.name} refused us: {said}. Check the bucket and the AWS credentials.")
        if status in (403, 404, 410):
            return Unavailable(status, f"{'closed' if status == 403 else 'missing'} (HTTP {status}: {said})")
        note = ", a redirect, which is never followed" if 300 <= status < 400 else ""
        return Damaged(f"HTTP {status}{note}: {said}", f"http_{status}")


def quote_body(body: bytes) -> str:
    """The start of an error page, as one line of harmless text."""
    page = body[:_ERROR_BODY_BYTES].decode(errors="replace")
    return printable(html.unescape(re.sub(r"<[^<>]*>", " ", page)), 240)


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


@contextlib.contextmanager
def _counted(on_request: Callable[[], None]) -> Iterator[None]:
    sent = True
    try:
        yield
    except _NEVER_SENT:
        sent = False
        raise
    finally:
        if sent:
            on_request()


def _proxy_for(url: URL) -> str | None:
    """Looked up once: aiohttp's `trust_env` would do it, and read .netrc, in a thread for each request."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not is_url(proxy, ("http", "https")):
        raise InputError(
            f"The proxy ending in '{printable(proxy.rpartition('@')[2])}' is not an HTTP proxy's URL. "
            "Set HTTPS_PROXY like http://user:password@host:3128, with the password percent-encoded."
        )
    return proxy


def _trust() -> ssl.SSLContext:
    context = ssl.create_default_context()
    names = [
        name for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE") if os.environ.get(name)
    ]
    for path, name in {os.environ[name]: name for name in names}.items():
        try:
            context.load_verify_locations(path)
        except OSError as error:
            raise InputError(f"{name} must name a file of PEM certificates: {path}: {error}") from None
    if not context.get_ca_certs() and "SSL_CERT_DIR" not in os.environ:
        context.load_verify_locations(certifi.where())  # some Pythons come with no certificates
    return context
