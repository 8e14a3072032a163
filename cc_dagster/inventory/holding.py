"""A node of the graph: one stored thing, as the package that made it describes it."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from cc_dagster.inventory.erasure import Erasure, Search, Sighting
from cc_dagster.inventory.status import HoldingStatus, ManifestStatus
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format
from cc_dagster.store.targets import Target

MISSING = "the file is missing"
LAST_RUN = "last-run.json"

_LAST_RUN_FORMAT = Format(version=1)
_DERIVED = re.compile(r"/(signatures|lines|verdicts|robots|feeds)/[^/]+/[0-9a-f]{32}\.(parquet|json)$")


class StoredFile(NamedTuple):
    """A file as its job recorded it. `damage` is set once it has been marked, until it is repaired."""

    path: str
    size: int
    sha256: str
    damage: str | None = None
    key: str | None = None  # for a downloaded file, whose path need not be its key

    @property
    def name(self) -> str:
        """What snapshots and reports call it."""
        return self.key or self.path


@dataclass(frozen=True, kw_only=True)
class Summary:
    """`description` gives the filters, query or steps in words. `details` are further JSON values."""

    description: str
    rows: int
    details: Mapping[str, Any] = field(default_factory=dict)


class Inspected(NamedTuple):
    """`sound` names the files that are as they should be. The numbers count the others."""

    status: HoldingStatus | ManifestStatus
    sound: list[str]
    failed: int
    missing: int


class LastRun(NamedTuple):
    """A query's last run. `lineage` is its hash without exclusions, and `at` is in nanoseconds."""

    lineage: str
    at: int


class Holding(ABC):
    """The files, one recipe or one query of one crawl, one version of a corpus, or a feed's cursor.

    Methods block. They raise OSError if storage fails, and InputError if a record is damaged.
    """

    store: Store
    target: Target
    folder: str  # relative to the destination
    can_forget: ClassVar[bool] = False  # whether `forget` can take some files out, and leave the others
    how_to_repair: ClassVar[str] = ""

    @abstractmethod
    def summary(self) -> Summary:
        """Reads records only, never a data file."""

    @abstractmethod
    def files(self) -> Iterable[StoredFile]:
        """What `status` counts, `verify` rehashes and `remove` deletes first."""

    @abstractmethod
    def records(self) -> Iterable[str]:
        """Its other files, and none of the user's. `remove` deletes them last, in this order.

        The holding must be found until the last of them is gone.
        """

    def made_from(self) -> Collection[Target]:
        """The edges of the graph."""
        return ()

    def query(self) -> str | None:
        """The hash of the query that found its pages, if one did."""
        return None

    @cached_property
    def last_run(self) -> LastRun | None:
        return read_last_run(self.store, self.folder)

    def inspect(self) -> Inspected:
        """Compares the records with the sizes of the files."""
        summary = self.summary()
        files = list(self.files())
        sizes = self.store.sizes([file.path for file in files])
        sound = [file for file in files if sizes.get(file.path) == file.size and not file.damage]
        missing = sum(file.path not in sizes for file in files)
        status = HoldingStatus(
            crawl=self.target.crawl,
            subset=self.target.subset,
            name=self.target.name,
            version=self.target.version,
            location=self.store.location(self.folder),
            description=summary.description,
            files=len(sound),
            rows=summary.rows,
            bytes=sum(file.size for file in sound),
            damaged=len(files) - len(sound) - missing,
            missing=missing,
            details=summary.details,
        )
        return Inspected(status, [file.name for file in sound], status.damaged, missing)

    def recorded_names(self) -> set[str]:
        """All that its records name, whether or not there ever was a file."""
        return {file.name for file in self.files()}

    def discarded(self) -> Mapping[str, str]:
        """The sha256 of each file that was deleted on purpose, by name."""
        return {}

    def staged_files(self) -> Iterable[Path]:
        """Its partial files on the local disk, which `remove` deletes only while no run is using it."""
        return ()

    def downloaded_keys(self) -> Iterable[str]:
        """The keys whose partial downloads are its own. Each of those has a lock."""
        return ()

    def has_content_of(self, entry: Mapping[str, Any]) -> bool:
        """Whether a file whose bytes differ from this row of a snapshot still holds the same content."""
        return False

    def mark_damaged(self, problems: Mapping[str, str]) -> None:  # noqa: B027
        """Record what is wrong with these files, by path, so that the next run rebuilds them."""

    def forget(self, names: Collection[str]) -> None:  # noqa: B027
        """Drop these deleted files from the records."""

    def record_as_discarded(self) -> bool:
        """Keep the records of deleted files, for the sake of what was made from them. False if it cannot."""
        return False

    def find(self, search: Search) -> Iterable[Sighting]:
        """Its rows that are taken down, file by file."""
        return ()

    def erase(self, erasure: Erasure, sighted: Collection[str]) -> Mapping[str, str]:
        """Erase the taken-down pages from the `sighted` files and from its records, and lose nothing else.

        It may be killed and called again. Returns the files that are too damaged for it, with what is wrong.
        """
        derived = derived_files(self.store, self.folder)
        if derived:
            erasure.delete_derived(derived, {file.sha256 for file in self.files()})
        return {}

    def replace_latest(self, retired: Collection[str], other: str | None) -> None:  # noqa: B027
        """If its latest snapshot is one of `retired`, make `other` the latest."""


def derived_files(store: Store, folder: str) -> list[str]:
    """What corpora and feeds derive from a holding lies among its records, and so goes with it."""
    return list(filter(_DERIVED.search, store.list(f"{PRIVATE}/{folder}")))


def read_last_run(store: Store, folder: str) -> LastRun | None:
    """The note of the last run, or None if there is none or it is damaged."""
    path = f"{PRIVATE}/{folder}/{LAST_RUN}"
    values = _LAST_RUN_FORMAT.from_checked_json(store.read(path), store.location(path))
    return LastRun(values["family"], values["at"]) if values else None


def note_last_run(store: Store, folder: str, lineage: str, at: int | None = None) -> None:
    stored = {"family": lineage, "at": time.time_ns() if at is None else at}
    store.write(f"{PRIVATE}/{folder}/{LAST_RUN}", _LAST_RUN_FORMAT.to_checked_json(stored))


def size_problem(recorded: int | None, found: int | None) -> str | None:
    if found is None:
        return MISSING
    return None if found == recorded else f"the file has {found:,} bytes, not {recorded:,}"


def is_safe_path(path: str) -> bool:
    """Whether a path from a record or a snapshot stays inside the destination, on any system."""
    is_plain = path.isprintable() and "\\" not in path and ":" not in path
    return is_plain and all(part and not part.endswith(".") for part in path.split("/"))
