"""The supplier whose sources are those of a download that has finished."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.settings import Settings
from cc_dagster.core.sharding import Shard
from cc_dagster.core.wording import plural, printable
from cc_dagster.crawls.keys import CrawlSubset, crawl_subset_of
from cc_dagster.documents.converter import Converter
from cc_dagster.documents.index import Source
from cc_dagster.documents.supply import (
    Amount,
    Supplied,
    damaged_at_origin,
    fetch_again,
    held_files,
    manifest_of,
    manifest_rows,
    mark_damaged_sources,
    mend_others,
    without,
)
from cc_dagster.mirror.snapshots import readable_snapshots
from cc_dagster.store.base import Store
from cc_dagster.store.layout import read_layout, require_layout
from cc_dagster.store.snapshot_files import (
    Contents,
    data_version,
    latest_version,
    mark_latest,
    read_snapshot,
    snapshot_path,
    write_snapshot,
)


@dataclass(frozen=True, kw_only=True)
class StoredSources:
    """The files of the snapshot `version`, or of the crawl's latest. It makes requests only to repair.

    `files_listed` replaces the snapshot's number, since the list may have grown after it was written.
    """

    settings: Settings
    run_id: str
    version: str | None = None
    files_listed: int = 0
    allow_missing: bool = False
    shard: Shard | None = None

    async def supply(self, converter: Converter, emit: OnEvent) -> Supplied:
        store, crawl_subset = converter.store, converter.crawl_subset
        version = self.version or await offload(find_latest, store, crawl_subset)
        files, about = await offload(self._read, store, crawl_subset, version)
        if not self.version:
            emit(Notice(await offload(_describe_choice, converter, files.num_rows, about)))
        await converter.survey(_keys(files))
        lacking = await offload(converter.lacking, files)
        to_repair, absent = await offload(_sort_out, converter, lacking)
        advice = _how_to_download_again(converter, Amount.of(absent.values()), about) if absent else ""
        if advice:
            emit(Notice(advice))
        if to_repair:
            emit(
                Notice(f"Damage was found, so the origin is asked again for {Amount.of(to_repair.values())}.")
            )

        repair, keys_to_repair = None, [source.key for source in to_repair]
        try:
            others = {source: size for source, size in lacking.items() if source not in to_repair}
            await converter.convert_sources(others, files.num_rows)
            if to_repair and not converter.dry_run:
                options = {"run_id": self.run_id, "allow_missing": self.allow_missing}
                repair = await fetch_again(converter, keys_to_repair, self.settings, emit, **options)
        finally:
            await offload(mark_damaged_sources, converter)
        selected, failures, missing = files.num_rows, {}, dict(about.get("missing") or {})
        if repair:
            failures, missing = dict(repair.failures), missing | dict(repair.missing)
            files, about = await offload(self._with_repaired, converter, files, about, keys_to_repair)
        if not self.shard:
            await mend_others(converter, _keys(files), self.settings, emit, self.run_id)
        return Supplied(
            files=files,
            about={**about, "source_data_version": about["data_version"]}
            | {"files_listed": self.files_listed or about["files_listed"]},
            selected=selected + len(about.get("missing") or ()),
            failures=failures,
            missing=missing | (damaged_at_origin(converter) if self.allow_missing else {}),
            download=repair,
            to_download_again=Amount.of([*absent.values(), *to_repair.values()]),
            advice=advice,
        )

    def _read(self, store: Store, crawl_subset: CrawlSubset, version: str) -> Contents:
        require_layout(store, "tree", read_layout(store))
        files, about = read_snapshot(store, "tree", version)
        if not about["crawl"] or "," in about["crawl"]:  # it can hold files of other crawls too
            files = files.filter(pa.array([crawl_subset_of(key) == crawl_subset for key in _keys(files)]))
        if self.shard:
            files = files.take(pa.array(range(self.shard[0], files.num_rows, self.shard[1]), pa.int64()))
        return files, about

    def _with_repaired(
        self, converter: Converter, files: pa.Table, about: dict[str, Any], keys: list[str]
    ) -> Contents:
        """A source that has changed at the origin makes a new version of the download."""
        store, crawl_subset, repaired = converter.store, converter.crawl_subset, held_files(converter, keys)
        current = pa.concat_tables([without(files, _keys(repaired)), repaired])
        if self.shard or data_version(current) == data_version(files):
            return current, about
        version = write_snapshot(store, "tree", current, about)
        if latest_version(store, crawl_subset) == about["data_version"]:
            mark_latest(store, crawl_subset, version)
        return current, about | {"data_version": version}


def find_latest(store: Store, crawl_subset: CrawlSubset) -> str:
    require_layout(store, "tree", read_layout(store))
    if version := latest_version(store, crawl_subset):
        return version
    crawl, subset = crawl_subset
    downloads = [  # a copy that left out the hidden folder has no mark of the latest
        (about["created_at"], files.num_rows, version)
        for version, files, about in readable_snapshots(store, "tree", {})
        if (about["crawl"], about.get("subset")) == crawl_subset
        and "sources" not in files.column_names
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


def _sort_out(
    converter: Converter, lacking: Mapping[Source, int]
) -> tuple[dict[Source, int], dict[Source, int]]:
    """The sources to ask the origin for, and those that are not there and that only the user may ask for."""
    keys = [source.key for source in lacking]
    present, rows = converter.store.sizes(keys), manifest_rows(converter, keys) if keys else {}
    to_repair, absent = dict[Source, int](), dict[Source, int]()
    for source, size in lacking.items():
        if source.key not in present:
            (to_repair if source.identity in converter.lost else absent)[source] = size
        elif (row := rows.get(source.key)) and (row.status == "failed" or row.sha256 != source.sha256):
            to_repair[source] = size
    return to_repair, absent


def _describe_choice(converter: Converter, files: int, about: Mapping[str, Any]) -> str:
    held = sum(
        pc.sum(pc.is_in(batch["status"], pa.array(["complete", "discarded"]))).as_py() or 0
        for batch in manifest_of(converter).batches()
    )
    how = (_flags(about["selection"]) or "the whole list") if about["crawl"] else "from your own list"
    choice = (
        f"Taking the latest download of {' '.join(converter.crawl_subset)}: {plural(files, 'file')} "
        f"({how}), version {about['data_version'][:12]}."
    )
    if held <= files:
        return choice
    return (
        f"{choice} The destination has downloaded {held - files:,} more, which this run leaves out. "
        "To extract them, give the selection that fetched them, or their snapshot."
    )


def _how_to_download_again(converter: Converter, amount: Amount, about: Mapping[str, Any]) -> str:
    if not about["crawl"]:
        snapshot = converter.store.location(snapshot_path("tree", about["data_version"]))
        remedy = f"Run `cc-dagster extract {snapshot} DEST --discard-sources` with the same filters."
    else:
        flags = f"--discard-sources {_flags(about['selection'])}".strip()
        remedy = f"To do so, add `{flags}`."
    return f"For this recipe, {amount} must be downloaded again: they were discarded or deleted. {remedy}"


def _flags(selection: Mapping[str, Any] | None) -> str:
    """A snapshot's selection, as it is written on the command line."""
    values = {
        name: "/".join(map(str, value)) if name == "shard" else value
        for name, value in (selection or {}).items()
    }
    return " ".join(f"--{name} {printable(value)}" for name, value in values.items())
