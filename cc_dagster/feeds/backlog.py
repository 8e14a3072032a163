"""What a limited read left for later, so that the next one need not look at every document again."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

from cc_dagster.feeds.cursor import Cursor
from cc_dagster.feeds.handouts import Handout
from cc_dagster.inventory.last_exclusions import stamp_of_exclusions
from cc_dagster.jobs.takedowns import read_takedowns
from cc_dagster.sources.outputs import folder_parts
from cc_dagster.store.base import PRIVATE
from cc_dagster.store.formats import Format
from cc_dagster.store.journaled import is_journal

_FORMAT = Format(version=2)
_FILES_IN_A_PIECE = 100
_PIECE = re.compile(r"/[0-9]+\.json$")


class Backlog:
    """The next files whose rows are all new. It is a cache, and unused once anything under it has changed."""

    def __init__(self, cursor: Cursor, choice: object) -> None:
        self._cursor = cursor
        self._store = cursor.store
        self._folder = f"{cursor.folder}/backlog"
        # These are taken before anything is read, so that no change is missed.
        self._crawls = self._stamps_of_crawls()
        self._rules = [str(choice), stamp_of_exclusions(self._store), read_takedowns(self._store).version]
        self._head: dict[str, Any] | None = None

    def peek(self, limit: int) -> list[Handout] | None:
        """The next files, or None unless a whole batch of them is known to be still as it was."""
        head = self._read("head")
        if not head or head["rests_on"] != self._rests_on():
            return None
        files = list(islice(self._from(head["taken"]), limit))
        crawls = {parts[0].crawl for parts in (folder_parts(file.path) for file in files) if parts}
        if len(files) < limit or any(head["crawls"].get(one) != self._crawls.get(one) for one in crawls):
            return None
        self._head = head | {"taken": head["taken"] + limit}
        return files

    def replace(self, files: Iterator[Handout]) -> None:
        """Keep the files that follow the open batch. They are read a piece at a time."""
        self.withdraw()
        self._store.delete(filter(_PIECE.search, self._store.list(self._folder)))
        self._head = None
        for number, piece in enumerate(iter(lambda: list(islice(files, _FILES_IN_A_PIECE)), [])):
            self._write(number, {"files": piece})
            self._head = self._head or {"rests_on": self._rests_on(), "crawls": self._crawls, "taken": 0}

    def withdraw(self) -> None:
        """Call this before a commit, so that a kill in between cannot leave its files in the backlog."""
        self._store.delete([f"{self._folder}/head.json"])

    def advance(self) -> bool:
        """Call this after a commit. It returns False if there is no backlog."""
        if self._head:
            self._write("head", self._head)
        return bool(self._head)

    def _rests_on(self) -> list[object]:
        return [*self._rules, self._cursor.stamp(), sorted(self._crawls)]

    def _stamps_of_crawls(self) -> dict[str, str]:
        """For each crawl, a digest that changes when its documents are added to, marked or removed."""
        sizes = self._store.list(f"{PRIVATE}/documents") | self._store.list(f"{PRIVATE}/journals/documents")
        by_crawl = defaultdict(list)
        for path, size in sorted(sizes.items()):
            parts = folder_parts(path)
            if parts and (path.endswith("/index.parquet") or is_journal(path)):
                by_crawl[parts[0].crawl].append(f"{path} {size}")
        return {crawl: hashlib.sha256(str(lines).encode()).hexdigest() for crawl, lines in by_crawl.items()}

    def _from(self, start: int) -> Iterator[Handout]:
        number, skipped = divmod(start, _FILES_IN_A_PIECE)
        while piece := self._read(number):
            yield from (Handout(*values) for values in piece["files"][skipped:])
            number += 1
            skipped = 0

    def _read(self, name: object) -> dict[str, Any] | None:
        path = f"{self._folder}/{name}.json"
        return _FORMAT.from_checked_json(self._store.read(path), self._store.location(path))

    def _write(self, name: object, values: dict[str, Any]) -> None:
        self._store.write(f"{self._folder}/{name}.json", _FORMAT.to_checked_json(values), durable=False)
