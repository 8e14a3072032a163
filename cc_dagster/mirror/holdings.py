"""The downloaded files of a destination, manifest by manifest, as nodes of the inventory."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain

import pyarrow.compute as pc

from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.inventory.holding import Holding, Inspected, StoredFile, Summary, derived_files
from cc_dagster.inventory.status import ManifestStatus
from cc_dagster.mirror.shard_gaps import shares_folder
from cc_dagster.store.base import Store
from cc_dagster.store.journaled import COMPACT_PATIENCE
from cc_dagster.store.layout import Layout
from cc_dagster.store.manifest import ALLOWED_MISSING, Manifest, Row, all_manifests, rows_of
from cc_dagster.store.snapshot_files import latest_path, latest_version, mark_latest
from cc_dagster.store.targets import Target

_STATES = ("complete", "failed", "pending", "discarded", "missing", "unavailable")
_SHARE = re.compile(r"/[0-9a-f]{16}/[0-9]+\.json$")


class DownloadHolding(Holding):
    """The files of one manifest. Snapshots and reports name them by key, whatever their layout."""

    can_forget = True
    how_to_repair = "Run the download again to repair them."

    def __init__(self, crawl_subset: CrawlSubset, manifest: Manifest) -> None:
        self.store = manifest.store
        self.target = Target("download", *crawl_subset)
        self.folder = manifest.path.rpartition("/")[0]
        self._crawl_subset = crawl_subset
        self._manifest = manifest
        self._newest_seen = 0

    def summary(self) -> Summary:
        return Summary(description="files as on the origin", rows=0)

    def files(self) -> Iterator[StoredFile]:
        for row in self._rows():
            self._newest_seen = max(self._newest_seen, row.finished_at or 0)
            if row.sha256 and row.status != "discarded":
                damage = None if row.status == "complete" else row.error or "it is marked as damaged"
                yield StoredFile(row.local_path, row.size or 0, row.sha256, damage, row.path)

    def records(self) -> Iterable[str]:
        shares = filter(_SHARE.search, self.store.list(shares_folder(self._crawl_subset)))
        derived = derived_files(self.store, self.folder)
        return [*derived, latest_path(self._crawl_subset), *shares, *self._manifest.stored_paths()]

    def inspect(self) -> Inspected:
        table = self._manifest.read()
        sizes = self.store.sizes(table["local_path"].filter(pc.is_valid(table["sha256"])).to_pylist())
        counts = Counter[str]()
        size = 0
        sound = []
        for row in rows_of(table):
            state = self._state_of(row, sizes)
            counts[state] += 1
            if state == "complete":
                size += row.size or 0
            if state in ("complete", "discarded"):
                sound.append(row.path)
        crawl, subset = self._crawl_subset
        status = ManifestStatus(crawl=crawl, subset=subset, bytes=size, **{n: counts[n] for n in _STATES})
        return Inspected(status, sound, counts["failed"], counts["missing"])

    def recorded_names(self) -> set[str]:
        return set(self.downloaded_keys())

    def downloaded_keys(self) -> Iterator[str]:
        return (row.path for row in self._rows())

    def discarded(self) -> Mapping[str, str]:
        return {row.path: row.sha256 or "" for row in self._rows() if row.status == "discarded"}

    def mark_damaged(self, problems: Mapping[str, str]) -> None:
        """Not those that another process has repaired since `files` was read."""
        named = (row for row in self._rows() if row.local_path in problems and row.status == "complete")
        unrepaired = [row for row in named if (row.finished_at or 0) <= self._newest_seen]
        self.store.prepare()
        self._manifest.commit([row.damaged(problems[row.local_path]) for row in unrepaired])

    def forget(self, names: Collection[str]) -> None:
        self._manifest.drop([row for row in self._rows() if row.path in names], patience=COMPACT_PATIENCE)

    def record_as_discarded(self) -> bool:
        """Their hashes spare the next extraction a new download."""
        rows = list(self._rows())
        self._manifest.drop([row for row in rows if not row.sha256], patience=COMPACT_PATIENCE)
        deleted = [row for row in rows if row.sha256 and row.status != "discarded"]
        self._manifest.commit([row.with_status("discarded") for row in deleted])
        return True

    def replace_latest(self, retired: Collection[str], other: str | None) -> None:
        if latest_version(self.store, self._crawl_subset) not in retired:
            return
        if other:
            mark_latest(self.store, self._crawl_subset, other)
        else:
            self.store.delete([latest_path(self._crawl_subset)])

    def _rows(self) -> Iterator[Row]:
        return chain.from_iterable(map(rows_of, self._manifest.batches()))

    def _state_of(self, row: Row, sizes: Mapping[str, int]) -> str:
        size = sizes.get(row.local_path)
        if row.status == "complete" and size is None:
            return "missing"
        if row.status == "complete":
            return "complete" if size == row.size else "failed"
        if row.status != "failed":
            return row.status
        if (row.error or "").startswith(ALLOWED_MISSING):
            return "unavailable"
        # One lost file is damage. A whole folder that is gone was most likely removed on purpose.
        if row.sha256 and size is None and (not sizes or self._folder_is_gone(row.local_path)):
            return "missing"
        return "failed"

    def _folder_is_gone(self, path: str) -> bool:
        return self.store.is_local and not os.path.isdir(os.path.dirname(self.store.location(path)))


def find_downloads(store: Store, layout: Layout, crawl: str | None = None) -> list[DownloadHolding]:
    manifests = all_manifests(store, layout)
    return [DownloadHolding(CrawlSubset(*name), manifest) for name, manifest in manifests.items()]
