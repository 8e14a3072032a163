"""How documents, pages and corpora take part in `status`, `verify` and `remove`.

Each of those packages subclasses `Holding`, and has a function `find_holdings(store)`.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

Kind = Literal["download", "extract", "pages", "corpus"]

KINDS_THAT_FORGET = ("download", "extract")  # the others can only be removed whole


class Target(NamedTuple):
    """What a job works on and stores. `kind` is the job, and `name` a recipe, a query or a corpus."""

    kind: Kind
    crawl: str | None = None
    subset: str | None = None
    name: str | None = None
    version: str | None = None

    def __str__(self) -> str:
        noun = {"download": "files", "extract": "documents"}.get(self.kind, self.kind)
        parts = (self.crawl, self.subset, noun, self.name, self.version and self.version[:12])
        return " ".join(filter(None, parts))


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


class Holding(ABC):
    """One recipe or query of one crawl, or one version of a corpus, whether finished or not.

    Methods block. They raise OSError if storage fails, and InputError if a record is damaged.
    """

    target: Target
    folder: str  # relative to the destination

    @abstractmethod
    def summary(self) -> Summary:
        """Reads records only, never a data file."""

    @abstractmethod
    def files(self) -> Iterable[StoredFile]:
        """What `status` counts, `verify` rehashes and `remove` deletes first."""

    @abstractmethod
    def mark_damaged(self, problems: Mapping[str, str]) -> None:
        """Record what is wrong with these files, by path, so that the next run rebuilds them."""

    @abstractmethod
    def records(self) -> Iterable[str]:
        """Its other files, such as an index and journals. `remove` deletes them last, in this order.

        `find_holdings` must find the holding until the last of them is gone.
        """

    def discarded(self) -> Mapping[str, str]:
        """The sha256 of each file that was deleted on purpose, by name."""
        return {}

    def forget(self, names: Collection[str]) -> None:  # noqa: B027
        """Drop these deleted files from the records, when `remove` takes only a part of the holding."""

    def staged_files(self) -> Iterable[Path]:
        """Its partial files on the local disk, which `remove` deletes only while no run is using it."""
        return ()

    def built_from(self) -> Collection[str]:
        """The folders of the holdings that `keep_last` must spare while this one is kept."""
        return ()

    def has_content_of(self, entry: Mapping[str, Any]) -> bool:
        """Whether a file whose bytes differ from this row of a snapshot still holds the same content."""
        return False


def is_safe_path(path: str) -> bool:
    """Whether a path from a record or a snapshot stays inside the destination, on any system."""
    is_plain = path.isprintable() and "\\" not in path and ":" not in path
    return is_plain and all(part and not part.endswith(".") for part in path.split("/"))
