"""How a destination names its files. It has one layout, recorded on first use."""

import json
import re
from typing import Literal

from cc_dagster.core.errors import InputError
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format

Layout = Literal["tree", "flat", "numbered"]

FORMAT = Format(version=2)  # it stands for all of the destination's own records
LAYOUT_FILE = f"{PRIVATE}/layout.json"
_MANIFEST = re.compile(r"manifests/crawl=[^/]+/subset=[^/]+/manifest\.parquet")
_HOW_TO_GET = {
    "tree": "neither --files-only nor --numbered",
    "flat": "`download --files-only`",
    "numbered": "`download --numbered`",
}


def read_layout(store: Store) -> Layout | None:
    """The layout, or None if it is no destination. A copy without the hidden folder is still one."""
    data = store.read(LAYOUT_FILE)
    if data is not None:
        return _parse(store, data)
    return "tree" if any(_MANIFEST.fullmatch(path) for path in store.list("manifests")) else None


def layout_version(store: Store) -> int | None:
    """The format of the destination's records, or None if it has no layout file."""
    data = store.read(LAYOUT_FILE)
    if data is None:
        return None
    _parse(store, data)
    return int(json.loads(data)["format_version"])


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
    data = store.read(LAYOUT_FILE)
    while data is None:
        require_layout(store, wanted, read_layout(store))
        store.update(LAYOUT_FILE, lambda old: old or FORMAT.to_json({"layout": wanted}))
        data = store.read(LAYOUT_FILE)
    require_layout(store, wanted, _parse(store, data))


def records_folder(layout: Layout | None, name: str) -> str:
    """The path of a folder of records. A flat layout hides it, as other tools would take it for data."""
    return name if layout in ("tree", None) else f"{PRIVATE}/{name}"


def _parse(store: Store, data: bytes) -> Layout:
    layout: Layout = (FORMAT.from_json(data, store.location(LAYOUT_FILE)) or {}).get("layout", "")
    if layout not in _HOW_TO_GET:
        raise InputError(
            f"{store.location(LAYOUT_FILE)} is damaged. Delete it and run the same download again."
        )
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
