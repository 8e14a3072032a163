"""One read of a feed: the files that it hands out, and what its commit will record."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from itertools import takewhile

import pyarrow as pa

from cc_dagster.core.errors import InputError
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import plural
from cc_dagster.documents.counting import Hidden, UnreadableFile
from cc_dagster.feeds.backlog import Backlog
from cc_dagster.feeds.choice import Choice, inventory_of_documents
from cc_dagster.feeds.cursor import RECORDS, Committed, Cursor
from cc_dagster.feeds.handouts import Handout, as_snapshot
from cc_dagster.feeds.unread import Unread, candidates, examine, whole_if_sound
from cc_dagster.inventory.graph import Inventory
from cc_dagster.jobs.heartbeats import reading
from cc_dagster.sources.erasing import OTHER_BYTES
from cc_dagster.sources.outputs import target_of
from cc_dagster.store.base import storage_errors
from cc_dagster.store.snapshot import Snapshot

_RECORDS_IN_A_LIST = 100_000
_FILES_IN_A_LIST = 1000

_open_batches: set[tuple[str, str, int]] = set()  # the destination, the consumer and the thread of each


@contextlib.contextmanager
def read_batch(
    cursor: Cursor,
    choice: Choice,
    limit: int | None,
    settings: Settings | None,
    warn: Callable[[str], object],
) -> Iterator[Snapshot]:
    """Give the documents that the consumer has not had, and commit them unless the block fails."""
    store = cursor.store
    with contextlib.ExitStack() as stack:
        with storage_errors(store):
            inventory = inventory_of_documents(store)
            store.prepare()
            stack.enter_context(_in_turn(cursor))
            backlog = Backlog(cursor, choice)
            batch = _Batch(cursor)
            stack.callback(batch.abandon)
            if not (limit and _take_from_backlog(batch, backlog, limit)):
                _look_at_all(batch, backlog, inventory, choice, limit, warn)
            targets = set(filter(None, (target_of(handout.path) for handout in batch.handouts)))
            if targets:
                stack.enter_context(reading(store, cursor.target, targets))
            snapshot = as_snapshot(store, batch.handouts, settings)
        yield snapshot
        with storage_errors(store):
            backlog.withdraw()
            batch.commit()
            with contextlib.suppress(OSError):  # the commit stands
                if not backlog.advance():
                    cursor.compact()


class _Batch:
    """Collects files. The lists of their records are written as they fill, since they can be long."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self.handouts: list[Handout] = []
        self._committed: list[Committed] = []
        self._lists = [cursor.new_list_name()]
        self._records: list[pa.Table] = []
        self._is_of_pages = False

    def add(self, unread: Unread) -> None:
        committed = unread.committed
        if unread.handout:
            self.handouts.append(unread.handout)
            # The lists of pages are read whole, so they must not hold the records of whole files.
            is_full = (
                sum(map(len, self._records)) >= _RECORDS_IN_A_LIST or len(self._records) >= _FILES_IN_A_LIST
            )
            if is_full or committed.is_of_pages != self._is_of_pages:
                self._write_list()
            self._is_of_pages = committed.is_of_pages
            self._records.append(unread.records.cast(RECORDS))
            committed = committed._replace(lists=f"{committed.lists} {self._lists[-1]}".strip())
        self._committed.append(committed)

    def commit(self) -> None:
        if self._committed:
            self._write_list()
            self._lists = []  # a commit that fails may still have been stored
            self.cursor.commit(self._committed)

    def abandon(self) -> None:
        """Forget whatever is not committed."""
        with contextlib.suppress(OSError):
            self.cursor.delete_lists(self._lists[:-1])
        self._lists = self._lists[-1:]
        self.handouts = []
        self._committed = []
        self._records = []

    def _write_list(self) -> None:
        if self._records:
            self.cursor.write_list(self._lists[-1], [pa.concat_tables(self._records).combine_chunks()])
            self._lists.append(self.cursor.new_list_name())
            self._records = []


def _take_from_backlog(batch: _Batch, backlog: Backlog, limit: int) -> bool:
    handouts = backlog.peek(limit)
    for handout in handouts or ():
        unread = whole_if_sound(batch.cursor.store, handout)
        if not unread:
            batch.abandon()
            return False
        batch.add(unread)
    return bool(handouts)


def _look_at_all(
    batch: _Batch,
    backlog: Backlog,
    inventory: Inventory,
    choice: Choice,
    limit: int | None,
    warn: Callable[[str], object],
) -> None:
    with contextlib.suppress(OSError):  # a full disk must not keep a consumer from reading
        batch.cursor.note_choice(choice)
        batch.cursor.compact()
    hidden = Hidden(inventory)
    damaged: dict[str, UnreadableFile] = {}
    remaining = candidates(batch.cursor, choice.among(inventory, warn), hidden)
    for candidate in remaining:
        try:
            batch.add(examine(candidate, hidden))
        except UnreadableFile as error:
            damaged[error.held.file.path] = error
        if len(batch.handouts) == limit:
            break
    backlog.replace(Handout.of(one.held.file) for one in takewhile(lambda one: one.is_all_new, remaining))
    for warning in hidden.warnings:
        warn(warning)
    for path, problem in damaged.items():
        holding, file = problem.held
        with contextlib.suppress(FileNotFoundError):
            if not file.damage and holding.store.sha256(path) != file.sha256:
                holding.mark_damaged({path: OTHER_BYTES})  # so that the next extraction rebuilds it
    if damaged:
        path = min(damaged)
        warn(
            f"The feed holds back {plural(len(damaged), 'damaged file')}, such as {path}: {damaged[path]}. "
            "The command that extracted them rebuilds them."
        )


@contextlib.contextmanager
def _in_turn(cursor: Cursor) -> Iterator[None]:
    consumer = str(cursor.target.name)
    batch = os.path.realpath(cursor.store.scratch), consumer, threading.get_ident()
    if batch in _open_batches:
        raise InputError(
            f"A batch of the consumer {consumer} is still open here, so this read would wait for "
            "ever. Leave that `with` block first, which commits it, or use another consumer's name."
        )
    _open_batches.add(batch)
    try:
        with cursor.store.lock(f"feed-{consumer}", "0"):
            yield
    finally:
        _open_batches.remove(batch)
