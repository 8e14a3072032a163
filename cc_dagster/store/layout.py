"""How a destination names its files. It has one layout, recorded on first use."""

import re
from typing import Literal

from cc_dagster.core.errors import InputError
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format

Layout = Literal["tree", "flat", "numbered"]

_FORMAT = Format(version=1)
_PATH = f"{PRIVATE}/layout.json"
_MANIFEST = re.compile(r"manifests/crawl=[^/]+/subset=[^/]+/manifest\.parquet")
_HOW_TO_GET = {
    "tree": "neither --files-only nor --numbered",
    "flat": "`download --files-only`",
    "numbered": "`download --numbered`",
}


def read_layout(store: Store) -> Layout | None:
    """None unless it is a destination. `cp -r a/* b/` copies the manifests without the hidden folder."""
    data = store.read(_PATH)
    if data is not None:
        return _parse(store, data)
    return "tree" if any(_MANIFEST.fullmatch(path) for path in store.list("manifests")) else None


def layout_of_destination(store: Store) -> Layout:
    layout = read_layout(store)
    if layout:
        return layout
    raise InputError(
        f"{store.root} is not a cc-dagster destination. Check the name. To take over files that another tool "
        "downloaded, run `cc-dagster fetch` or `download` on that folder."
    )


def require_layout(store: Store, wanted: Layout, found: Layout | None) -> None:
    if found and found != wanted:
        raise InputError(
            f"{store.root} has the {found} layout, and this download wants the {wanted} one. "
            f"Use {_HOW_TO_GET[found]}, or choose another destination."
        )


def claim_layout(store: Store, wanted: Layout) -> None:
    data = store.read(_PATH)
    while data is None:
        require_layout(store, wanted, read_layout(store))
        store.update(_PATH, lambda old: old or _FORMAT.to_json({"layout": wanted}))
        data = store.read(_PATH)
    require_layout(store, wanted, _parse(store, data))


def records_folder(layout: Layout | None, name: str) -> str:
    """Tools that read a flat folder take every entry for data, so there our records are hidden."""
    return name if layout in ("tree", None) else f"{PRIVATE}/{name}"


def _parse(store: Store, data: bytes) -> Layout:
    layout: Layout = (_FORMAT.from_json(data, store.location(_PATH)) or {}).get("layout", "")
    if layout not in _HOW_TO_GET:
        raise InputError(f"{store.location(_PATH)} is damaged. Delete it and run the same download again.")
    return layout


def claim_tree(store: Store) -> None:
    """Make the destination ready for a job that needs the tree layout."""
    require_layout(store, "tree", read_layout(store))
    store.prepare()
    claim_layout(store, "tree")


def choose_layout(*, files_only: bool, numbered: bool) -> Layout:
    if files_only and numbered:
        raise InputError("--files-only and --numbered exclude each other. Choose one.")
    if files_only:
        return "flat"
    return "numbered" if numbered else "tree"
