"""The downloaded files of a destination, manifest by manifest, for status, verify and remove."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain

from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.mirror.recorder import COMPACT_PATIENCE
from cc_dagster.mirror.shard_gaps import shares_folder
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.holdings import Holding, StoredFile, Summary, Target
from cc_dagster.store.layout import Layout
from cc_dagster.store.manifest import Manifest, Row, all_manifests, rows_of


class DownloadHolding(Holding):
    """The files of one manifest. Snapshots and reports name them by key, whatever their layout."""

    def __init__(self, crawl_subset: CrawlSubset, manifest: Manifest) -> None:
        self.crawl_subset, self.manifest = crawl_subset, manifest
        self.target, self.folder = Target("download", *crawl_subset), manifest.path.rpartition("/")[0]
        self.latest_marker = f"{PRIVATE}/latest/{crawl_subset}.json"
        self._newest_seen = 0

    def rows(self) -> Iterator[Row]:
        return chain.from_iterable(map(rows_of, self.manifest.batches()))

    def summary(self) -> Summary:
        return Summary(description="files as on the origin", rows=0)

    def files(self) -> Iterator[StoredFile]:
        for row in self.rows():
            self._newest_seen = max(self._newest_seen, row.finished_at or 0)
            if row.sha256 and row.status != "discarded":
                damage = None if row.status == "complete" else row.error or "it is marked as damaged"
                yield StoredFile(row.local_path, row.size or 0, row.sha256, damage, row.path)

    def discarded(self) -> Mapping[str, str]:
        return {row.path: row.sha256 or "" for row in self.rows() if row.status == "discarded"}

    def mark_damaged(self, problems: Mapping[str, str]) -> None:
        """Not those that another process has repaired since `files` was read."""
        named = (row for row in self.rows() if row.local_path in problems and row.status == "complete")
        if rows := [row for row in named if (row.finished_at or 0) <= self._newest_seen]:
            self.manifest.store.prepare()
            self.manifest.append([row.damaged(problems[row.local_path]) for row in rows], durable=True)
            self.manifest.compact(patience=COMPACT_PATIENCE)

    def forget(self, names: Collection[str]) -> None:
        self.manifest.drop([row for row in self.rows() if row.path in names], patience=COMPACT_PATIENCE)

    def record_as_discarded(self) -> None:
        """For files whose documents stay: their hashes spare the next extraction a new download."""
        rows = list(self.rows())
        self.manifest.drop([row for row in rows if not row.sha256], patience=COMPACT_PATIENCE)
        if kept := [row.with_status("discarded") for row in rows if row.sha256 and row.status != "discarded"]:
            self.manifest.append(kept, durable=True)
            self.manifest.compact(patience=COMPACT_PATIENCE)

    def records(self) -> Iterable[str]:
        shares = self.manifest.store.list(shares_folder(self.crawl_subset))
        return [self.latest_marker, *shares, *self.manifest.stored_paths()]


def find_downloads(store: Store, layout: Layout | None) -> list[DownloadHolding]:
    manifests = all_manifests(store, layout)
    return [DownloadHolding(CrawlSubset(*name), manifest) for name, manifest in manifests.items()]
