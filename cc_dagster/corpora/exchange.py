"""Rows that many tasks address to many others, through the destination.

A sender writes a few large files, and then a directory of the slices in them. A receiver reads only its own
slices, so neither the number of files nor the bytes that are read grow with senders times receivers.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.corpora.packs import DamagedPack, name_by_content
from cc_dagster.store.base import Store
from cc_dagster.store.formats import Format, pack, unpack

T = TypeVar("T")
U = TypeVar("U")

RECEIVER = "receiver"  # the column by which rows are addressed

_FORMAT = Format(version=1)
_FILE_BYTES = 32 << 20  # of rows in memory
_TABLE_BYTES = 8 << 20
_READS_AT_ONCE = 8


class Slice(NamedTuple):
    directory: str
    path: str
    start: int
    end: int
    sha256: str


class Exchange(NamedTuple):
    """Senders and receivers are numbered from 0. A sender that is repeated replaces what it sent."""

    folder: str
    senders: int

    def send(self, store: Store, sender: int, tables: Iterable[pa.Table]) -> None:
        entries = [entry for rows in _joined(tables, _FILE_BYTES) for entry in self._write(store, rows)]
        store.write(self._directory(sender), _FORMAT.to_checked_json({"slices": entries}), durable=False)

    def unsent(self, store: Store, senders: Iterable[int]) -> list[int]:
        present = store.list(f"{self.folder}/directories")
        return [sender for sender in senders if self._directory(sender) not in present]

    def slices_for(self, store: Store, receivers: Collection[int]) -> dict[int, list[Slice]]:
        """Raises DamagedPack unless every sender has finished."""
        paths = [self._directory(sender) for sender in range(self.senders)]
        slices = defaultdict(list)
        damaged = []
        for path, data in zip(paths, _read_ahead(store, store.read, paths), strict=True):
            directory = _FORMAT.from_checked_json(data, store.location(path))
            if not directory:
                damaged.append(path)
                continue
            for receiver, name, *place in directory["slices"]:
                if receiver in receivers:
                    slices[receiver].append(Slice(path, f"{self.folder}/{name}", *place))
        _refuse(store, damaged)
        return slices

    def _directory(self, sender: int) -> str:
        return f"{self.folder}/directories/{sender}.json"

    def _write(self, store: Store, rows: pa.Table) -> list[tuple[int, str, int, int, str]]:
        rows = rows.take(pc.sort_indices(rows[RECEIVER]))
        counts = np.bincount(rows[RECEIVER].to_numpy())
        ends = np.cumsum(counts)
        rows = rows.drop_columns(RECEIVER)
        pieces = {
            receiver: pack(rows[ends[receiver] - counts[receiver] : ends[receiver]])
            for receiver in np.flatnonzero(counts).tolist()
        }
        hashes = {receiver: hashlib.sha256(piece).hexdigest() for receiver, piece in pieces.items()}
        name = name_by_content("".join(hashes.values()).encode())
        store.write(f"{self.folder}/{name}", b"".join(pieces.values()), durable=False)
        entries = []
        start = 0
        for receiver, piece in pieces.items():
            entries.append((receiver, name, start, start + len(piece), hashes[receiver]))
            start += len(piece)
        return entries


def send_rows(
    store: Store, exchange: Exchange, sender: int, rows: Callable[..., Iterable[pa.Table]], *arguments: object
) -> None:
    """This runs in a worker."""
    exchange.send(store, sender, rows(store, *arguments))


def receive(store: Store, slices: Sequence[Slice], schema: pa.Schema) -> Iterator[pa.Table]:
    """At least one table. Raises DamagedPack at the end, so that every sender at fault is repeated."""
    damaged = []

    def read(piece: Slice) -> pa.Table:
        try:
            data = store.read_range(piece.path, piece.start, piece.end)
        except FileNotFoundError:
            data = b""
        if hashlib.sha256(data).hexdigest() == piece.sha256:
            return unpack(pa.py_buffer(data))
        damaged.append(piece.directory)
        return schema.empty_table()

    yield schema.empty_table()
    yield from _joined(_read_ahead(store, read, slices), _TABLE_BYTES)
    _refuse(store, damaged)


def _refuse(store: Store, directories: Sequence[str]) -> None:
    if directories:
        store.delete(directories)
        raise DamagedPack(store.location(directories[0]))


def _read_ahead(store: Store, read: Callable[[T], U], things: Sequence[T]) -> Iterator[U]:
    if store.is_local:
        yield from map(read, things)
        return
    with ThreadPoolExecutor(_READS_AT_ONCE) as threads:
        for start in range(0, len(things), _READS_AT_ONCE):
            yield from threads.map(read, things[start : start + _READS_AT_ONCE])


def _joined(tables: Iterable[pa.Table], least_bytes: int) -> Iterator[pa.Table]:
    held = []
    size = 0
    for rows in filter(len, tables):
        held.append(rows)
        size += rows.nbytes
        if size >= least_bytes:
            yield pa.concat_tables(held).combine_chunks()
            held = []
            size = 0
    if held:
        yield pa.concat_tables(held).combine_chunks()
