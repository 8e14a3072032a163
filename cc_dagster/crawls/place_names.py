"""Reading one domain, URL, wildcard or record id as a person writes it.

Each reader gives all the places that the text can mean, or raises a ValueError whose text is the reason.
"""

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

from cc_dagster.crawls.surt import (
    ascii_host,
    ascii_hosts,
    host_key,
    host_name,
    reverse_labels,
    split_url,
    stored_key,
    surt_key,
)

if TYPE_CHECKING:
    from publicsuffixlist import PublicSuffixList

_INVISIBLE = "\u00a0\u200b\u200e\u200f\u202a\u202b\u202c\u2060\u2066\u2067\u2068\u2069\ufeff\x1a"
PADDING = _INVISIBLE + " \t\r\n,;\"'<>\u201c\u201d\u2018\u2019"
HOST = re.compile(r"(?:[a-z0-9_-]{1,63}\.)+[a-z][a-z0-9-]{1,62}|(?:[0-9]{1,3}\.){3}[0-9]{1,3}")

_MAY_END_A_URL = re.compile(r"[,;\"'>\u201d\u2019]{0,4}")
_CLOSING_QUOTES = {'"': '"', "'": "'", "<": ">", "\u201c": "\u201d", "\u2018": "\u2019"}
_SPACE = re.compile(r"\s")
_RECORD_ID = re.compile(r"(?:urn:uuid:)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", re.IGNORECASE)
_WWW = re.compile(r"www[0-9]*\.")
_NUMBERED_WWW = re.compile(r"(?:www\.)*www[0-9]+\.")
_ENDING = re.compile(r"(?:[a-z0-9-]+\.)*[a-z][a-z0-9-]+")
_STAR_IN_A_HOST = (
    "a * can stand only before a domain, as in *.example.org, or at the end, as in example.org/blog/*"
)


class Place(NamedTuple):
    """`key` is `org,example` for a kind of host, a SURT key for a URL, and `<urn:uuid:...>` for an id.

    A domain covers its subdomains, and a host does not. A prefix is the start of SURT keys. A mirror is a
    host such as www2.example.org with those under it, which only a page's URL tells from its domain.
    """

    kind: Literal["domain", "host", "url", "prefix", "id", "mirror"]
    key: str


@functools.cache
def public_suffixes() -> "PublicSuffixList":
    """The Public Suffix List with its private section, as the installed package has it."""
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_unknown=False)


def is_ending(name: str) -> bool:
    """Whether anyone can register names under it. The list has only the second level of some countries."""
    suffixes = public_suffixes()
    return suffixes.is_public(name) or ("." not in name and suffixes.is_public(f"co.{name}"))


def registered_domain(host: str) -> str:
    """The name that someone registered, such as bbc.co.uk. An address or an ending is its own."""
    is_address = host.startswith("[") or host.rpartition(".")[2].isdigit()
    return host if is_address else public_suffixes().privatesuffix(host, accept_unknown=True) or host


def read_domain(text: str) -> list[Place]:
    """A URL stands for its domain."""
    return [_site(host) for host in _hosts_in(text.strip(PADDING))]


def read_ending(text: str) -> list[Place]:
    endings = ascii_hosts(text.removeprefix("*").removeprefix("."))
    if not all(map(_ENDING.fullmatch, endings)):
        raise ValueError("write it like is or ac.uk")
    return [Place("prefix", reverse_labels(ending) + ",") for ending in endings]


def read_url(text: str, key_of: Callable[[str], str] = surt_key) -> list[Place]:
    """One page, or with the index server's wildcards a domain or a prefix."""
    text = text.strip()
    host, _, path, query = split_url(text)
    if host.startswith("*."):
        if path not in ("", "/", "/*") or query:
            raise ValueError(_STAR_IN_A_HOST + ", and not in both ways at once or before a path")
        return read_domain(host) if "." in host[2:] else read_ending(host)
    if "*" in host:
        raise ValueError(_STAR_IN_A_HOST)
    if text.endswith("*") and "#" not in text:
        return read_prefix(text, key_of)
    return [Place("url", key) for key in _keys_of(text, key_of)]


def read_prefix(text: str, key_of: Callable[[str], str] = surt_key) -> list[Place]:
    host = split_url(text)[0]
    if host.startswith("*") or host.endswith(".*"):
        return read_url(text, key_of)
    start = text.strip().rstrip("*")
    places = []
    for key in _keys_of(start, key_of):
        if start.endswith("/") and "?" not in start and not key.endswith(")/"):  # keys have no final slash
            places += [Place("url", key), Place("prefix", key + "/"), Place("prefix", key + "?")]
        else:
            places.append(Place("prefix", key + "?" if start.endswith("?") else key))
    return places


def read_listed_url(text: str) -> list[Place]:
    """Like `read_url`, for a line of a file, which may have quotes or punctuation around it."""
    _hosts_in(text.strip(PADDING))
    return _every_reading(text, read_url)


def read_exclusion(text: str) -> list[Place]:
    """A record id, or else a site, or with a slash a page or a prefix."""
    bare = text.strip(PADDING)
    record_id = _RECORD_ID.fullmatch(bare)
    if record_id:
        return [Place("id", f"<urn:uuid:{record_id[1].lower()}>")]
    hosts = _hosts_in(bare)
    if "/" not in bare and "?" not in bare:
        return [_mirror(host) or _site(host) for host in hosts]
    if bare.endswith("/*") and split_url(bare)[1:] == ("", "/*", "") and _mirror(hosts[0]):
        return [_mirror(host) or _site(host) for host in hosts]  # its keys are those of the whole domain
    return _every_reading(text, functools.partial(read_url, key_of=stored_key))


def _hosts_in(text: str) -> list[str]:
    if _SPACE.search(text):
        raise ValueError("it holds a space, which a URL writes as %20")
    host = split_url(text)[0].removeprefix("*.")
    if "*" in host:
        raise ValueError(_STAR_IN_A_HOST)
    hosts = ascii_hosts(host)
    if not all(map(HOST.fullmatch, hosts)):
        raise ValueError("it has no host name such as example.org")
    return hosts


def _keys_of(url: str, key_of: Callable[[str], str]) -> list[str]:
    host, port, path, query = split_url(url)
    rest = key_of(f"//host{path}?{query}").removeprefix("host")
    return [host_key(form) + port + rest for form in _hosts_in(host)]


def _site(host: str) -> Place:
    """Without its www, a name like www.nhs.uk would stand for every site under that ending."""
    if not _WWW.match(host):
        return Place("domain", reverse_labels(host))
    key = host_key(host)
    rest = host_name(key)
    return Place("host" if "." not in rest or is_ending(rest) else "domain", key)


def _mirror(host: str) -> Place | None:
    return Place("mirror", reverse_labels(host)) if _NUMBERED_WWW.match(host) else None


def _every_reading(text: str, read: Callable[[str], list[Place]]) -> list[Place]:
    """Punctuation at the end may be the URL's own, or that of the list or the sentence around it."""
    bare = text.strip(PADDING)
    before, _, after = text.partition(bare)
    for opening in before:
        if _CLOSING_QUOTES.get(opening, " ") in after:
            after = after.rpartition(_CLOSING_QUOTES.get(opening, " "))[0]
    spellings = [bare]
    if "/" in bare.rpartition("//")[2] or "?" in bare:
        own = _MAY_END_A_URL.match(after)
        assert own
        spellings += [bare + own[0][:length] for length in range(1, len(own[0]) + 1)]
    shorter = bare.rstrip(".!:")
    if shorter.endswith(")") and shorter.count(")") > shorter.count("("):
        shorter = shorter[:-1]
    spellings.append(shorter.rstrip(PADDING))
    spellings += [spelling.replace("&amp;", "&") for spelling in spellings]  # copied from a page's source
    return list(dict.fromkeys(place for spelling in dict.fromkeys(spellings) for place in read(spelling)))


def read_top_level(text: str) -> list[Place]:
    """`xxx`, `.xxx` or `*.xxx` as a whole ending. Empty if it is not one."""
    name = text.strip(PADDING).removeprefix("*").removeprefix(".")
    try:
        ending = ascii_host(name)
    except ValueError:
        return []
    is_one = "." not in ending and _ENDING.fullmatch(ending) and is_ending(ending)
    return [Place("domain", ending)] if is_one else []
