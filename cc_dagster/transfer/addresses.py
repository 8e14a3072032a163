"""The URL at which an origin serves a key. An s3:// origin needs each one signed."""

from collections.abc import Callable
from functools import lru_cache
from urllib.parse import quote

from yarl import URL

from cc_dagster.core.concurrency import offload


class Addresses:
    def __init__(self, origin_url: str, profile: str | None) -> None:
        self._url = origin_url
        self._sign: Callable[[str], str] | None = None
        if origin_url.startswith("s3:"):
            from cc_dagster.core.object_stores import url_signer

            self._sign = url_signer(origin_url, profile)

    @property
    def are_signed(self) -> bool:
        return self._sign is not None

    async def of(self, key: str) -> URL:
        """An empty key gives the origin's URL itself."""
        if self._sign:
            return URL(await offload(self._sign, key), encoded=True)  # it may have to renew credentials
        if not key:
            return URL(self._url)
        return _joined(self._url, key)


@lru_cache(maxsize=64)  # a WARC's records are asked for one after another
def _joined(origin_url: str, key: str) -> URL:
    return URL(f"{origin_url.rstrip('/')}/{quote(key, safe='/=')}", encoded=True)
