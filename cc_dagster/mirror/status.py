"""What the manifests and snapshots of a destination say."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow.compute as pc

from cc_dagster.store.base import Store
from cc_dagster.store.layout import Layout
from cc_dagster.store.manifest import all_manifests
from cc_dagster.store.snapshot_files import read_snapshot, stored_versions


@dataclass(frozen=True, kw_only=True)
class ManifestStatus:
    """File counts by status, and the bytes of the complete files."""

    crawl: str
    subset: str
    complete: int
    failed: int
    pending: int
    discarded: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class SnapshotStatus:
    """`crawl` and `subset` are None for a user's list; `recipe` is None unless the files are documents."""

    data_version: str
    created_at: str
    crawl: str | None
    subset: str | None
    recipe: str | None
    files: int
    files_listed: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Status:
    destination: str
    layout: str
    manifests: Sequence[ManifestStatus]
    snapshots: Sequence[SnapshotStatus]


def read_status(store: Store, layout: Layout) -> Status:
    manifests, snapshots = [], []
    for (crawl, subset), manifest in all_manifests(store, layout).items():
        table = manifest.read()
        counts = Counter(table["status"].to_pylist())
        size = pc.sum(table["size"].filter(pc.equal(table["status"], "complete"))).as_py() or 0
        by_status = {name: counts[name] for name in ("complete", "failed", "pending", "discarded")}
        manifests.append(ManifestStatus(crawl=crawl, subset=subset, bytes=size, **by_status))
    for version in stored_versions(store, layout):
        files, about = read_snapshot(store, layout, version)
        snapshots.append(
            SnapshotStatus(
                **{
                    name: about[name]
                    for name in ("data_version", "created_at", "crawl", "subset", "files_listed")
                },
                recipe=about["recipe"] and about["recipe"]["hash"],
                files=files.num_rows,
                bytes=pc.sum(files["size"]).as_py() or 0,
            )
        )
    snapshots.sort(key=lambda snapshot: snapshot.created_at)
    return Status(destination=store.root, layout=layout, manifests=manifests, snapshots=snapshots)
