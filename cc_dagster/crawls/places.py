"""The places and types that a command's flags and files name, and the keys of the index that they cover."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from cc_dagster.core.errors import InputError
from cc_dagster.core.user_files import FileLike
from cc_dagster.core.wording import printable
from cc_dagster.crawls.place_lists import ListKind, PlaceList
from cc_dagster.crawls.place_names import PADDING, Place, read_domain, read_ending, read_prefix, read_url
from cc_dagster.crawls.surt import host_key_of, split_url


@dataclass(frozen=True)
class Places:
    """A set of places, held as the keys of each kind."""

    domains: frozenset[str] = frozenset()
    hosts: frozenset[str] = frozenset()
    urls: frozenset[str] = frozenset()
    prefixes: tuple[str, ...] = ()
    record_ids: frozenset[str] = frozenset()
    mirrors: frozenset[str] = frozenset()

    @classmethod
    def of(cls, places: Iterable[Place]) -> "Places":
        keys: dict[str, list[str]] = defaultdict(list)
        for kind, key in places:
            keys[kind].append(key)
        return cls(
            domains=frozenset(keys["domain"]),
            hosts=frozenset(keys["host"]),
            urls=frozenset(keys["url"]),
            prefixes=tuple(sorted(set(keys["prefix"]))),
            record_ids=frozenset(keys["id"]),
            mirrors=frozenset(keys["mirror"]),
        )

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
        kinds = self.domains, self.hosts, self.urls, self.prefixes, self.record_ids
        return (*kinds, self.mirrors) if self.mirrors else kinds  # a new kind must not change old digests


def listed_places(
    files: Iterable[FileLike], kind: ListKind, notify: Callable[[str], object]
) -> Iterator[Place]:
    """The places in users' lists, with any repeats. `notify` hears of skipped lines and the like."""
    for file in files:
        entries = PlaceList(file, kind)
        for listed in entries:
            yield from listed.places
        for notice in entries.notices:
            notify(notice)


def named_places(
    *,
    domains: Iterable[str] = (),
    urls: Iterable[str] = (),
    url_prefixes: Iterable[str] = (),
    tlds: Iterable[str] = (),
) -> list[Place]:
    """The values of the flags with these names. Raises InputError for one that is not valid."""
    readers: list[tuple[Iterable[str], str, Callable[[str], list[Place]]]] = [
        (domains, "a domain", _whole_domain),
        (urls, "a URL", read_url),
        (url_prefixes, "the start of a URL", read_prefix),
        (tlds, "the ending of a host name", read_ending),
    ]
    places = []
    for texts, noun, read in readers:
        for text in texts:
            try:
                places += read(text)
            except ValueError as problem:
                raise InputError(f"'{printable(text)}' is not {noun}: {problem}.") from None
    return places


def read_types(texts: Sequence[str]) -> tuple[str, ...]:
    """The values of --mime, sorted and in lower case. Raises InputError for one that is not a type."""
    for text in texts:
        if not re.fullmatch(r"[\w.+-]+/(?:[\w.+-]+|\*)", text, re.ASCII):
            raise InputError(f"'{printable(text)}' is not a type. Write it like application/pdf or image/*.")
    return tuple(sorted({text.lower() for text in texts}))


def _whole_domain(text: str) -> list[Place]:
    if re.fullmatch(r"\*?\.?\w+", text):
        raise ValueError("it has a single label; for an ending such as org, use --tld")
    places = read_domain(text)
    _, _, path, query = split_url(text.strip(PADDING))
    if path.strip("/") not in ("", "*") or query:
        raise ValueError("it has a path; for a part of a site, use --url-prefix")
    return places
