"""The names of the things that jobs store, and the record of those that the user removed."""

from collections.abc import Iterable
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote

from cc_dagster.store.base import PRIVATE, Store

Kind = Literal["download", "extract", "scan", "pages", "corpus", "feed"]

# Each record is an empty file whose name says it all, so that one listing reads them all.
_REMOVED = f"{PRIVATE}/removed-v1"


class Target(NamedTuple):
    """What a job reads or writes. `kind` is the job, and `name` such as a recipe, table or query."""

    kind: Kind
    crawl: str | None = None
    subset: str | None = None
    name: str | None = None
    version: str | None = None

    def __str__(self) -> str:
        noun = {"download": "files", "extract": "documents", "scan": "table"}.get(self.kind, self.kind)
        words = (self.crawl, self.subset, noun, self.name, self.version and self.version[:12])
        return " ".join(filter(None, words))

    @property
    def any_version(self) -> "Target":
        return self._replace(version=None)


def removed_targets(store: Store) -> set[Target]:
    """All that was removed and has not been made again since. Schedules do not bring those back."""
    names = (path.rpartition("/")[2].split(",") for path in store.list(_REMOVED))
    fields = ([unquote(word) or None for word in words] for words in names if len(words) == 4)
    return {Target._make([*values, None]) for values in fields}


def was_removed(store: Store, target: Target) -> bool:
    return store.size(_path(target)) is not None


def note_removed(store: Store, targets: Iterable[Target]) -> None:
    for target in targets:
        store.write(_path(target), b"")


def clear_removed(store: Store, targets: Iterable[Target]) -> None:
    store.delete([_path(target) for target in targets if was_removed(store, target)])


def _path(target: Target) -> str:
    return f"{_REMOVED}/{','.join(quote(word or '', safe='') for word in target[:4])}"
