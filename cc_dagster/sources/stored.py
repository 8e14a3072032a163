"""Sources that are the files of a download that has finished."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice
from cc_dagster.core.wording import plural, printable
from cc_dagster.crawls.keys import CrawlSubset, crawl_subset_of
from cc_dagster.jobs.job import Plan, Run, Shard
from cc_dagster.sources.base import Amount, Sources, Supplied, without
from cc_dagster.sources.loop import Loop
from cc_dagster.sources.manifest import Source
from cc_dagster.sources.outputs import Outputs
from cc_dagster.sources.repair import fetch_again, mark_damaged_sources, mend_others
from cc_dagster.store.base import Store
from cc_dagster.store.layout import read_layout, require_layout
from cc_dagster.store.snapshot_files import (
    Contents,
    data_version,
    kind_of_snapshot,
    latest_version,
    mark_latest,
    read_snapshot,
    readable_snapshots,
    snapshot_path,
    write_snapshot,
)
from cc_dagster.transfer.failures import BadAtOrigin


@dataclass(kw_only=True)
class StoredSources(Sources):
    """The files of the snapshot `version`, or of the crawl's latest. It makes requests only to repair.

    `files_listed` replaces the snapshot's number, since the list may have grown after it was written.
    """

    version: str | None = None
    files_listed: int = 0
    allow_missing: bool = False

    @property
    def spares_discarded(self) -> bool:
        return True

    async def plan(self, store: Store, crawl_subset: CrawlSubset, run: Run) -> Plan:
        return Plan({"version": self.version or await offload(find_latest, store, crawl_subset)})

    async def supply(self, plan: Plan, loop: Loop) -> Supplied:
        run = loop.run
        files, about = await offload(_read, loop, plan.options["version"], run.shard)
        missing = dict(about.get("missing") or {})
        self.selected = files.num_rows + len(missing)
        self.files_listed = self.files_listed or about["files_listed"]
        if not (self.version or run.shard):
            run.emit(Notice(await offload(_describe_choice, loop, files.num_rows, about)))
        await loop.finished.survey(_keys(files), run)
        lacking = await offload(loop.finished.lacking, files)
        to_repair, absent = await offload(_sort_out, loop, lacking)
        advice = _how_to_download_again(loop.outputs, Amount.of(absent.values()), about) if absent else ""
        if advice:
            run.emit(Notice(advice))
        if to_repair:
            amount = Amount.of(to_repair.values())
            run.emit(Notice(f"Damage was found, so the origin is asked again for {amount}."))
        repair = None
        keys_to_repair = [source.key for source in to_repair]
        try:
            others = {source: size for source, size in lacking.items() if source not in to_repair}
            await loop.read_stored(others, files.num_rows)
            if to_repair and not run.is_dry:
                repair = await fetch_again(loop, keys_to_repair, allow_missing=self.allow_missing)
        finally:
            await offload(mark_damaged_sources, loop)
        if repair:
            missing |= repair.missing
            files, about = await offload(_with_repaired, loop, files, about, keys_to_repair)
        if not run.shard:
            await mend_others(loop, _keys(files))
        return Supplied(
            files=files,
            about=about | {"source_data_version": about["data_version"], "files_listed": self.files_listed},
            failures=repair.failures if repair else {},
            missing=missing | (loop.failures_of(BadAtOrigin) if self.allow_missing else {}),
            download=repair,
            to_download_again=Amount.of([*absent.values(), *to_repair.values()]),
            advice=advice,
        )


def _read(loop: Loop, version: str, shard: Shard | None) -> Contents:
    require_layout(loop.store, "tree", read_layout(loop.store))
    files, about = read_snapshot(loop.store, "tree", version)
    if not about["crawl"] or "," in about["crawl"]:  # it can hold files of other crawls too
        files = files.filter(
            pa.array([crawl_subset_of(key) == loop.outputs.crawl_subset for key in _keys(files)])
        )
    if shard:
        files = files.take(pa.array(range(shard[0], files.num_rows, shard[1]), pa.int64()))
    return files, about


def _with_repaired(loop: Loop, files: pa.Table, about: dict[str, Any], keys: list[str]) -> Contents:
    """The files after a repair. A source that has changed at the origin makes a new snapshot."""
    repaired = loop.downloads.held_files(keys)
    current = pa.concat_tables([without(files, _keys(repaired)), repaired])
    if loop.run.shard or data_version(current) == data_version(files):
        return current, about
    version = write_snapshot(loop.store, "tree", current, about)
    if latest_version(loop.store, loop.outputs.crawl_subset) == about["data_version"]:
        mark_latest(loop.store, loop.outputs.crawl_subset, version)
    return current, about | {"data_version": version}


def find_latest(store: Store, crawl_subset: CrawlSubset) -> str:
    require_layout(store, "tree", read_layout(store))
    latest = latest_version(store, crawl_subset)
    if latest:
        return latest
    crawl, subset = crawl_subset
    downloads = [  # a copy that left out the hidden folder has no mark of the latest
        (about["created_at"], files.num_rows, version)
        for version, files, about in readable_snapshots(store, "tree", {})
        if (about["crawl"], about.get("subset")) == crawl_subset
        and kind_of_snapshot(files.column_names) == "download"
        and "shard" not in (about.get("selection") or {})
    ]
    if downloads:
        return max(downloads)[-1]
    raise InputError(
        f"{store.root} holds no complete download of {crawl} {subset}. Run `cc-dagster fetch {crawl} "
        f"{subset} DEST` first, or give a selection such as --sample 10."
    )


def _keys(files: pa.Table) -> list[str]:
    return list(files["path"].to_pylist())


def _sort_out(loop: Loop, lacking: Mapping[Source, int]) -> tuple[dict[Source, int], dict[Source, int]]:
    """The sources to ask the origin for, and those that are not there and that only the user may ask for."""
    keys = [source.key for source in lacking]
    present = loop.store.sizes(keys)
    rows = loop.downloaded(keys)
    to_repair: dict[Source, int] = {}
    absent: dict[Source, int] = {}
    for source, size in lacking.items():
        row = rows.get(source.key)
        if source.key not in present:
            (to_repair if source.identity in loop.finished.lost else absent)[source] = size
        elif row and (row.status == "failed" or row.sha256 != source.sha256):
            to_repair[source] = size
    return to_repair, absent


def _describe_choice(loop: Loop, files: int, about: Mapping[str, Any]) -> str:
    held = sum(
        pc.sum(pc.is_in(batch["status"], pa.array(["complete", "discarded"]))).as_py() or 0
        for batch in loop.downloads.batches()
    )
    how = (_flags(about["selection"]) or "the whole list") if about["crawl"] else "from your own list"
    choice = (
        f"Taking the latest download of {' '.join(loop.outputs.crawl_subset)}: {plural(files, 'file')} "
        f"({how}), version {about['data_version'][:12]}."
    )
    if held <= files:
        return choice
    return (
        f"{choice} The destination has downloaded {held - files:,} more, which this run leaves out. "
        "To take them, give the selection that fetched them, or their snapshot."
    )


def _how_to_download_again(outputs: Outputs, amount: Amount, about: Mapping[str, Any]) -> str:
    snapshot = outputs.store.location(snapshot_path("tree", about["data_version"]))
    if about["crawl"]:
        flags = f"--discard-sources {_flags(about['selection'])}".strip()
        remedy = f"To do so, add `{flags}`."
    elif outputs.target.kind == "extract":
        remedy = f"Run `cc-dagster extract {snapshot} DEST --discard-sources` with the same filters."
    else:
        remedy = f"Run `cc-dagster download {snapshot} DEST` first."
    need = f"For this {outputs.owner}, {amount} must be downloaded again"
    return f"{need}: they were discarded or deleted. {remedy}"


def _flags(selection: Mapping[str, Any] | None) -> str:
    """A snapshot's selection, as it is written on the command line."""
    values = {
        name: "/".join(map(str, value)) if name == "shard" else value
        for name, value in (selection or {}).items()
    }
    return " ".join(f"--{name} {printable(value)}" for name, value in values.items())
