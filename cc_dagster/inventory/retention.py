"""Keeping only the last crawls: what `remove --keep-last` chooses, and what Dagster's `keep_last` takes."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice

from cc_dagster.core.errors import InputError
from cc_dagster.core.reports.removal import Removal
from cc_dagster.crawls.series import series_of
from cc_dagster.inventory.graph import Inventory
from cc_dagster.inventory.holding import Holding
from cc_dagster.inventory.removal import Cut, RemovalPlan
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot_files import (
    read_snapshot,
    readable_snapshots,
    retire_snapshots,
    retired_versions,
)
from cc_dagster.store.targets import Target, note_removed


def names_held(holding: Holding) -> set[str]:
    """The files that are there, and those that were discarded on purpose."""
    return {file.name for file in Cut.of(holding).files} | holding.discarded().keys()


def older_than_last(inventory: Inventory, chosen: Sequence[Holding], count: int) -> list[Holding]:
    """Each subset and each query counts its own crawls, and news months count apart from crawls.

    Only finished crawls count, so that a run which has just begun displaces none.
    """
    versions_by_crawl = defaultdict(list)
    for version, _, about in readable_snapshots(inventory.store, inventory.layout, {}):
        for crawl in (about["crawl"] or "").split(","):
            versions_by_crawl[crawl].append(version)

    def is_finished(holdings: Sequence[Holding]) -> bool:
        held = set[str]().union(*map(names_held, holdings))
        versions = [*versions_by_crawl[holdings[0].target.crawl], *versions_by_crawl[""]]
        snapshots = (read_snapshot(inventory.store, inventory.layout, version)[0] for version in versions)
        return any(not held.isdisjoint(files["path"].to_pylist()) for files in snapshots)

    older = []
    for by_crawl in _counted_together(inventory, chosen):
        newest_first = sorted(by_crawl, reverse=True)
        kept = list(islice((crawl for crawl in newest_first if is_finished(by_crawl[crawl])), count))
        if len(kept) == count:
            older += [holding for crawl in by_crawl if crawl < kept[-1] for holding in by_crawl[crawl]]
    return older


def _counted_together(inventory: Inventory, holdings: Sequence[Holding]) -> list[dict[str, list[Holding]]]:
    """Groups of holdings by crawl. Documents count with the files or the pages that they were made from."""
    groups: dict[object, dict[str, list[Holding]]] = defaultdict(lambda: defaultdict(list))
    for holding in holdings:
        crawl = holding.target.crawl
        if crawl and crawl != "other":
            query = holding.query()
            what = inventory.query_lineage(query) if query else holding.target.subset
            groups[series_of(crawl), what][crawl].append(holding)
    return list(groups.values())


def remove_snapshots(inventory: Inventory, targets: Collection[Target], versions: Collection[str]) -> Removal:
    """Delete the files of these snapshots of the targets, except those that another snapshot names.

    The snapshots are retired last, so that a rerun can finish a removal that was killed.
    """
    store = inventory.store
    plan = RemovalPlan(inventory)
    chosen = plan.spare([one for one in inventory.holdings if one.target in targets], for_corpora=True)
    if plan.spared:
        return plan.report()
    names = {one: {file.name for file in one.files()} | one.discarded().keys() for one in chosen}
    doomed, needed_by = _divide(store, set[str]().union(*names.values()), versions)
    for holding in chosen:
        going = names[holding] & doomed
        if not holding.can_forget:
            # A snapshot of pages names their records, and not the tables beside them.
            if names[holding].isdisjoint(needed_by) and (going or not names[holding]):
                plan.add_whole(holding)
        elif going == names[holding]:
            plan.add_whole(holding)
        elif going:
            plan.cuts.append(Cut.of(holding, going))
    if chosen and plan.is_empty:
        return Removal(spared={str(one.target): "another snapshot names its files" for one in chosen})
    report = replace(plan.report(), broken_snapshots=())
    plan.carry_out(note_first=False)
    still_needed = {one.target: needed_by[name] for one in chosen for name in names[one] & needed_by.keys()}
    note_removed(store, set(targets) - still_needed.keys())
    for holding in chosen:
        holding.replace_latest(versions, still_needed.get(holding.target))
    retire_snapshots(store, versions)
    return report


def _divide(store: Store, names: set[str], versions: Collection[str]) -> tuple[set[str], dict[str, str]]:
    """Of these names: those that only `versions` have, and for the others a snapshot that has them."""
    ours: set[str] = set()
    needed_by: dict[str, str] = {}
    unreadable: dict[str, str] = {}
    retired = retired_versions(store)
    for version, files, about in readable_snapshots(store, "tree", unreadable):
        named = names.intersection(files["path"].to_pylist())
        is_union_of_partitions = "," in (about["crawl"] or "")  # which is only a view of them
        if version in versions:
            ours |= named
        elif version not in retired and not is_union_of_partitions:
            needed_by |= dict.fromkeys(named, version)
    if unreadable:
        problem = min(unreadable.values())
        raise InputError(
            f"Nothing was removed, as a snapshot that may need these files is damaged. {problem}"
        )
    return ours - needed_by.keys(), needed_by
