"""Looking at a destination: what it holds, and whether its files still match their records."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc

from cc_dagster.crawls.keys import key_problem
from cc_dagster.errors import InputError
from cc_dagster.mirror.plan import size_problem
from cc_dagster.mirror.recorder import COMPACT_PATIENCE
from cc_dagster.mirror.run import storage_errors
from cc_dagster.settings import Settings
from cc_dagster.store import Destination, open_store
from cc_dagster.store.base import Store
from cc_dagster.store.layout import Layout, read_layout
from cc_dagster.store.manifest import Manifest, Row, all_manifests, rows_of
from cc_dagster.store.snapshot import FILE_COLUMNS, parse_snapshot, read_snapshot, stored_versions
from cc_dagster.text import printable
from cc_dagster.threads import offload, run_together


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


@dataclass(frozen=True, kw_only=True)
class Verification:
    """`damaged` maps each bad file's key to what is wrong with it."""

    files_checked: int
    files_discarded: int
    damaged: Mapping[str, str]


def _layout_of_destination(store: Store) -> Layout:
    if layout := read_layout(store):
        return layout
    raise InputError(
        f"{store.root} is not a cc-dagster destination. Check the name. To take over files that another tool "
        "downloaded, run `cc-dagster fetch` or `download` on that folder."
    )


async def status_async(destination: Destination, *, settings: Settings | None = None) -> Status:
    """What the manifests and snapshots of a destination say. Reads no data file."""
    store = open_store(destination, settings)
    with storage_errors(store):
        return await offload(_status, store)


def _status(store: Store) -> Status:
    layout = _layout_of_destination(store)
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


async def verify_async(
    destination: Destination,
    *,
    snapshot: str | os.PathLike[str] | None = None,
    settings: Settings | None = None,
) -> Verification:
    """Rehash the stored files, against the manifests or against one snapshot (a data version or a file).

    Files that differ from their manifest are marked in it, so the next download repairs them.
    """
    store = open_store(destination, settings)
    with storage_errors(store):
        layout = await offload(_layout_of_destination, store)
        manifests = (await offload(all_manifests, store, layout)).values()
        pinned = (
            None if snapshot is None else await offload(_pinned_files, store, layout, os.fspath(snapshot))
        )
        return await verify_files(store, manifests, pinned)


def _pinned_files(store: Store, layout: Layout, snapshot: str) -> dict[str, Row]:
    if os.path.isfile(snapshot):
        files = parse_snapshot(Path(snapshot).read_bytes(), printable(snapshot))[0]
    else:
        files = read_snapshot(store, layout, snapshot)[0]
    columns = (files[name].to_pylist() for name in FILE_COLUMNS)
    rows = {
        path: Row(path, path, "complete", size, sha256) for path, size, sha256 in zip(*columns, strict=True)
    }
    for path in rows:
        if key_problem(path.replace("documents/", "x/", 1)):
            raise InputError(
                f"{printable(snapshot)} holds the unsafe path '{printable(path)}'. Do not use it."
            )
    return rows


async def verify_files(
    store: Store, manifests: Iterable[Manifest], pinned: dict[str, Row] | None = None
) -> Verification:
    damaged: dict[str, str] = {}
    checked = discarded = 0
    for manifest in manifests:
        rows = {row.path: row for row in rows_of(await offload(manifest.read)) if row.sha256}
        wanted = []
        for row in rows.values():
            expected = row if pinned is None else pinned.pop(row.path, None)
            if expected and row.status == "discarded" and row.sha256 == expected.sha256:
                discarded += 1
            elif expected:
                wanted.append(expected._replace(local_path=row.local_path))
        problems = await _rehash(store, wanted)
        checked, damaged = checked + len(wanted), damaged | problems
        # A file that differs only from the snapshot is not damaged in the manifest's eyes.
        marks = [
            rows[path].damaged(problems[path])
            for path, _, _, _, sha256, *_ in wanted
            if path in problems and rows[path].status == "complete" and rows[path].sha256 == sha256
        ]
        if marks:
            await offload(_mark, manifest, marks)
    unrecorded = list((pinned or {}).values())
    damaged |= await _rehash(store, unrecorded)
    return Verification(
        files_checked=checked + len(unrecorded),
        files_discarded=discarded,
        damaged=dict(sorted(damaged.items())),
    )


def _mark(manifest: Manifest, rows: list[Row]) -> None:
    manifest.store.prepare()
    manifest.append(rows, durable=True)
    manifest.compact(patience=COMPACT_PATIENCE)


async def _rehash(store: Store, rows: list[Row]) -> dict[str, str]:
    sizes = await offload(store.sizes, [row.local_path for row in rows])
    remaining, problems = iter(rows), {}

    def find_problem(row: Row) -> str | None:
        digest = hashlib.sha256()
        try:
            for block in store.blocks(row.local_path):
                digest.update(block)
        except OSError as error:
            if not store.is_local:  # the network failed, which says nothing of the file
                raise
            return f"the file cannot be read ({error.strerror})"
        return None if digest.hexdigest() == row.sha256 else "the file's sha256 differs"

    async def work() -> None:
        for row in remaining:
            problem = size_problem(row.size, sizes.get(row.local_path)) or await offload(find_problem, row)
            if problem:
                problems[row.path] = problem

    await run_together(*(work() for _ in range(4)))
    return problems
