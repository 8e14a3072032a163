"""The record of what the user removed, which keeps schedules from bringing it back."""

from collections.abc import Iterable
from urllib.parse import quote, unquote

from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.holdings import Target

# Each record is an empty file whose name says it all, so that one listing reads them all.
_FOLDER = f"{PRIVATE}/removed-v1"


def removed_targets(store: Store) -> set[Target]:
    """All that was removed and has not been made again since. Corpora are named without a version."""
    names = (path.rpartition("/")[2].split(",") for path in store.list(_FOLDER))
    return {
        Target._make([*(unquote(part) or None for part in parts), None]) for parts in names if len(parts) == 4
    }


def was_removed(store: Store, target: Target) -> bool:
    return store.size(_path(target)) is not None


def note_removed(store: Store, targets: Iterable[Target]) -> None:
    for target in targets:
        store.write(_path(target), b"")


def clear_removed(store: Store, targets: Iterable[Target]) -> None:
    store.delete([_path(target) for target in targets if was_removed(store, target)])


def _path(target: Target) -> str:
    return f"{_FOLDER}/{','.join(quote(part or '', safe='') for part in target[:4])}"
