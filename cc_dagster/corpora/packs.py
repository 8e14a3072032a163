"""What was computed for a batch of documents files, stored so that no run computes it again.

A pack is a Parquet file, and a small label that names the files which it covers. Both are named by their
own hash, and the label is written last. So a pack that is torn or damaged is noticed, and made anew.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from cc_dagster.corpora.reading import Input
from cc_dagster.store.base import Store
from cc_dagster.store.formats import Format

_FORMAT = Format(version=1)


class Pack(NamedTuple):
    path: str
    label: str


class Slot(NamedTuple):
    """Where one documents file's rows are: those of this pack whose column `slot` has this number."""

    pack: Pack
    number: int


Coverage = Mapping[str, Slot]  # by the sha256 of the documents file


class DamagedPack(Exception):
    """It has been deleted, so the next look finds its files lacking."""


def write_pack(
    store: Store,
    folder: str,
    batch: Sequence[Input],
    schema: pa.Schema,
    tables: Iterable[pa.Table],
    about: Mapping[str, object],
) -> None:
    data = _FORMAT.to_parquet(schema, tables, about)
    label = _FORMAT.to_json({"pack": _name(data), "files": [file.sha256 for file in batch]})
    store.write(f"{folder}/{_name(data)}.parquet", data, durable=False)
    store.write(f"{folder}/{_name(label)}.json", label, durable=False)


def find_packs(store: Store, folders: Iterable[str]) -> Coverage:
    slots: dict[str, Slot] = {}
    for folder in folders:
        present = store.list(folder)
        for path in sorted(path for path in present if path.endswith(".json")):
            data = store.read(path) or b""
            label = path == f"{folder}/{_name(data)}.json" and _FORMAT.from_json(data, store.location(path))
            if label and (pack := Pack(f"{folder}/{label['pack']}.parquet", path)).path in present:
                slots.update({sha256: Slot(pack, number) for number, sha256 in enumerate(label["files"])})
    return slots


def read_pack(store: Store, pack: Pack) -> pa.Table:
    """Raises DamagedPack."""
    data = store.read(pack.path) or b""
    if not pack.path.endswith(f"/{_name(data)}.parquet"):
        store.delete([pack.label, pack.path])
        raise DamagedPack(store.location(pack.path))
    return pa.concat_tables(_FORMAT.from_parquet(data, store.location(pack.path), "Delete it.")[0])


def _name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
