"""The name that each key gets in a destination, and refusing names that would clash."""

import contextlib
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from isal import isal_zlib

from cc_dagster.core.errors import InputError
from cc_dagster.core.gzips import GZIP_ERRORS
from cc_dagster.core.wording import printable
from cc_dagster.crawls.keys import base_name
from cc_dagster.mirror.order import DownloadOrder
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.layout import Layout
from cc_dagster.store.manifest import all_manifests, rows_of

_FLAGS = {"tree": "", "flat": " --files-only", "numbered": " --numbered"}
_KEYS_TRIED_IN_A_BUCKET = 3
_REMEDY = "Nothing was downloaded. Choose another destination, or drop the flag to keep the origin's folders."


def local_names(order: DownloadOrder, selected: Sequence[str]) -> Mapping[str, str]:
    """Empty for the tree layout, where a key is its own name."""
    if order.layout == "tree":
        return {}
    if order.layout == "flat":
        names = {key: base_name(key) for key in selected}
    else:
        wanted = set(selected)
        names = {key: f"{number}.txt.gz" for number, key in enumerate(order.listed) if key in wanted}
    _refuse_shared_names(names)
    _refuse_taken_names(order, names)
    return names


def refuse_files_of_another_layout(order: DownloadOrder, selected: Sequence[str]) -> None:
    """For a folder that another tool filled, where going on would download everything again beside it."""
    examples = _examples_by_layout(order, selected)
    if not examples or order.layout in examples:
        return
    layout, name = next(iter(examples.items()))
    paths = f"{order.crawl_subset.subset}.paths.gz" if order.crawl_subset else "LIST"
    commands = f"`cc-dagster download {paths} {shlex.quote(order.store.root)}{_FLAGS[layout]}`"
    if order.crawl_subset:
        commands = f"`cc-dagster download-paths {' '.join(order.crawl_subset)} .` and then {commands}"
    raise InputError(
        f"{order.store.root} already holds files of this list in the {layout} layout, such as {name}, and "
        f"this run would download them again in the {order.layout} one. Nothing was changed. To take them "
        f"over, run {commands}. Otherwise choose another destination."
    )


def _examples_by_layout(order: DownloadOrder, selected: Sequence[str]) -> dict[Layout, str]:
    """The name of a listed file that is there, for each layout that has one."""
    # Each look costs a request in a bucket. Tools start at the top of a list, so a few keys tell.
    most = None if order.store.is_local else _KEYS_TRIED_IN_A_BUCKET
    if order.store.is_local and not any(Path(order.store.root).glob("[!.]*")):
        return {}
    keys = dict.fromkeys([*order.listed[:most], *selected[:most]])
    numbers = [position for position, key in enumerate(order.listed[:most]) if key.endswith(".wet.gz")]
    names: dict[Layout, Iterable[str]] = {
        "tree": keys,
        "flat": map(base_name, keys),
        "numbered": (f"{number}.txt.gz" for number in numbers),
    }
    found = {layout: next(filter(order.store.size, each), None) for layout, each in names.items()}
    return {layout: name for layout, name in found.items() if name}


def _refuse_shared_names(names: Mapping[str, str]) -> None:
    owners = {PRIVATE: "cc-dagster's own folder"}
    for key, name in names.items():
        if owners.setdefault(name.casefold(), key) != key:
            raise InputError(
                f"--files-only would put {len(names):,} files under {len(set(names.values())):,} names: "
                f"both {owners[name.casefold()]} and {key} would be {name}. Nothing was downloaded. "
                "Drop --files-only, or take one --segment into each destination."
            )


def _refuse_taken_names(order: DownloadOrder, names: Mapping[str, str]) -> None:
    keys = {name: key for key, name in names.items()}
    recorded = set()
    for manifest in all_manifests(order.store, order.layout).values():
        for row in rows_of(manifest.read()):
            if row.sha256 is None:
                continue
            recorded.add(row.local_path)
            if keys.get(row.local_path, row.path) != row.path:
                raise InputError(
                    f"{order.store.location(row.local_path)} already holds {row.path}, so it cannot take "
                    f"{keys[row.local_path]}. {_REMEDY}"
                )
            if names.get(row.path, row.local_path) != row.local_path:
                raise InputError(
                    f"{row.path} is already stored as {row.local_path}, and this list would number it "
                    f"{names[row.path]}. {_REMEDY}"
                )
    if order.layout == "numbered":
        for name in order.store.sizes([name for name in keys if name not in recorded]):
            own_name = _own_name(order.store, name)
            if own_name not in (None, base_name(keys[name])):
                raise InputError(
                    f"{order.store.location(name)} already holds {printable(own_name)}, so it cannot take "
                    f"{keys[name]}. {_REMEDY}"
                )


def _own_name(store: Store, name: str) -> str | None:
    """The file name that an archive states in its opening warcinfo record."""
    with contextlib.suppress(*GZIP_ERRORS):
        head = isal_zlib.decompressobj(31).decompress(next(store.blocks(name), b""), 2048)
        found = re.search(rb"\r\nWARC-Filename: *(\S+)", head)
        if found:
            return found[1].decode(errors="replace")
    return None
