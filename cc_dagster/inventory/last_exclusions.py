"""The exclusions that a command ran with last. They also hide what the same command stored before.

Runs that differ only in their exclusions, or in the version of their extractor, have one lineage.
"""

import hashlib
from typing import NamedTuple

from cc_dagster.core.errors import InputError
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format

FOLDER = f"{PRIVATE}/last-exclusions"

_FORMAT = Format(version=2)


class LastExclusions(NamedTuple):
    """`name` is the hash of the recipe or the query that ran, and `digest` is None if it excluded nothing.

    `hashes` is None if the destination knows of the exclusions only by their digest.
    """

    name: str
    digest: str | None
    hashes: str | None

    @classmethod
    def of(cls, name: str, exclusions: Exclusions | None) -> "LastExclusions":
        hashes = exclusions.as_text() if exclusions else ""
        return cls(name, hashlib.sha256(hashes.encode()).hexdigest() if hashes else None, hashes)


def note_exclusions(store: Store, lineage: str, last: LastExclusions) -> None:
    data = _FORMAT.to_checked_json(last._asdict())
    if store.read(_path(lineage)) != data:
        store.write(_path(lineage), data)


def last_exclusions(store: Store, lineage: str) -> LastExclusions | None:
    """Raises InputError if the note is damaged, since a reader that passed over it would leak pages."""
    data = store.read(_path(lineage))
    where = store.location(_path(lineage))
    values = _FORMAT.from_checked_json(data, where)
    if values:
        return LastExclusions(**values)
    if data is not None:
        raise InputError(
            f"{where} is damaged. It holds the latest exclusions of a `pages` or `extract` command. Run that "
            "command again, which rewrites it, or delete the file to read the documents without them."
        )
    return None


def stamp_of_exclusions(store: Store) -> str:
    """A value that changes when any command runs with other exclusions."""
    return str([(path, store.stamp(path)) for path in sorted(store.list(FOLDER))])


def _path(lineage: str) -> str:
    return f"{FOLDER}/{lineage}.json"
