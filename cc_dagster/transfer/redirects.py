"""Which redirects are followed, and what goes along. A mirror sends each key on to a signed address."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Self

from yarl import URL

from cc_dagster.core.settings import SPECS

_FOLLOWED = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 5
_MOST_KEPT = 5000


class NotFollowed(Exception):
    """Its text says why, and names no more of the address than its host."""


@dataclass(frozen=True)
class Hop:
    """One request on the way from a key's own address, `first`, to its bytes."""

    first: URL
    url: URL
    number: int = 0

    @property
    def is_at_origin(self) -> bool:
        """Only these requests take a turn from the origin's budget, and carry its password."""
        is_upgrade = self.url.is_default_port() and self.first.is_default_port()
        return self.url.host == self.first.host and (self.url.port == self.first.port or is_upgrade)

    @property
    def is_signed(self) -> bool:
        """Whether the address may hold a signature, which can expire and must never be shown."""
        is_elsewhere = not self.is_at_origin and self.url.host != URL(SPECS["base_url"].default).host
        return bool(self.number) and (is_elsewhere or bool(self.url.raw_query_string))

    def next(self, status: int, location: str | None) -> Self:
        """Raises NotFollowed."""
        if status not in _FOLLOWED or not location:
            raise NotFollowed("it names no address")
        if self.number == _MOST_REDIRECTS:
            raise NotFollowed(f"there were {_MOST_REDIRECTS} before it")
        url = self._resolve(location)
        if self.url.scheme == "https" and url.scheme == "http":
            raise NotFollowed(f"it leads from https to http, at {url.raw_host}")
        hop = type(self)(self.first, url, self.number + 1)
        if not self.number and hop.is_at_origin and not hop.is_signed and url.name != self.first.name:
            raise NotFollowed("it leads to a file of another name")
        if hop.is_at_origin and self.first.user is not None:
            url = url.with_user(self.first.user).with_password(self.first.password)
        return type(self)(self.first, url, hop.number)

    def _resolve(self, location: str) -> URL:
        """A signature covers the address as it is escaped, so that is left alone where it can be sent."""
        can_be_sent = location.isascii() and location.isprintable() and " " not in location
        try:
            url = self.url.with_user(None).join(URL(location, encoded=can_be_sent))
            if url.scheme in ("http", "https") and url.host and url.port:
                return url
        except ValueError:
            pass
        raise NotFollowed("its address is not that of a web server")


class SignedAddresses:
    """Where keys were last redirected to. A mirror limits how often it signs, and not how often we read."""

    def __init__(self) -> None:
        self._hops: dict[str, Hop] = {}
        self._asking: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def of(self, key: str) -> Hop | None:
        return self._hops.get(key)

    def keep(self, key: str, hop: Hop) -> None:
        self.forget(key)
        if hop.is_signed:
            self._hops[key] = hop
        if len(self._hops) > _MOST_KEPT:
            self.forget(next(iter(self._hops)))

    def forget(self, key: str) -> None:
        self._hops.pop(key, None)

    @contextlib.asynccontextmanager
    async def one_asks(self, key: str) -> AsyncIterator[None]:
        """At an origin that signs, requests for a key wait for the first of them to bring its address."""
        if self._hops and key not in self._hops:
            async with self._asking.setdefault(key, asyncio.Lock()):
                if key not in self._hops:
                    yield
                    return
        yield
