"""Whether the files of a snapshot are still there and sound, as far as can be told without reading them."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from cc_dagster.inventory.graph import Inventory
from cc_dagster.inventory.holding import Holding, StoredFile, size_problem
from cc_dagster.store.snapshot_files import kind_of_snapshot, read_snapshot


def snapshot_problems(inventory: Inventory, version: str, *, look_at_files: bool = True) -> dict[str, str]:
    """What is wrong with each of its files: marked as damaged or, if we look, missing or of another size.

    Files that were discarded on purpose are fine. Raises InputError if the snapshot itself is not there.
    """
    files, about = read_snapshot(inventory.store, inventory.layout, version)
    expected: dict[str, int] = dict(zip(files["path"].to_pylist(), files["size"].to_pylist(), strict=True))
    holdings = _holdings_of(inventory, files, about)
    recorded = {file.name: file for holding in holdings for file in holding.files() if file.name in expected}
    problems = {}
    if look_at_files:
        can_be_rebuilt = kind_of_snapshot(files.column_names) in ("extract", "scan")
        problems = _size_problems(inventory, expected, recorded, can_be_rebuilt)
    if problems:
        discarded = set[str]().union(*(holding.discarded() for holding in holdings))
        problems = {name: problem for name, problem in problems.items() if name not in discarded}
    return problems | {name: file.damage for name, file in recorded.items() if file.damage}


def _holdings_of(inventory: Inventory, files: pa.Table, about: Mapping[str, Any]) -> Sequence[Holding]:
    """Those that can have its files, found without looking at any other crawl."""
    kind = kind_of_snapshot(files.column_names)
    crawls = dict.fromkeys(about["crawl"].split(",")) if about["crawl"] else [None]
    holdings = [holding for crawl in crawls for holding in inventory.of_kind(kind, crawl)]
    if kind != "download":
        folders = {path.rpartition("/")[0] for path in files["path"].to_pylist()}
        return [holding for holding in holdings if holding.folder in folders]
    if len(crawls) == 1 and about["crawl"] and about.get("subset"):
        return [holding for holding in holdings if holding.target.subset == about["subset"]]
    return holdings


def _size_problems(
    inventory: Inventory,
    expected: Mapping[str, int],
    recorded: Mapping[str, StoredFile],
    can_be_rebuilt: bool,
) -> dict[str, str]:
    paths = {name: recorded[name].path if name in recorded else name for name in expected}
    sizes = inventory.store.sizes(list(paths.values()))
    problems = {}
    for name, size in expected.items():
        found = sizes.get(paths[name])
        problem = size_problem(size, found)
        # Documents that were rebuilt can differ in size alone.
        was_rebuilt = can_be_rebuilt and name in recorded and recorded[name].size == found
        if problem and not was_rebuilt:
            problems[name] = problem
    return problems
