"""The sites and pages that documents and corpora must lack.

They are held as 64-bit hashes. That keeps millions of them small, and lets a lock file apply them
without listing who asked for a takedown.
"""

import base64
import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cc_dagster.core.concurrency import stop_check
from cc_dagster.core.user_files import FileLike
from cc_dagster.crawls.places import iter_places
from cc_dagster.crawls.surt import ascii_host, host_key, split_url, surt_key

_PAGE_COLUMNS = ("url_hash", "id_hash", "refers_to_hash")


class Matches(NamedTuple):
    """Which rows are on an excluded site, which are excluded pages, and the hashes that matched."""

    sites: NDArray[np.bool_]
    pages: NDArray[np.bool_]
    hashes: NDArray[np.uint64]


class Exclusions:
    def __init__(self, hashes: Iterable[int] | NDArray[np.uint64] = ()) -> None:
        self._hashes = np.unique(hashes if isinstance(hashes, np.ndarray) else np.fromiter(hashes, np.uint64))

    @classmethod
    def read(cls, file: FileLike) -> "Exclusions":
        """Raises InputError for a line that is neither a domain, a URL nor a record id."""

        def hashes() -> Iterator[int]:
            check = stop_check()
            for kind, key in iter_places(file):
                check()
                yield _hash(kind, key)

        return cls(hashes())

    @classmethod
    def from_text(cls, text: str) -> "Exclusions":
        return cls(np.frombuffer(base64.b64decode(text), "<u8"))

    def as_text(self) -> str:
        return base64.b64encode(self._hashes.astype("<u8").tobytes()).decode()

    def __len__(self) -> int:
        return len(self._hashes)

    def match(self, places: pa.Table) -> Matches:
        """`places` has the columns that `places_of` gives."""
        sites, pages = np.zeros((2, places.num_rows), np.bool_)
        if not len(self):
            return Matches(sites, pages, self._hashes)
        hosts = pc.unique(places["host"]).drop_null()
        pairs = [(host, each) for host in hosts.to_pylist() for each in _hashes_covering(host)]
        covering = np.array([each for _, each in pairs], np.uint64)
        found = self._has(covering)
        excluded_hosts = pa.array([pairs[at][0] for at in np.flatnonzero(found)], pa.string())
        sites = pc.is_in(places["host"], excluded_hosts).to_numpy()
        matched = [covering[found]]
        for column in (places[name].to_numpy() for name in _PAGE_COLUMNS):
            pages |= (found := self._has(column))
            matched.append(column[found])
        return Matches(sites, pages, np.concatenate(matched))

    def _has(self, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        found: NDArray[np.bool_] = self._hashes.take(self._hashes.searchsorted(hashes), mode="clip") == hashes
        return found


def places_of(rows: pa.Table) -> pa.Table:
    """For each row, its host and the hashes by which a line of an exclusion file can name the page."""
    urls = rows["url"].to_pylist()
    hashes = [
        [_url_hash(url) for url in urls],
        *([_id_hash(each) for each in rows[name].to_pylist()] for name in ("id", "refers_to")),
    ]
    columns = [hosts_of(urls), *(pa.array(column, pa.uint64()) for column in hashes)]
    return pa.table(columns, names=["host", *_PAGE_COLUMNS])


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
    yield _hash("host", key)
    while key:
        yield _hash("domain", key)
        key = key.rpartition(",")[0]


def _url_hash(url: str | None) -> int:
    try:
        return _hash("url", surt_key(url or ""))
    except ValueError:
        return 0


def _id_hash(record_id: str | None) -> int:
    return _hash("id", f"<{record_id.strip('<>').lower()}>") if record_id else 0


def _hash(kind: str, key: str) -> int:
    """Never change this: lock files and signatures hold these hashes."""
    return int.from_bytes(hashlib.blake2b(f"{kind} {key}".encode(), digest_size=8).digest(), "little")
