"""Places on the web as users name them (domains, URLs and record ids), and the keys that they cover."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple

from cc_dagster.core.errors import InputError
from cc_dagster.core.tables import Table, find_table
from cc_dagster.core.user_files import FileLike, UserFile, open_user_file
from cc_dagster.core.wording import printable
from cc_dagster.crawls.surt import ascii_host, host_key, host_key_of, reverse_labels, split_url, surt_key

_MOST_HEADER_LINES = 5
_PADDING = " \t\r\n\u00a0\u200b\ufeff\x1a,;\"'<>\u201c\u201d\u2018\u2019"
_COMMENT = re.compile(r"\s#")
_SPACE = re.compile(r"\s")
_RECORD_ID = re.compile(r"(?:urn:uuid:)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", re.IGNORECASE)
_HOST = re.compile(r"(?:[a-z0-9_-]{1,63}\.)+[a-z][a-z0-9-]{1,62}|(?:[0-9]{1,3}\.){3}[0-9]{1,3}")
# Without its www, a name like www.gov.uk would stand for every site under that ending.
_WWW_OF_AN_ENDING = re.compile(r"www[0-9]*\.(?:[a-z-]+|(?:ac|com?|edu|go[bv]?|gouv|net|org)\.[a-z]{2})")
_URL_COLUMNS = ("url", "urls", "uri", "link", "page", "address", "id", "record_id", "warc_record_id")
_DOMAIN_COLUMNS = ("domain", "domains", "domain_name", "host", "hostname", "url_host_name", "site", "website")


class Place(NamedTuple):
    """`key` is `org,example` for a domain or a host, a SURT key for a URL, and `<urn:uuid:...>` for an id.

    A domain covers its subdomains, and a host does not. A prefix is the start of SURT keys.
    """

    kind: Literal["domain", "host", "url", "prefix", "id"]
    key: str


@dataclass(frozen=True)
class Places:
    """A set of places, held as the keys of each kind."""

    domains: frozenset[str] = frozenset()
    hosts: frozenset[str] = frozenset()
    urls: frozenset[str] = frozenset()
    prefixes: tuple[str, ...] = ()
    record_ids: frozenset[str] = frozenset()

    @classmethod
    def of(cls, places: Iterable[Place]) -> "Places":
        keys: dict[str, list[str]] = {kind: [] for kind in ("domain", "host", "url", "prefix", "id")}
        for kind, key in places:
            keys[kind].append(key)
        domains, hosts, urls, prefixes, ids = map(frozenset, keys.values())
        return cls(domains, hosts, urls, tuple(sorted(prefixes)), ids)

    def __len__(self) -> int:
        return sum(map(len, self._by_kind()))

    def covers(self, key: str) -> bool:
        """Whether the page with this SURT key is at one of these places."""
        return key in self.urls or key.startswith(self.prefixes) or self.covers_host(host_key_of(key))

    def covers_host(self, host: str) -> bool:
        """Whether every page of the host with this key, such as `org,example,blog`, is covered."""
        if host in self.hosts:
            return True
        while host and host not in self.domains:
            host = host.rpartition(",")[0]
        return bool(host)

    def key_ranges(self) -> Iterator[tuple[str, str]]:
        """Ranges that hold every covered key, each from its first key up to but not including its second."""
        for hosts, marks in ((self.domains, "),:"), (self.hosts, "):")):
            for host in hosts:
                yield from ((host + mark, host + chr(ord(mark) + 1)) for mark in marks)
        yield from ((key, key + "!") for key in self.urls)  # no key holds a space or less
        yield from ((prefix, prefix + "\x7f") for prefix in self.prefixes)

    @cached_property
    def digest(self) -> str:
        """The same for the same places, however they were written. Stored names depend on it."""
        digest = hashlib.sha256()
        for keys in self._by_kind():
            digest.update("\n".join(sorted(keys)).encode() + b"\0")
        return digest.hexdigest()

    def _by_kind(self) -> tuple[frozenset[str] | tuple[str, ...], ...]:
        return self.domains, self.hosts, self.urls, self.prefixes, self.record_ids


def parse_place(text: str, *, as_domain: bool = False) -> Place:
    """With `as_domain`, a URL stands for its domain. Raises ValueError, whose text is the reason."""
    text = text.strip(_PADDING)
    if not as_domain and (record_id := _RECORD_ID.fullmatch(text)):
        return Place("id", f"<urn:uuid:{record_id[1].lower()}>")
    if _SPACE.search(text):
        raise ValueError("it holds a space, which a URL writes as %20")
    host = ascii_host(split_url(text.removeprefix("*."))[0])
    if not _HOST.fullmatch(host):
        raise ValueError("it has no host name such as example.org")
    if not as_domain and ("/" in text or "?" in text):
        return Place("url", surt_key(text))
    if not host.startswith("www"):
        return Place("domain", reverse_labels(host))
    return Place("host" if _WWW_OF_AN_ENDING.fullmatch(host) else "domain", host_key(host))


def read_places(given: FileLike, *, as_domains: bool = False) -> Places:
    """The places in a user's list or table, which may be none. Raises InputError for a line that is none."""
    return Places.of(iter_places(given, as_domains=as_domains))


def iter_places(given: FileLike, *, as_domains: bool = False) -> Iterator[Place]:
    """Like `read_places`, one at a time and with any repeats."""
    with open_user_file(given, "Name a local file with one domain or URL a line.") as file:
        titles, has_begun = list[InputError](), False
        for number, text in _entries(file, as_domains):
            try:
                yield parse_place(text, as_domain=as_domains)
                has_begun = True
            except ValueError as problem:
                titles.append(_not_a_place(file, number, text, problem))
                if has_begun or len(titles) > _MOST_HEADER_LINES or any(map(_is_place, text.split())):
                    raise titles[-1] from None
                if "://" in text or text.startswith(("<", "{")):
                    raise titles[-1] from None
                if text.strip(_PADDING).lower() in _URL_COLUMNS + _DOMAIN_COLUMNS:
                    titles.clear()
        if titles and not has_begun:
            raise titles[0]


def _not_a_place(file: UserFile, number: int, text: str, problem: ValueError) -> InputError:
    return InputError(
        f"Line {number} of {file.name} is not a domain or a URL: '{printable(text, 200)}': {problem}. "
        "Fix the line, or put # in front of it."
    )


def _is_place(text: str) -> bool:
    try:
        return bool(parse_place(text))
    except ValueError:
        return False


def _entries(file: UserFile, as_domains: bool) -> Iterator[tuple[int, str]]:
    table = find_table(file, _is_place)
    if table and (file.is_parquet or not _may_be_one_url(file, table)):
        return _cells(table, as_domains)
    lines = _plain_lines(file)
    mark = table and next(text for _, text in _plain_lines(file) if _is_place(text))[len(table.first_row[0])]
    if mark and all(mark in text for _, text in islice(_plain_lines(file), 200)):
        # These are URLs with commas, or a table with no header. A takedown must work for both.
        return ((n, part) for n, text in lines for part in (text.partition(mark)[0], text) if " " not in part)
    return lines


def _may_be_one_url(file: UserFile, table: Table) -> bool:
    """Whether the table's first row is also a URL that holds a comma, a semicolon or a bar."""
    first = table.first_row[0]
    if table.header or "/" not in first.partition("//")[2]:
        return False
    line = next((text for _, text in _plain_lines(file) if text.startswith(first)), "")
    return _is_place(line) and not any("://" in cell for cell in table.first_row[1:])


def _plain_lines(file: UserFile) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(file.lines(), 1):
        text = (_COMMENT.split(line)[0] if "#" in line else line).strip()
        if (bare := text.strip(_PADDING)) and bare[0] != "#":
            yield number, text


def _cells(table: Table, as_domains: bool) -> Iterator[tuple[int, str]]:
    """Of the columns named for places, each row's best cell. Without such names, all columns of places."""
    names = _DOMAIN_COLUMNS + _URL_COLUMNS if as_domains else _URL_COLUMNS + _DOMAIN_COLUMNS
    first = dict(enumerate(table.first_row))
    named = [index for name in names if (index := table.column_named(name)) is not None]
    named = [index for index in named if not first.get(index) or _is_place(first[index])]
    columns = named or [index for index, cell in first.items() if _is_place(cell)]
    if not columns or (table.header and not named and len(columns) > 1):
        raise InputError(
            f"{table.file.name} has {'several columns' if columns else 'no column'} of domains or URLs. "
            "Give the one to use the header domain or url."
        )
    for number, cells in table.rows(*columns):
        filled = [cell for cell in cells if cell]
        yield from ((number, _COMMENT.split(cell)[0]) for cell in (filled[:1] if named else filled))
