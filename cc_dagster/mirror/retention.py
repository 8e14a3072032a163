"""Removing what certain runs made and nothing else needs, for Dagster's `keep_last`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from cc_dagster.core.errors import InputError
from cc_dagster.core.reports.removal import Removal
from cc_dagster.mirror.holdings import DownloadHolding
from cc_dagster.mirror.removal import Cut, RemovalPlan, is_in_use
from cc_dagster.mirror.removal_choice import spare_sources_of_corpora
from cc_dagster.mirror.snapshots import readable_snapshots
from cc_dagster.store.base import Store
from cc_dagster.store.heartbeats import live_targets
from cc_dagster.store.holdings import KINDS_THAT_FORGET, Holding, Target
from cc_dagster.store.removals import note_removed
from cc_dagster.store.snapshot_files import latest_version, mark_latest, snapshot_path


def remove_snapshots(
    store: Store, holdings: Sequence[Holding], targets: Collection[Target], versions: Collection[str]
) -> Removal:
    """The snapshots go last, so that a rerun can finish a removal that was killed."""
    plan, live = RemovalPlan(store, "tree", holdings), live_targets(store)
    chosen = [holding for holding in holdings if holding.target in targets]
    for holding in chosen:
        if is_in_use(holding.target, live):
            plan.spared[str(holding.target)] = "a run is using it"
    chosen = spare_sources_of_corpora(plan, chosen)
    if plan.spared:
        return plan.report()
    names = {
        holding: {file.name for file in holding.files()} | holding.discarded().keys() for holding in chosen
    }
    doomed, needed_by = _divide(store, set[str]().union(*names.values()), versions)
    for holding in chosen:
        part = names[holding] & doomed
        if holding.target.kind not in KINDS_THAT_FORGET:
            # A snapshot of pages names their records, and not the tables beside them.
            if names[holding].isdisjoint(needed_by) and (part or not names[holding]):
                plan.add_whole(holding)
        elif part == names[holding]:
            plan.add_whole(holding)
        elif part:
            plan.cuts.append(Cut.of(store, holding, part))
    if chosen and plan.is_empty:
        return Removal(spared={str(one.target): "another snapshot names its files" for one in chosen})
    report = replace(plan.report(), broken_snapshots=())
    plan.carry_out(note_first=False)
    still_needed = {one.target: needed_by[name] for one in chosen for name in names[one] & needed_by.keys()}
    note_removed(store, set(targets) - still_needed.keys())
    for holding in chosen:
        if isinstance(holding, DownloadHolding):
            _repoint_latest(store, holding, versions, still_needed.get(holding.target))
    store.delete([snapshot_path("tree", version) for version in versions])
    return report


def _divide(store: Store, names: set[str], versions: Collection[str]) -> tuple[set[str], dict[str, str]]:
    """Of these names: those that only `versions` have, and for the others a snapshot that has them."""
    ours, needed_by, unreadable = set[str](), dict[str, str](), dict[str, str]()
    for version, files, about in readable_snapshots(store, "tree", unreadable):
        named = names.intersection(files["path"].to_pylist())
        if version in versions:
            ours |= named
        elif "," not in (about["crawl"] or ""):  # a union of partitions is only a view of them
            needed_by |= dict.fromkeys(named, version)
    for problem in unreadable.values():
        raise InputError(
            f"Nothing was removed, as a snapshot that may need these files is damaged. {problem}"
        )
    return ours - needed_by.keys(), needed_by


def _repoint_latest(store: Store, holding: DownloadHolding, gone: Collection[str], other: str | None) -> None:
    if latest_version(store, holding.crawl_subset) not in gone:
        return
    if other:
        mark_latest(store, holding.crawl_subset, other)
    else:
        store.delete([holding.latest_marker])
