"""Finding the documents that a consumer has not had, down to single records."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.documents.counting import (
    RECORD_COLUMNS,
    Counting,
    Held,
    Hidden,
    UnreadableFile,
    by_crawl,
    current_files,
)
from cc_dagster.documents.holdings import DocumentsHolding
from cc_dagster.feeds.cursor import ANY_STATE, Committed, Cursor, Had
from cc_dagster.feeds.handouts import Handout
from cc_dagster.sources.erasing import OTHER_BYTES
from cc_dagster.store.base import Store
from cc_dagster.store.row_sets import encode_rows

_WAITING = ""  # the state of a file that leaves some records to a later file, until those are committed


class Unread(NamedTuple):
    """A file to commit, with the records that are new in it. `handout` is None if none is."""

    handout: Handout | None
    committed: Committed
    records: pa.Table


class Candidate(NamedTuple):
    """A file that the consumer is not done with. If `is_all_new`, every row of it is to be handed out."""

    held: Held
    is_all_new: bool
    counting: Counting
    had: Had


def candidates(cursor: Cursor, holdings: Sequence[DocumentsHolding], hidden: Hidden) -> Iterator[Candidate]:
    """The oldest crawl first. It opens no file of a source that only one recipe has."""
    for crawl, own in by_crawl(holdings):
        had = cursor.of_crawl(crawl)
        counting = Counting(current_files(own), hidden)
        for held in counting.files:
            committed = had.files.get(held.file.path)
            if committed and committed.state in (ANY_STATE, _state(held), _state(held, hidden)):
                continue
            may_repeat = held.is_of_pages or had.has_any_of(held.file.source.key)
            is_all_new = not (may_repeat or held.file.damage) and counting.counts_whole(held)
            yield Candidate(held, is_all_new, counting, had)


def examine(candidate: Candidate, hidden: Hidden) -> Unread:
    """Raises UnreadableFile if it, or a later file of the same source, is damaged."""
    held, is_all_new, counting, had = candidate
    file = held.file
    store = held.holding.store
    if file.damage not in (None, OTHER_BYTES):  # other bytes may have been put back since
        raise UnreadableFile(held, str(file.damage))
    if is_all_new:
        unread = whole_if_sound(store, Handout.of(file))
        if not unread:
            raise UnreadableFile(held, OTHER_BYTES)
        return unread
    rows = counting.rows(held)
    is_lacking = ~had.among(rows.records, None if held.is_of_pages else file.source.key)
    is_new = is_lacking & ~rows.hidden & ~rows.repeated
    if is_new.any() and store.sha256(file.path) != file.sha256:
        raise UnreadableFile(held, OTHER_BYTES)
    state = _state(held, hidden if rows.hidden.any() else None)
    if (is_lacking & ~rows.hidden & rows.repeated).any():
        state = _WAITING
    earlier = had.files.get(file.path)
    return Unread(
        Handout.of(file, encode_rows(np.flatnonzero(~is_new))) if is_new.any() else None,
        Committed(file.path, file.source.key, state, earlier.lists if earlier else ""),
        rows.records.filter(is_new),
    )


def count_new(candidate: Candidate) -> int:
    """How many rows `examine` would hand out. It does not check the file's bytes."""
    held, is_all_new, counting, had = candidate
    if is_all_new:
        return held.file.rows
    rows = counting.rows(held)
    is_had = had.among(rows.records, None if held.is_of_pages else held.file.source.key)
    return int(np.count_nonzero(~(is_had | rows.hidden | rows.repeated)))


def whole_if_sound(store: Store, handout: Handout) -> Unread | None:
    """A file whose rows are all new, unless its bytes differ from those that were written."""
    try:
        with store.local_copy(handout.path) as path, path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != handout.sha256:
                return None
            records = pq.ParquetFile(file).read(RECORD_COLUMNS, use_threads=False)
    except (FileNotFoundError, pa.ArrowException):
        return None
    return Unread(handout, Committed(handout.path, handout.source, handout.sha256[:16], ""), records)


def _state(held: Held, hidden: Hidden | None = None) -> str:
    """A file needs another look when it is rewritten, or when the exclusions change that hid rows of it."""
    return held.file.sha256[:16] + (hidden.version(held.holding) if hidden else "")
