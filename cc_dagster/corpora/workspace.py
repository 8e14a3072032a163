"""What the steps of one run share. It lies in the destination until the build has ended."""

import hashlib
from collections.abc import Mapping
from functools import partial
from typing import Any

from cc_dagster.corpora.exchange import Exchange
from cc_dagster.corpora.packs import Shelf
from cc_dagster.store.base import Store
from cc_dagster.store.formats import Format

_FORMAT = Format(version=1)


class Workspace:
    """`prefix` starts every path. `judging` names the filters' code, which all after them depends on."""

    def __init__(self, store: Store, prefix: str, judging: str, blocks: int, partitions: int) -> None:
        self._store = store
        self.prefix = prefix
        self.partitions = partitions
        self.questions = f"{prefix}-questions"
        self.lines = Exchange(f"{prefix}-lines", blocks)
        self.pages = Exchange(f"{prefix}-pages", 1)
        self.sharings = Exchange(f"{prefix}-sharings", partitions)
        self.bands = Exchange(f"{prefix}-bands", blocks)
        self.matches = Exchange(f"{prefix}-matches", partitions)
        self.cuts = Shelf(partial(_subfolder, f"{prefix}-cuts"))
        self.dropped = Shelf(partial(_subfolder, f"{prefix}-dropped"))
        self.verdicts = Shelf(partial(_subfolder, f"{prefix}-verdicts/{judging}"))
        self.chosen = f"{prefix}-chosen/{judging}"

    def hand_out(self, folder: str, values: Mapping[str, object]) -> None:
        """Leave the next round its work."""
        self._store.write(f"{folder}/handout.json", _FORMAT.to_checked_json(values))

    def handout(self, folder: str) -> dict[str, Any] | None:
        path = f"{folder}/handout.json"
        return _FORMAT.from_checked_json(self._store.read(path), self._store.location(path))

    def forget_packs(self) -> None:
        """For when a pack has been lost. The handouts go too, as they name packs."""
        for shelf in (self.cuts, self.dropped, self.verdicts):
            shelf.forget()
        self._store.delete([f"{folder}/handout.json" for folder in (self.questions, self.chosen)])


def _subfolder(parent: str, documents_folder: str) -> str:
    return f"{parent}/{hashlib.sha256(documents_folder.encode()).hexdigest()[:16]}"
