"""What was computed for a batch of files, stored so that no run computes it again.

A pack is a Parquet file, and a small label that names the files which it covers. Both are named by their
own hash, and the label is written last. So a pack that is torn or damaged is noticed, and made anew.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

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


File = TypeVar("File", bound=Covered)


class Pack(NamedTuple):
    path: str
    label: str


class Slot(NamedTuple):
    """Where one file's rows are: those of this pack whose column `slot` has this number."""

    pack: Pack
    number: int


Coverage = Mapping[str, Slot]  # by the sha256 of the file


class DamagedPack(Exception):
    """A pack was damaged or gone. It has been deleted, so the next look finds its files lacking."""


def write_pack(
    store: Store,
    folder: str,
    batch: Sequence[Covered],
    schema: pa.Schema,
    tables: Iterable[pa.Table],
    about: Mapping[str, object],
) -> Pack:
    data = _FORMAT.to_parquet(schema, tables, about)
    label = _FORMAT.to_json({"pack": name_by_content(data), "files": [file.sha256 for file in batch]})
    pack = Pack(f"{folder}/{name_by_content(data)}.parquet", f"{folder}/{name_by_content(label)}.json")
    store.write(pack.path, data, durable=False)
    store.write(pack.label, label, durable=False)
    return pack


class Shelf:
    """One kind of pack. `folder_for` leads from the folder of the files to that of their packs.

    It remembers the labels of the last folder, and only those. Its methods block.
    """

    def __init__(self, folder_for: Callable[[str], str]) -> None:
        self.folder_for = folder_for
        self._last: dict[str, Mapping[str, Sequence[Slot]]] = {}

    def narrowed(self, store: Store, files: Sequence[Covered]) -> "Shelf":
        """A shelf that knows only these files of one folder, so that a worker need not read all labels."""
        shelf = Shelf(self.folder_for)
        shelf._last = {files[0].folder: {file.sha256: self._slots(store, file) for file in files}}
        return shelf

    def forget(self) -> None:
        """Call this once packs have been written or deleted."""
        self._last = {}

    def lacking(self, store: Store, files: Iterable[File]) -> Iterator[File]:
        return (file for file in files if not self._slots(store, file))

    def covering(self, store: Store, files: Sequence[Covered]) -> Coverage:
        """Where each file's rows are. Raises DamagedPack unless every file has a pack."""
        coverage = {file.sha256: slot for file in files for slot in self._slots(store, file)}
        gone = next((file for file in files if file.sha256 not in coverage), None)
        if gone:
            raise DamagedPack(f"What was computed for {gone.folder}")
        return coverage

    def every_pack(self, store: Store, files: Iterable[Covered]) -> set[Pack]:
        """All packs that cover any of the files. Several can cover one."""
        return {slot.pack for file in files for slot in self._slots(store, file)}

    def _slots(self, store: Store, file: Covered) -> Sequence[Slot]:
        last = self._last
        if file.folder not in last:
            last = self._last = {file.folder: _read_labels(store, self.folder_for(file.folder))}
        return last[file.folder].get(file.sha256, ())


def _read_labels(store: Store, folder: str) -> dict[str, list[Slot]]:
    slots = defaultdict(list)
    present = store.list(folder)
    for path in sorted(path for path in present if path.endswith(".json")):
        data = store.read(path) or b""
        is_whole = path == f"{folder}/{name_by_content(data)}.json"
        label = is_whole and _FORMAT.from_json(data, store.location(path))
        if not label:
            continue
        pack = Pack(f"{folder}/{label['pack']}.parquet", path)
        if pack.path in present:
            for number, sha256 in enumerate(label["files"]):
                slots[sha256].append(Slot(pack, number))
    return slots


def rows_by_pack(
    store: Store, coverage: Coverage, files: Sequence[Covered], columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """The rows of these files, with `slot` as the position in `files`.

    Raises:
        DamagedPack: At the end, so that every damaged pack has been deleted.
    """
    wanted = defaultdict[Pack, dict[int, int]](dict)
    for position, file in enumerate(files):
        slot = coverage[file.sha256]
        wanted[slot.pack][slot.number] = position
    damage = None
    for pack, positions in wanted.items():
        try:
            rows = read_pack(store, pack, columns and [*columns, "slot"])
        except DamagedPack as error:
            damage = error
            continue
        found = pc.index_in(rows["slot"], pa.array(positions, pa.int32()))
        rows = rows.select(columns) if columns else rows.drop_columns("slot")
        slots = pa.array(positions.values(), pa.int32()).take(found.drop_null())
        yield rows.filter(found.is_valid()).append_column("slot", slots)
    if damage:
        raise damage


def read_pack(store: Store, pack: Pack, columns: Sequence[str] | None = None) -> pa.Table:
    """The pack's rows. Raises DamagedPack."""
    return pa.concat_tables(read_pack_in_pieces(store, pack, columns))


def read_pack_in_pieces(store: Store, pack: Pack, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    data = store.read(pack.path) or b""
    if not pack.path.endswith(f"/{name_by_content(data)}.parquet"):
        store.delete([pack.label, pack.path])
        raise DamagedPack(store.location(pack.path))
    return _FORMAT.from_parquet(data, store.location(pack.path), "Delete it.", columns=columns)[0]


def name_by_content(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
