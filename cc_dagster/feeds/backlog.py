"""What a limited read left for later, so that the next one need not look at every document again."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from cc_dagster.feeds.cursor import Cursor
from cc_dagster.feeds.unread import Unread
from cc_dagster.sources.outputs import folder_parts
from cc_dagster.store.base import PRIVATE
from cc_dagster.store.formats import Format
from cc_dagster.store.ledger import is_journal

_FORMAT = Format(version=1)
_FILES_IN_A_PIECE = 100
_PIECE = re.compile(r"/[0-9]+\.json$")


class Backlog:
    """A cache, which is not used once anything that it rests on has changed. `options` are the feed's."""

    def __init__(self, cursor: Cursor, options: object) -> None:
        self._cursor = cursor
        self._store = cursor.store
        self._folder = f"{cursor.folder}/backlog"
        self._options = str(options)
        self._indexes = self._index_stamps()  # before any index is read, so that no change is missed
        self._head: dict[str, Any] | None = None

    def take(self, limit: int) -> list[Unread] | None:
        """The next files, or None unless a whole batch of them is known to be still as it was."""
        head = self._read("head")
        if not head or head["rests_on"] != self._rests_on():
            return None
        files = first_files(self._from(head["taken"]), limit)
        paths = {file.path: file.size for file in files}
        is_whole = sum(file.new_rows != [] for file in files) == limit
        are_unchanged = all(
            head["indexes"].get(file.crawl) == self._indexes.get(file.crawl) for file in files
        )
        if not (is_whole and are_unchanged and self._store.sizes(list(paths)) == paths):
            return None
        self._head = head
        return files

    def replace(self, taken: Sequence[Unread], rest: Iterator[Unread]) -> None:
        """Keep all of these, if there is a rest. It is read a piece at a time."""
        self.withdraw()
        self._store.delete(filter(_PIECE.search, self._store.list(self._folder)))
        following = next(rest, None)
        if following is None:
            return
        files = chain(taken, [following], rest)
        for number, piece in enumerate(iter(lambda: list(islice(files, _FILES_IN_A_PIECE)), [])):
            self._write(number, {"files": piece})
        self._head = {"rests_on": self._rests_on(), "indexes": self._indexes, "taken": 0}

    def withdraw(self) -> None:
        """Call this before a commit, so that a kill in between cannot leave its files in the backlog."""
        self._store.delete([f"{self._folder}/head.json"])

    def advance(self, count: int) -> bool:
        """Call this after a commit. False if there is no backlog."""
        if self._head:
            self._write("head", self._head | {"taken": self._head["taken"] + count})
        return bool(self._head)

    def _rests_on(self) -> list[object]:
        return [self._options, self._cursor.stamp(), sorted(self._indexes)]

    def _index_stamps(self) -> dict[str, str]:
        """For each crawl, a digest that changes when its documents are added to, marked or removed."""
        sizes = self._store.list(f"{PRIVATE}/documents") | self._store.list(f"{PRIVATE}/journals/documents")
        by_crawl = defaultdict(list)
        for path, size in sorted(sizes.items()):
            parts = folder_parts(path)
            if parts and (path.endswith("/index.parquet") or is_journal(path)):
                by_crawl[parts[0].crawl].append(f"{path} {size}")
        return {crawl: hashlib.sha256(str(lines).encode()).hexdigest() for crawl, lines in by_crawl.items()}

    def _from(self, start: int) -> Iterator[Unread]:
        number, skipped = divmod(start, _FILES_IN_A_PIECE)
        while piece := self._read(number):
            yield from (Unread(*values) for values in piece["files"][skipped:])
            number += 1
            skipped = 0

    def _read(self, name: object) -> dict[str, Any] | None:
        path = f"{self._folder}/{name}.json"
        return _FORMAT.from_checked_json(self._store.read(path), self._store.location(path))

    def _write(self, name: object, values: dict[str, Any]) -> None:
        self._store.write(f"{self._folder}/{name}.json", _FORMAT.to_checked_json(values), durable=False)


def first_files(files: Iterable[Unread], limit: int | None) -> list[Unread]:
    """A file with no new row is committed along with the others, and does not count towards the limit."""
    taken = []
    counted = 0
    for file in files:
        taken.append(file)
        counted += file.new_rows != []
        if counted == limit:
            break
    return taken
