"""The register of a destination's takedowns, which every job and every reader obeys.

It holds only hashes. An entry has those of the place that it names, and those of what was found there: the
texts, and the ids and addresses of the records and of their copies.
"""

import hashlib
import re
import time
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.crawls.exclusions import Exclusions, HashArray, Mask, hash_of, places_of
from cc_dagster.store.base import Store
from cc_dagster.store.formats import Format

T = TypeVar("T")

TAKEN_DOWN = "taken_down"  # the reason under which reports count a record
BLANKED = "[taken down]"
NEEDS_A_TAKEN_DOWN_PAGE = (
    "{} needs a page that is taken down in this destination, so it cannot be rebuilt here. Run the job that "
    "made it again, which gives a new version without the page."
)
SCHEMA = pa.schema({"entry": pa.uint64(), "hash": pa.uint64(), "print": pa.binary()})

_FORMAT = Format(version=1)
_PATH = "takedowns.parquet"
_REMEDY = (
    "It holds the destination's takedowns, so no job runs without it. Restore it from a backup, or delete it "
    "and give every entry to `cc-dagster takedown` again."
)
_LIKE_A_URL = re.compile(r"""[^\s"<>`|(\[=']*\.[^\s"<>`|]+""")
_AFTER_A_URL = ".,;:)]'"


class Covered(NamedTuple):
    """Which rows are taken down, and the register's hashes that say so."""

    rows: Mask
    by: HashArray


class Takedowns:
    """The takedowns that are in force. It is false if there are none.

    `is_erased` is false from the moment that an entry is added until nothing in the destination holds its
    pages. Readers need to filter what they read only during that time.
    """

    def __init__(self, table: pa.Table | None = None, *, is_erased: bool = True) -> None:
        self.table = SCHEMA.empty_table() if table is None else table
        self.is_erased = is_erased
        self._blanks: dict[str, str] = {}
        self.hashes = Exclusions(self.table["hash"].drop_null().to_numpy())

    def __bool__(self) -> bool:
        return bool(self.table.num_rows)

    @cached_property
    def entries(self) -> set[int]:
        return set(pc.unique(self.table["entry"]).to_pylist())

    @cached_property
    def prints(self) -> list[bytes]:
        """For each text that was taken down, the hashes by which a corpus knows its near copies."""
        return sorted(pc.unique(self.table["print"].drop_null()).to_pylist())

    @cached_property
    def version(self) -> str:
        """A digest that changes whenever other pages are kept out. It is empty if there is no takedown."""
        return hashlib.sha256(self.hashes.as_text().encode()).hexdigest()[:16] if self else ""

    def with_rows(self, rows: pa.Table) -> "Takedowns":
        joined = pa.concat_tables([self.table, rows]).group_by(SCHEMA.names, use_threads=False).aggregate([])
        return Takedowns(joined.select(SCHEMA.names), is_erased=self.is_erased)

    def only(self, entries: Iterable[int]) -> "Takedowns":
        is_wanted = pc.is_in(self.table["entry"], pa.array(list(entries), pa.uint64()))
        return Takedowns(self.table.filter(is_wanted), is_erased=self.is_erased)

    def entries_with(self, hashes: Iterable[int]) -> set[int]:
        has_one = pc.is_in(self.table["hash"], pa.array(list(hashes), pa.uint64()))
        return set(self.table["entry"].filter(has_one).to_pylist())

    def covers(self, rows: pa.Table) -> Mask:
        """Which rows are taken down. See `match` for their columns."""
        return self.match(rows).rows

    def match(self, rows: pa.Table) -> Covered:
        """Looks at `url`, and at any of `id`, `refers_to`, `text` and the index's columns that are there."""
        if not self:
            return Covered(np.zeros(rows.num_rows, np.bool_), np.empty(0, np.uint64))
        matches = self.hashes.match(places_of(rows))
        covered = matches.sites | matches.pages
        by = [matches.listed]
        for hashes in _hashes_of_content(rows):
            found = self.hashes.has(hashes)
            covered |= found
            by.append(hashes[found])
        return Covered(covered, np.unique(np.concatenate(by)))

    def still_has(self, by: Iterable[int]) -> bool:
        """Whether these hashes of an earlier `match` are all still in force."""
        return self.hashes.includes(Exclusions(by))

    def scrub(self, value: T) -> T:
        """A text, or JSON values, with every URL blanked that is taken down."""
        scrubbed: Any = value
        if self and isinstance(value, str):
            scrubbed = _LIKE_A_URL.sub(lambda found: self._blanked(found[0]), value)
        elif self and isinstance(value, dict):
            scrubbed = {self.scrub(name): self.scrub(item) for name, item in value.items()}
        elif self and isinstance(value, list | tuple):
            scrubbed = [self.scrub(item) for item in value]
        return scrubbed  # type: ignore[no-any-return]

    def _blanked(self, word: str) -> str:
        if word not in self._blanks:
            self._blanks[word] = self._blank(word)
        return self._blanks[word]

    def _blank(self, word: str) -> str:
        url = word.rstrip(_AFTER_A_URL)
        readings = [word[:end] for end in range(len(url), min(len(word), len(url) + 3) + 1)]
        places = places_of(pa.table({"url": readings}))
        matches = self.hashes.match(places)
        covered = matches.sites | matches.pages if "/" in url else matches.sites
        if "/" in url and word[len(url) :].startswith("..."):  # it was cut short, so only its host can tell
            covered |= self.hashes.needs_urls(places)
        return BLANKED + word[len(readings[covered.argmax()]) :] if covered.any() else word


def text_hash(text: str) -> int:
    return hash_of("text", text.strip())


def copy_hash(record_id: str) -> int:
    """The hash of a record that was found to be a copy. Unlike a named page, it takes no copies."""
    return hash_of("copy", record_id.strip("<>").lower())


def payload_hash(digest: str) -> int:
    """The hash of a payload's digest, as a record's header or an index gives it."""
    return hash_of("payload", digest.rpartition(":")[2].upper())


def address_hash(key: str, offset: int) -> int:
    """The hash of where a record starts in Common Crawl's file, which is how an index knows it."""
    return hash_of("address", f"{key}@{offset}")


def read_takedowns(store: Store) -> Takedowns:
    """Raises InputError if the register is damaged."""
    return _parse(store, store.read(_PATH))


def change_takedowns(store: Store, change: Callable[[Takedowns], Takedowns]) -> Takedowns:
    """Replace the register in one step, whatever other processes do to it meanwhile."""
    changed = []

    def rewrite(old: bytes | None) -> bytes:
        changed.append(change(_parse(store, old)))
        return _FORMAT.to_parquet(SCHEMA, [changed[-1].table], {"is_erased": changed[-1].is_erased})

    while not store.update(_PATH, rewrite):
        time.sleep(0.1)
    return changed[-1]


def _parse(store: Store, data: bytes | None) -> Takedowns:
    if data is None:
        return Takedowns()
    tables, about = _FORMAT.from_parquet(data, store.location(_PATH), _REMEDY, SCHEMA)
    table = pa.concat_tables([SCHEMA.empty_table(), *tables])
    return Takedowns(table, is_erased=about.get("is_erased") is True)


def _hashes_of_content(rows: pa.Table) -> Iterable[HashArray]:
    """A hash for each row, from each column that can tell a copy under another URL."""
    columns: dict[tuple[str, ...], Callable[..., int]] = {
        ("text",): text_hash,
        ("id",): copy_hash,
        ("refers_to",): copy_hash,
        ("content_digest",): payload_hash,
        ("warc_filename", "warc_record_offset"): address_hash,
    }
    for names, hash_values in columns.items():
        if set(names) <= set(rows.column_names):
            values = zip(*(rows[name].to_pylist() for name in names), strict=True)
            yield np.array([hash_values(*each) if each[0] else 0 for each in values], np.uint64)
