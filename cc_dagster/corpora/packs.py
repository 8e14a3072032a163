"""What was computed for a batch of files, stored so that no run computes it again.

A pack is a Parquet file, and a small label that names the files which it covers. Both are named by their
own hash, and the label is written last. So a pack that is torn or damaged is noticed, and made anew.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.store.base import Store
from cc_dagster.store.formats import Format

_FORMAT = Format(version=1)


class Covered(Protocol):
    """A file that a pack can cover."""

    @property
    def sha256(self) -> str: ...

    @property
    def size(self) -> int: ...

    @property
    def folder(self) -> str: ...


class Pack(NamedTuple):
    path: str
    label: str


class Slot(NamedTuple):
    """Where one file's rows are: those of this pack whose column `slot` has this number."""

    pack: Pack
    number: int


Coverage = Mapping[str, Slot]  # by the sha256 of the file


class DamagedPack(Exception):
    """It has been deleted, so the next look finds its files lacking."""


def write_pack(
    store: Store,
    folder: str,
    batch: Sequence[Covered],
    schema: pa.Schema,
    tables: Iterable[pa.Table],
    about: Mapping[str, object],
) -> Pack:
    data = _FORMAT.to_parquet(schema, tables, about)
    label = _FORMAT.to_json({"pack": _name(data), "files": [file.sha256 for file in batch]})
    pack = Pack(f"{folder}/{_name(data)}.parquet", f"{folder}/{_name(label)}.json")
    store.write(pack.path, data, durable=False)
    store.write(pack.label, label, durable=False)
    return pack


def find_packs(store: Store, folders: Iterable[str]) -> Coverage:
    return dict(every_slot(store, folders))


def every_slot(store: Store, folders: Iterable[str]) -> Iterator[tuple[str, Slot]]:
    """Each with its file's sha256. Several packs can cover one file."""
    for folder in folders:
        present = store.list(folder)
        for path in sorted(path for path in present if path.endswith(".json")):
            data = store.read(path) or b""
            label = path == f"{folder}/{_name(data)}.json" and _FORMAT.from_json(data, store.location(path))
            if not label:
                continue
            pack = Pack(f"{folder}/{label['pack']}.parquet", path)
            if pack.path in present:
                yield from ((sha256, Slot(pack, number)) for number, sha256 in enumerate(label["files"]))


def part_for(coverage: Coverage, batch: Iterable[Covered]) -> Coverage:
    """What a task needs to be sent."""
    return {file.sha256: coverage[file.sha256] for file in batch if file.sha256 in coverage}


def rows_by_pack(
    store: Store, coverage: Coverage, files: Sequence[Covered], columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """The rows of these files, with `slot` as the place in `files`.

    Raises:
        DamagedPack: At the end, so that every damaged pack has been deleted.
    """
    wanted = defaultdict[Pack, dict[int, int]](dict)
    for place, file in enumerate(files):
        slot = coverage[file.sha256]
        wanted[slot.pack][slot.number] = place
    damage = None
    for pack, places in wanted.items():
        try:
            rows = read_pack(store, pack)
        except DamagedPack as error:
            damage = error
            continue
        found = pc.index_in(rows["slot"], pa.array(places, pa.int32()))
        rows = rows.select(columns) if columns else rows.drop_columns("slot")
        slots = pa.array(places.values(), pa.int32()).take(found.drop_null())
        yield rows.filter(found.is_valid()).append_column("slot", slots)
    if damage:
        raise damage


def read_pack(store: Store, pack: Pack) -> pa.Table:
    """Raises DamagedPack."""
    data = store.read(pack.path) or b""
    if not pack.path.endswith(f"/{_name(data)}.parquet"):
        store.delete([pack.label, pack.path])
        raise DamagedPack(store.location(pack.path))
    return pa.concat_tables(_FORMAT.from_parquet(data, store.location(pack.path), "Delete it.")[0])


def _name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
