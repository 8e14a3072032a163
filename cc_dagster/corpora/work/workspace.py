"""What the processes of one run share. It lies in the destination until the build has ended."""

import hashlib
from collections.abc import Mapping
from functools import partial
from typing import Any

from cc_dagster.corpora.work.cache import Shelf
from cc_dagster.store.base import Store
from cc_dagster.store.formats import Format

_FORMAT = Format(version=1)
_HANDOUT = "handout.json"


class Workspace:
    """A folder for each name, whose path starts with `prefix`."""

    def __init__(self, store: Store, prefix: str) -> None:
        self._store = store
        self.prefix = prefix

    def folder(self, name: str) -> str:
        return f"{self.prefix}-work/{name}"

    def shelf(self, name: str) -> Shelf:
        return Shelf(partial(_subfolder, self.folder(name)))

    def hand_out(self, folder: str, values: Mapping[str, object]) -> None:
        """Leave the next round its work."""
        self._store.write(f"{folder}/{_HANDOUT}", _FORMAT.to_checked_json(values))

    def handout(self, folder: str) -> dict[str, Any] | None:
        path = f"{folder}/{_HANDOUT}"
        return _FORMAT.from_checked_json(self._store.read(path), self._store.location(path))

    def forget_handouts(self) -> None:
        """For when a pack has been lost, which they may name."""
        self._store.delete(
            [path for path in self._store.list(f"{self.prefix}-work") if path.endswith(_HANDOUT)]
        )


def _subfolder(parent: str, documents_folder: str) -> str:
    return f"{parent}/{hashlib.sha256(documents_folder.encode()).hexdigest()[:16]}"
