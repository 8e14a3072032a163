"""SURT keys: the form of a URL by which both of Common Crawl's indexes are sorted."""

import re
from functools import lru_cache
from urllib.parse import quote_from_bytes, unquote_to_bytes

_URL = re.compile(
    r"(?:(?P<scheme>[a-zA-Z][a-zA-Z0-9+.-]*)://|//)?(?:[^/?#]*@)?(?P<host>\[[^\]/]*\]|[^/?#:]*)"
    r"(?::(?P<port>[0-9]{0,5}))?(?P<path>/[^?#]*)?(?:\?(?P<query>[^#]*))?(?:#.*)?",
    re.DOTALL,
)
_DEFAULT_PORTS = {"http": 80, "https": 443}
_WWW = re.compile(r"(?:www[0-9]*\.)*")
_NEEDS_ESCAPING = re.compile(r"[^!-$&-~]")
_KEPT_AS_THEY_ARE = bytes(byte for byte in range(0x21, 0x7F) if byte not in b"#%")
_SESSION_IN_PATH = re.compile(
    r"(?<=/)\((?:(?:[a-z]\([0-9a-z]{24}\))+|[0-9a-z]{24})\)/(?=.+\.aspx)|;jsessionid=[0-9a-z]{32}$"
)
_SESSION_IN_QUERY = re.compile(
    r"(?:(?:jsessionid|phpsessid|sid)=[0-9a-z]{32}|aspsessionid[a-z]{8}=[a-z]{24}"
    r"|cfid=[^&]+&cftoken=[^&]+)(?:&|$)"
)


def surt_key(url: str) -> str:
    """`https://www.Example.org/a/?y&x` gives `org,example)/a?x&y`. The scheme may be left out.

    Raises:
        ValueError: If the text is not a URL with a host.
    """
    host, port, path, query = split_url(url)
    key = f"{host_key(host)}{port}){_path_key(path)}"
    if query := _SESSION_IN_QUERY.sub("", _escaped(query)):
        key += "?" + "&".join(sorted(query.split("&"), key=lambda argument: argument.split("=", 1)))
    return key


def split_url(url: str) -> tuple[str, str, str, str]:
    """The host, the port as `:8443` unless it is the default one, the path and the query."""
    found = _URL.fullmatch(url.strip())
    if not found or not found["host"].strip("."):
        raise ValueError("it is not a URL with a host")
    default = _DEFAULT_PORTS.get((found["scheme"] or "http").lower())
    port = f":{int(found['port'])}" if found["port"] and int(found["port"]) != default else ""
    return found["host"], port, found["path"] or "", found["query"] or ""


def ascii_host(host: str) -> str:
    """In lower case, and in punycode by IDNA 2003, as the indexes have it."""
    if not host.isascii():
        try:
            host = host.encode("idna").decode()
        except UnicodeError:
            raise ValueError("its host is not a valid international name") from None
    return host.lower().strip(".")


@lru_cache(maxsize=4096)
def host_key(host: str) -> str:
    """`www.Example.org` gives `org,example`."""
    return reverse_labels(_WWW.sub("", ascii_host(host), count=1))


def reverse_labels(host: str) -> str:
    return ",".join(host.split(".")[::-1])


def host_key_of(key: str) -> str:
    """The host's part of a SURT key, without the port."""
    return key.partition(")")[0].partition(":")[0]


def host_name(key: str) -> str:
    """`org,example` gives `example.org`."""
    return ".".join(key.split(",")[::-1])


def _path_key(path: str) -> str:
    path = _escaped(path)
    if "/." in path or "//" in path:
        kept: list[str] = []
        for segment in path.split("/"):
            if segment == ".." and kept:
                kept.pop()
            elif segment not in ("", "."):
                kept.append(segment)
        path = "/" + "/".join(kept)
    return _SESSION_IN_PATH.sub("", path).removesuffix("/") or "/"


def _escaped(text: str) -> str:
    """In lower case, with only those bytes escaped that must be, and each just once."""
    if _NEEDS_ESCAPING.search(text):
        raw = text.encode(errors="replace")
        while (unescaped := unquote_to_bytes(raw)) != raw:
            raw = unescaped
        text = quote_from_bytes(raw, _KEPT_AS_THEY_ARE)
    return text.lower()
