"""How a destination names its files. It has one layout, recorded on first use."""

from typing import Literal

from cc_dagster.core.errors import InputError
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format

Layout = Literal["tree", "flat", "numbered"]

_FORMAT = Format(version=1)
_PATH = f"{PRIVATE}/layout.json"
_HOW_TO_GET = {
    "tree": "neither --files-only nor --numbered",
    "flat": "`download --files-only`",
    "numbered": "`download --numbered`",
}


def read_layout(store: Store) -> Layout | None:
    data = store.read(_PATH)
    return None if data is None else _parse(store, data)


def require_layout(store: Store, wanted: Layout, found: Layout | None) -> None:
    if found and found != wanted:
        raise InputError(
            f"{store.root} has the {found} layout, and this download wants the {wanted} one. "
            f"Use {_HOW_TO_GET[found]}, or choose another destination."
        )


def claim_layout(store: Store, wanted: Layout) -> None:
    while (found := read_layout(store)) is None:
        store.update(_PATH, lambda old: old or _FORMAT.to_json({"layout": wanted}))
    require_layout(store, wanted, found)


def records_folder(layout: Layout | None, name: str) -> str:
    """Tools that read a flat folder take every entry for data, so there our records are hidden."""
    return name if layout in ("tree", None) else f"{PRIVATE}/{name}"


def _parse(store: Store, data: bytes) -> Layout:
    layout: Layout = (_FORMAT.from_json(data, store.location(_PATH)) or {}).get("layout", "")
    if layout not in _HOW_TO_GET:
        raise InputError(f"{store.location(_PATH)} is damaged. Delete it and run the same download again.")
    return layout
