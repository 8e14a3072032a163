"""Finding and deleting partial files that no download is using."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import filelock

from cc_dagster.store.base import Store
from cc_dagster.transfer.partial import partial_name

# A download's bytes and their note, and an extraction's unfinished output, by the kind of their lock.
_NAMES = {
    "key": re.compile(r"([0-9a-f]{32})\.(?:part|json)"),
    "documents": re.compile(r"([0-9a-f]{16})-[0-9a-f]{8}\.parquet"),
}


def idle_partials(store: Store, keys: Iterable[str] | None = None) -> Iterator[Path]:
    """Those of these keys, or all. Each file's lock is held until the next one is asked for."""
    staged = _staged(store)
    if staged and keys is not None:
        wanted = (("key", partial_name(key)) for key in keys)
        staged = {lock: staged[lock] for lock in wanted if lock in staged}
    for lock, paths in staged.items():
        with contextlib.suppress(filelock.Timeout), store.lock(*lock).acquire(0):
            yield from paths


def clear_partials(store: Store, keys: Iterable[str] | None = None) -> None:
    for path in idle_partials(store, keys):
        path.unlink(missing_ok=True)


def _staged(store: Store) -> Mapping[tuple[str, str], list[Path]]:
    staged = defaultdict(list)
    for path in store.partials.glob("*"):
        for kind, pattern in _NAMES.items():
            found = pattern.fullmatch(path.name)
            if found:
                staged[kind, found[1]].append(path)
    return staged
