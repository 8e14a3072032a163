"""GET requests to one origin, each in its turn from the shared budget."""

import contextlib
import math
from collections.abc import AsyncIterator, Callable
from typing import Self
from urllib.parse import urlsplit

import aiohttp

from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.progress import ListCounts
from cc_dagster.core.settings import SAFE_RATE, SPECS, Settings, bandwidth_limit, has_default
from cc_dagster.core.wording import redact
from cc_dagster.transfer.addresses import Addresses
from cc_dagster.transfer.backoff import may_shorten, parse_rate_limit, parse_retry_after
from cc_dagster.transfer.bandwidth import Bandwidth
from cc_dagster.transfer.budget import Budget
from cc_dagster.transfer.clock import Clock
from cc_dagster.transfer.etags import ETagRecord
from cc_dagster.transfer.failures import (
    BadCertificate,
    Blocked,
    FileFailed,
    Retryable,
    SignatureRefused,
    Unavailable,
    UnexpectedStatus,
)
from cc_dagster.transfer.redirects import Hop, NotFollowed, SignedAddresses
from cc_dagster.transfer.reply import Reply
from cc_dagster.transfer.session import Session
from cc_dagster.transfer.statuses import (
    WITH_DATA,
    failure_at_signed_address,
    failure_for,
    is_overload,
    is_redirect,
    read_error_body,
    redirect_failure,
)

__all__ = ["Origin", "Reply"]

_FIRST_ANSWER_SECONDS = 45.0
_ERROR_BODY_SECONDS = 5.0
_BUFFER_SIZE = 1 << 19
_S3_RECORD_RATE = 200.0  # CloudFront's firewall is not in the way there


class Origin:
    """The connection to one origin. Use it in `async with`.

    With `shards`, this process keeps to its share of the rate, because the others may be on other
    machines. `for_records` says that the requests are for single records, which s3://commoncrawl
    serves at a higher default rate.
    """

    def __init__(
        self,
        url: str,
        settings: Settings,
        clock: Clock,
        emit: OnEvent,
        shards: int = 1,
        *,
        for_records: bool = False,
    ) -> None:
        self.name = redact(url)
        self.settings = settings
        self.clock = clock
        self._emit = emit
        fast = for_records and url.rstrip("/") == "s3://commoncrawl" and has_default(settings, "rate")
        self.rate = _S3_RECORD_RATE if fast else settings.rate
        # In one budget with fast records, a download at the usual rate would never get a turn.
        self.budget = Budget(url, self.rate, settings, clock, emit, shards, lane="records" if fast else "")
        self.may_shorten_waits = may_shorten(settings)
        self.requests_sent = 0
        self.list_counts = ListCounts()
        self.etags = ETagRecord()
        self._addresses = Addresses(url, settings.origin_profile)
        self._signed = SignedAddresses()
        limit = bandwidth_limit(settings)
        self._bandwidth = Bandwidth(limit, clock, emit) if limit else None
        self._answered = False
        self._first_request: float | None = None

    async def __aenter__(self) -> Self:
        self._warn_of_high_rate()
        buffer_size = self._bandwidth.portion if self._bandwidth else _BUFFER_SIZE
        self._session = Session(self.settings.contact, buffer_size)
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.budget.close()
        finally:
            await self._session.close()

    def patience(self) -> float:
        """Seconds until we conclude that nobody is there. Endless for a host that was ever there."""
        if self._answered or self.budget.has_ever_served or self._first_request is None:
            return math.inf
        return max(0.0, self._first_request + _FIRST_ANSWER_SECONDS - self.clock.monotonic())

    @contextlib.asynccontextmanager
    async def get(
        self, key: str, headers: dict[str, str], on_request: Callable[[], None]
    ) -> AsyncIterator[Reply]:
        """One request, in its turn, and those that it is redirected to. An empty key is the origin's URL.

        `on_request` is called for each that left. Any last answer but 200, 206 or 416 raises.
        """
        async with self._signed.one_asks(key):
            response, reply = await self._answer(key, headers, on_request)
        try:
            yield reply
        finally:
            response.release()  # closes the connection if the body was left unread

    async def _answer(
        self, key: str, headers: dict[str, str], on_request: Callable[[], None]
    ) -> tuple[aiohttp.ClientResponse, Reply]:
        hop: Hop | None = None
        while True:
            probe = (not hop or hop.is_at_origin) and await self.budget.acquire()
            with (
                contextlib.ExitStack() as cleanup,
                self.budget.paused() if probe else contextlib.nullcontext(),
            ):
                reused = None if hop or probe else self._signed.of(key)
                hop = hop or reused or await self._first_hop(key)
                try:
                    response = await self._send(hop, headers, on_request)
                    cleanup.callback(response.release)
                    if response.status not in WITH_DATA:
                        hop = await self._follow(Reply(response, self.settings.stall_timeout), hop, probe)
                        continue
                except (Retryable, FileFailed) as failure:
                    self._signed.forget(key)
                    if not (
                        reused and isinstance(failure, SignatureRefused | UnexpectedStatus | Unavailable)
                    ):
                        raise
                    hop = None  # it has expired, which is no fault
                    continue
                reply = Reply(response, self.settings.stall_timeout, self._bandwidth)
                reply.may_echo_signature = hop.is_signed
                if reply.is_stray_page and reply.status == 200:
                    self.budget.overloaded(probe)
                    self._signed.forget(key)
                else:
                    self.budget.succeeded(probe)
                    self._signed.keep(key, hop)
                cleanup.pop_all()
                return response, reply

    async def _first_hop(self, key: str) -> Hop:
        if self._first_request is None:
            self._first_request = self.clock.monotonic()
        url = await self._addresses.of(key)
        return Hop(url, url)

    async def _send(
        self, hop: Hop, headers: dict[str, str], on_request: Callable[[], None]
    ) -> aiohttp.ClientResponse:
        seconds = min(self.settings.stall_timeout, max(2.0, self.patience()))

        def count() -> None:
            self.requests_sent += 1
            on_request()

        try:
            response = await self._session.send(hop.url, headers, seconds, count, hides_url=hop.is_signed)
        except Retryable as failure:
            self.budget.overloaded(probe=False)
            if isinstance(failure, BadCertificate) and not hop.is_at_origin:
                raise IncompleteError(
                    f"{self.name} redirects to a host whose certificate is not trusted: {failure}. Check the "
                    "proxy and certificate variables (HTTPS_PROXY, SSL_CERT_FILE)."
                ) from None
            if not self._answered and (isinstance(failure, BadCertificate) or self.patience() <= 0):
                when = " in this run" if self.budget.has_ever_served else ""
                raise IncompleteError(
                    f"{self.name} has never answered{when}: {failure}. Check the URL, the network, and the "
                    "proxy and certificate variables (HTTPS_PROXY, SSL_CERT_FILE)."
                ) from None
            raise
        self._answered = True
        return response

    async def _follow(self, reply: Reply, hop: Hop, probe: bool) -> Hop:
        """Tells the budget what an answer without data means. Raises its failure, unless it is a redirect."""
        wait = parse_rate_limit(reply.headers.getall("RateLimit", ()), is_refused=reply.status == 429)
        if is_overload(reply.status):
            asked = reply.headers.get("Retry-After"), reply.headers.get("Date")
            self.budget.overloaded(probe, max(wait, parse_retry_after(*asked, self.clock.now())))
        elif wait:
            self.budget.overloaded(probe=False, retry_after=wait)
        # Only its body tells whether a 403 is the firewall's, and until then nothing more may be sent.
        with self.budget.paused() if reply.status == 403 else contextlib.nullcontext():
            body = await read_error_body(reply, min(_ERROR_BODY_SECONDS, self.settings.stall_timeout))
            if is_redirect(reply.status):
                self.budget.refused(probe)
                return self._redirected(reply, hop)
            if hop.is_signed:
                failure = failure_at_signed_address(reply.status, body, hop.url.raw_host or "")
            else:
                failure = failure_for(reply, body, self.name, signed=self._addresses.are_signed)
            if isinstance(failure, Blocked):
                self.budget.blocked(str(failure))
            elif not is_overload(reply.status):
                self.budget.refused(probe)
        raise failure

    def _redirected(self, reply: Reply, hop: Hop) -> Hop:
        if self._addresses.are_signed:
            raise redirect_failure(reply.status, "the bucket is in another region than the one that was set")
        try:
            return hop.next(reply.status, reply.headers.get("Location"))
        except NotFollowed as reason:
            raise redirect_failure(reply.status, str(reason)) from None

    def _warn_of_high_rate(self) -> None:
        is_common_crawl = urlsplit(self.name).hostname == urlsplit(SPECS["base_url"].default).hostname
        if is_common_crawl and not 0 < self.rate <= SAFE_RATE:
            asked = f"{self.rate:g} requests a second" if self.rate else "no limit on requests"
            self._emit(
                Notice(
                    f"The setting rate asks for {asked}. Common Crawl's firewall may block an address that "
                    f"sends more than {SAFE_RATE:.3f} a second, which is the default. To limit bytes a "
                    "second, set max_bandwidth (--max-bandwidth) instead."
                )
            )
