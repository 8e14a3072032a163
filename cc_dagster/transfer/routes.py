"""How a request reaches the origin: through which proxy, and trusting which certificates."""

import os
import ssl
import urllib.request
from dataclasses import dataclass

import certifi
from yarl import URL

from cc_dagster.core.certificates import certificate_files
from cc_dagster.core.errors import InputError
from cc_dagster.core.settings import is_url
from cc_dagster.core.wording import printable


@dataclass(frozen=True)
class Route:
    proxy: str | None
    tls: ssl.SSLContext | None


def route_to(url: URL) -> Route:
    """Look this up once: aiohttp's `trust_env` would do it, and read .netrc, in a thread for each request."""
    return Route(_proxy_for(url), _tls_context() if url.scheme == "https" else None)


def _proxy_for(url: URL) -> str | None:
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


def _tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    for path in certificate_files():
        context.load_verify_locations(path)
    if not context.get_ca_certs() and "SSL_CERT_DIR" not in os.environ:
        context.load_verify_locations(certifi.where())  # some Pythons come with no certificates
    return context
