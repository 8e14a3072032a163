"""SURT keys: the form of a URL by which both of Common Crawl's indexes are sorted."""

import contextlib
import re
import unicodedata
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
_SESSION_IN_PATH = re.compile(r"(?<=/)\((?:(?:[a-z]\([0-9a-z]{24}\))+|[0-9a-z]{24})\)/(?=.+\.aspx)", re.I)
_UNHASHED_IN_PATH = re.compile(_SESSION_IN_PATH.pattern + r"|;jsessionid=[0-9a-z]{32}$")
_ANY_SESSION_IN_PATH = re.compile(r";(?:jsessionid|phpsessid)=[^/;]*")
_ANY_SESSION_ARGUMENT = re.compile(
    r"(?:jsessionid|phpsessid|aspsessionid[a-z]{8}|cfid|cftoken)=.*|sid=[0-9a-z]{32}|"
)
_ESCAPES_PAST_ASCII = re.compile(r"%[89a-f]")
_SESSION_IN_QUERY = re.compile(
    r"(?:(?:jsessionid|phpsessid|sid)=[0-9a-z]{32}|aspsessionid[a-z]{8}=[a-z]{24}"
    r"|cfid=[^&]+&cftoken=[^&]+)(?:&|$)",
    re.I,
)


def surt_key(url: str) -> str:
    """`https://www.Example.org/a/?y&x` gives `org,example)/a?x&y`. The scheme may be left out.

    Raises:
        ValueError: If the text is not a URL with a host.
    """
    return _key(url, _SESSION_IN_PATH)


def stored_key(url: str) -> str:
    """The key that signatures and lock files hold as a hash, so it never changes.

    Unlike the index's key, it lacks a `;jsessionid=` at the end of the path.
    """
    return _key(url, _UNHASHED_IN_PATH)


def page_key(url: str) -> str:
    """The key of all captures of one page. Unlike the index's, it keeps the case of path and query."""
    return _key(url, _SESSION_IN_PATH, keeps_case=True)


def loose_key(key: str) -> str:
    """One key for all that a person would call the same page: no session id, and `é` for `É`."""
    start, _, query = in_one_case(key).partition("?")
    host, _, path = start.partition(")")
    path = _ANY_SESSION_IN_PATH.sub("", path).removesuffix("/") or "/"
    arguments = [argument for argument in query.split("&") if not _ANY_SESSION_ARGUMENT.fullmatch(argument)]
    return f"{host}){path}{_sorted_query(arguments)}"


def in_one_case(key: str) -> str:
    """The index lower-cases only ASCII. This does it for the escaped letters too."""
    if not _ESCAPES_PAST_ASCII.search(key):
        return key
    raw = unquote_to_bytes(key)
    try:
        text = raw.decode()
    except UnicodeError:
        text = raw.decode("latin-1")  # as old sites escape their links
    text = unicodedata.normalize("NFC", text.lower().replace("ς", "\N{GREEK SMALL LETTER SIGMA}"))
    return quote_from_bytes(text.encode(), _KEPT_AS_THEY_ARE).lower()


def _key(url: str, left_out_of_path: re.Pattern[str], *, keeps_case: bool = False) -> str:
    host, port, path, query = split_url(url)
    path = _plain_path(path)
    query = _escaped(query)
    if not keeps_case:
        path = path.lower()
        query = query.lower()
    path = left_out_of_path.sub("", path).removesuffix("/") or "/"
    query = _SESSION_IN_QUERY.sub("", query)
    return f"{host_key(host)}{port}){path}{_sorted_query(query.split('&') if query else [])}"


def _sorted_query(arguments: list[str]) -> str:
    ordered = sorted(arguments, key=lambda argument: argument.split("=", 1))
    return "?" + "&".join(ordered) if ordered else ""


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


def ascii_hosts(host: str) -> list[str]:
    """Also by IDNA 2008, as browsers write links, if that differs. It does for `ß` and `ς`."""
    if host.isascii():
        return [ascii_host(host)]
    import idna

    forms = []
    with contextlib.suppress(ValueError):
        forms.append(ascii_host(host))
    with contextlib.suppress(ValueError):
        labels = idna.uts46_remap(host, std3_rules=False).strip(".").split(".")
        forms.append(".".join(name if name.isascii() else idna.alabel(name).decode() for name in labels))
    return list(dict.fromkeys(forms)) or [ascii_host(host)]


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


def _plain_path(path: str) -> str:
    path = _escaped(path)
    if "/." in path or "//" in path:
        kept: list[str] = []
        for segment in path.split("/"):
            if segment == ".." and kept:
                kept.pop()
            elif segment not in ("", "."):
                kept.append(segment)
        path = "/" + "/".join(kept)
    return path


def _escaped(text: str) -> str:
    """The text with only those bytes escaped that must be, and each just once."""
    if _NEEDS_ESCAPING.search(text):
        raw = text.encode(errors="replace")
        while unquote_to_bytes(raw) != raw:
            raw = unquote_to_bytes(raw)
        text = quote_from_bytes(raw, _KEPT_AS_THEY_ARE)
    return text
