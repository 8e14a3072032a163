"""Telling which partitions were removed, by `cc-dagster remove` or by `keep_last`."""

import hashlib

from cc_dagster.store.base import Store, storage_errors
from cc_dagster.store.snapshot_files import present_version, retired_versions
from cc_dagster.store.targets import Target, removed_targets

_OF_NO_FILES = hashlib.sha256().hexdigest()  # every empty partition has this version


class Removals:
    """What a destination says was removed from it, and has not been made again since."""

    def __init__(self, store: Store) -> None:
        self._store = store
        with storage_errors(store):
            self.targets = removed_targets(store)
            # Where `keep_last` must spare a file, the target lives on, and only the snapshot is retired.
            self._retired = retired_versions(store) - {_OF_NO_FILES}

    def cover(self, target: Target, version: str | None) -> bool:
        """Whether the partition that stored this target, as this snapshot, is gone.

        A target without a name stands for any recipe or query.
        """
        if any(one[:3] == target[:3] and target.name in (None, one.name) for one in self.targets):
            return True
        if not (version and self._retired):
            return False
        with storage_errors(self._store):
            return present_version(self._store, "tree", version) in self._retired
