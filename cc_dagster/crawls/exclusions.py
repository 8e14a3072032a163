"""The sites and pages that pages, documents and corpora must lack.

They are held as 64-bit hashes. That keeps millions of them small, and lets a lock file apply them
without listing who asked for a takedown.
"""

import base64
import hashlib
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cc_dagster.core.user_files import FileLike
from cc_dagster.core.wording import as_written
from cc_dagster.crawls.place_lists import EXCLUSIONS, Listed, PlaceList
from cc_dagster.crawls.place_names import PADDING, Place
from cc_dagster.crawls.surt import (
    ascii_host,
    host_key,
    host_key_of,
    in_one_case,
    loose_key,
    reverse_labels,
    split_url,
    stored_key,
)

HashArray = NDArray[np.uint64]
Mask = NDArray[np.bool_]

_SAMPLE = 500
_PAGE_COLUMNS = ("url_hash", "id_hash", "refers_to_hash")
# These mark the hosts whose URLs need a closer look than their stored hash allows.
_HAS_URLS = "has urls"
_HAS_PREFIXES = "has prefixes"


class Matches(NamedTuple):
    """Which rows are on an excluded site, and which are excluded pages.

    `hashes` exclude the same rows and need no URL for it, so a lock file holds them. `listed` are those of
    the exclusions that matched.
    """

    sites: Mask
    pages: Mask
    hashes: HashArray
    listed: HashArray


class Account(TypedDict):
    """What the lines of the exclusion files came to, as the fields that reports have for it."""

    exclusion_lines: int
    exclusion_lines_matched: int
    exclusions_unmatched: list[str]


@dataclass
class _Source:
    """Where the hashes came from. An entry is one domain, URL or id, and has a hash for each reading."""

    hashes: "array[int]" = field(default_factory=lambda: array("Q"))
    entry_of_hash: "array[int]" = field(default_factory=lambda: array("I"))
    line_of_entry: "array[int]" = field(default_factory=lambda: array("q"))
    page_texts: dict[int, str] = field(default_factory=dict)  # by entry

    def add(self, file_number: int, listed: Listed) -> None:
        entry = len(self.line_of_entry)
        self.line_of_entry.append(file_number << 32 | listed.line)
        for place in listed.places:
            for each in hashes_of_place(place):
                self.hashes.append(each)
                self.entry_of_hash.append(entry)
        if listed.places[0].kind in ("url", "prefix", "id"):
            self.page_texts[entry] = listed.text


class Exclusions:
    """`notices` has what the user should hear of the files that they were read from."""

    def __init__(self, hashes: Iterable[int] | HashArray = ()) -> None:
        self._hashes = np.unique(hashes if isinstance(hashes, np.ndarray) else np.fromiter(hashes, np.uint64))
        self._source = _Source()
        self.notices: list[str] = []

    @classmethod
    def read(
        cls, files: FileLike | Sequence[FileLike], on_place: Callable[[Place], object] = lambda place: None
    ) -> "Exclusions":
        """Raises InputError for a line that is neither a domain, a URL nor a record id."""
        source = _Source()
        notices = []
        several = [files] if isinstance(files, str) or not isinstance(files, Sequence) else files
        for number, file in enumerate(several):
            entries = PlaceList(file, EXCLUSIONS)
            for listed in entries:
                source.add(number, listed)
                for place in listed.places:
                    on_place(place)
            notices += entries.notices
        exclusions = cls(np.frombuffer(source.hashes, np.uint64))
        exclusions._source = source
        exclusions.notices = notices
        return exclusions

    @classmethod
    def from_text(cls, text: str) -> "Exclusions":
        return cls(np.frombuffer(base64.b64decode(text), "<u8"))

    @classmethod
    def joined(cls, several: Iterable["Exclusions"]) -> "Exclusions":
        return cls(np.concatenate([np.empty(0, np.uint64), *(each._hashes for each in several)]))

    def as_text(self) -> str:
        return base64.b64encode(self._hashes.astype("<u8").tobytes()).decode()

    def __len__(self) -> int:
        return len(self._hashes)

    def has(self, hashes: HashArray) -> Mask:
        """Which of these hashes are among the exclusions."""
        if not len(self):
            return np.zeros(len(hashes), np.bool_)
        found: Mask = self._hashes.take(self._hashes.searchsorted(hashes), mode="clip") == hashes
        return found

    def includes(self, other: "Exclusions") -> bool:
        return bool(self.has(other._hashes).all())

    def overlaps(self, other: "Exclusions") -> bool:
        return bool(self.has(other._hashes).any())

    def __reduce__(self) -> tuple[type["Exclusions"], tuple[HashArray]]:
        """Workers need only the hashes."""
        return Exclusions, (self._hashes,)

    def needs_urls(self, places: pa.Table) -> Mask:
        """The rows whose URL `match` looks at. It is wanted only on a host that has excluded pages."""
        return self._on_hosts(places, _marks_of)[0]

    def covers(self, rows: pa.Table) -> Mask:
        """Which rows are excluded, by their `url` or, if they have those, their `id` or `refers_to`."""
        matches = self.match(places_of(rows))
        return matches.sites | matches.pages

    def match(self, places: pa.Table) -> Matches:
        """`places` has the columns that `places_of` gives."""
        sites, pages = np.zeros((2, places.num_rows), np.bool_)
        if not len(self):
            return Matches(sites, pages, self._hashes, self._hashes)
        sites, exact = self._on_hosts(places, _hashes_covering)
        matched = [exact]
        for name in _PAGE_COLUMNS:
            column = places[name].to_numpy()
            found = self.has(column)
            pages |= found
            matched.append(column[found])
        rows, listed = self._match_loosely(places)
        pages[rows] = True
        return Matches(
            sites,
            pages,
            hashes=np.concatenate([*matched, places["url_hash"].to_numpy()[rows]]),
            listed=np.concatenate([*matched, listed]),
        )

    def account(self, matched: "Exclusions") -> Account:
        """`matched` is made of the `listed` hashes of every match. Only what `read` gave knows its lines."""
        source = self._source
        lines = np.frombuffer(source.line_of_entry, np.int64)
        has_matched = np.zeros(len(lines), np.bool_)
        # The method that numpy 2.0 would choose overflows on 64-bit hashes.
        found = np.isin(np.frombuffer(source.hashes, np.uint64), matched._hashes, kind="sort")
        has_matched[np.frombuffer(source.entry_of_hash, np.uint32)[found]] = True
        unmatched = list(dict.fromkeys(t for entry, t in source.page_texts.items() if not has_matched[entry]))
        return Account(
            exclusion_lines=len(np.unique(lines)),
            exclusion_lines_matched=len(np.unique(lines[has_matched])),
            exclusions_unmatched=[as_written(_unquoted(text), 2000) for text in unmatched],
        )

    def sample_of_file(self, number: int) -> "Exclusions":
        """A few hashes of one of the files that `read` was given, by which that file can be recognized."""
        source = self._source
        files = (
            np.frombuffer(source.line_of_entry, np.int64)[np.frombuffer(source.entry_of_hash, np.uint32)]
            >> 32
        )
        return Exclusions(np.unique(np.frombuffer(source.hashes, np.uint64)[files == number])[:_SAMPLE])

    def _on_hosts(
        self, places: pa.Table, hashes_of: Callable[[str], Iterable[int]]
    ) -> tuple[Mask, HashArray]:
        """The rows whose host has one of these hashes among the exclusions, and those hashes."""
        hosts = pc.unique(places["host"]).drop_null().to_pylist()
        pairs = [(host, each) for host in hosts for each in hashes_of(host)]
        hashes = np.array([each for _, each in pairs], np.uint64)
        found = self.has(hashes)
        matching = pa.array([pairs[at][0] for at in np.flatnonzero(found)], pa.string())
        return pc.is_in(places["host"], matching).to_numpy(), hashes[found]

    def _match_loosely(self, places: pa.Table) -> tuple[NDArray[np.intp], HashArray]:
        """The rows under an excluded prefix or at another spelling of a URL, and the hashes that say so."""
        rows = np.flatnonzero(self.needs_urls(places))
        if not len(rows):
            return rows, self._hashes[:0]
        has_prefixes = self._on_hosts(places, lambda host: [hash_of(_HAS_PREFIXES, host_key(host))])[0]
        matching = []
        listed = [self._hashes[:0]]
        for row, url in zip(rows, places["url"].take(rows).to_pylist(), strict=True):
            hashes = np.fromiter(_loose_hashes(url, has_prefixes[row]), np.uint64)
            found = hashes[self.has(hashes)]
            if len(found):
                matching.append(row)
                listed.append(found)
        return np.array(matching, np.intp), np.concatenate(listed)


def places_of(rows: pa.Table) -> pa.Table:
    """For each row, its URL, its host and the hashes by which an exclusion can name the page.

    The columns `id` and `refers_to` may be absent, as they are in an index.
    """
    urls = rows["url"].to_pylist()
    columns = {
        "url": rows["url"],
        "host": hosts_of(urls),
        "url_hash": pa.array(map(_url_hash, urls), pa.uint64()),
    }
    for name in ("id", "refers_to"):
        ids = rows[name].to_pylist() if name in rows.column_names else [None] * len(urls)
        columns[f"{name}_hash"] = pa.array(map(id_hash, ids), pa.uint64())
    return pa.table(columns)


def hashes_naming(places: pa.Table, *, by_every_entry: bool) -> HashArray:
    """The hashes of the entries that would name these rows by their URL or their domain.

    `by_every_entry` adds those of ids, of looser spellings and of folders, which are several times as many.
    """
    hosts = pc.unique(places["host"]).drop_null().to_pylist()
    hashes = [each for host in hosts for each in _hashes_covering(host)]
    if by_every_entry:
        for url in places["url"].filter(places["url_hash"].to_numpy() != 0).to_pylist():
            key = loose_key(stored_key(url))
            folders = (key[: end + 1] for end, letter in enumerate(key) if letter == "/")
            hashes += [hash_of("url", key), *(hash_of("prefix", folder) for folder in folders)]
    stored = (places[name].to_numpy() for name in (_PAGE_COLUMNS if by_every_entry else ["url_hash"]))
    return np.concatenate([np.array(hashes, np.uint64), *stored])


def hosts_of(urls: Iterable[str | None]) -> pa.Array:
    """In lower case and in punycode, without the port. A URL that has no host gets null."""
    return pa.array(map(_host, urls), pa.string())


def _host(url: str | None) -> str | None:
    try:
        return ascii_host(split_url(url or "")[0])
    except ValueError:
        return None


def _hashes_covering(host: str) -> Iterator[int]:
    key = host_key(host)
    yield hash_of("host", key)
    while key:
        yield hash_of("domain", key)
        key = key.rpartition(",")[0]
    name = reverse_labels(host) if "www" in host else ""
    while ",www" in name:
        yield hash_of("mirror", name)
        name = name.rpartition(",")[0]


def hashes_of_place(place: Place) -> list[int]:
    kind, key = place
    if kind == "url":
        return [hash_of("url", key), hash_of("url", loose_key(key)), hash_of(_HAS_URLS, host_key_of(key))]
    if kind == "prefix":
        return [hash_of("prefix", in_one_case(key)), hash_of(_HAS_PREFIXES, host_key_of(key))]
    return [hash_of(kind, key)]


def _marks_of(host: str) -> list[int]:
    return [hash_of(mark, host_key(host)) for mark in (_HAS_URLS, _HAS_PREFIXES)]


def _loose_hashes(url: str, with_prefixes: bool) -> Iterator[int]:
    key = stored_key(url)
    loose = loose_key(key)
    yield hash_of("url", loose)
    if with_prefixes:
        for spelling in {in_one_case(key), loose}:
            ends = range(spelling.index(")") + 2, len(spelling) + 1)
            yield from (hash_of("prefix", spelling[:end]) for end in ends)


def _unquoted(text: str) -> str:
    return text.strip(PADDING) if text[0] in PADDING else text


def _url_hash(url: str | None) -> int:
    try:
        return hash_of("url", stored_key(url or ""))
    except ValueError:
        return 0


def id_hash(record_id: str | None) -> int:
    return hash_of("id", f"<{record_id.strip('<>').lower()}>") if record_id else 0


def hash_of(kind: str, key: str) -> int:
    """The 64-bit hash of a key. Never change it: lock files, signatures and takedowns hold these."""
    return int.from_bytes(hashlib.blake2b(f"{kind} {key}".encode(), digest_size=8).digest(), "little")
