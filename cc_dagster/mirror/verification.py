"""Rehashing stored files, and marking the damaged ones in their manifests."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from cc_dagster.core.concurrency import offload, run_together
from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.crawls.keys import key_problem
from cc_dagster.mirror.plan import size_problem
from cc_dagster.mirror.recorder import COMPACT_PATIENCE
from cc_dagster.store.base import Store
from cc_dagster.store.layout import Layout
from cc_dagster.store.manifest import Manifest, Row, rows_of
from cc_dagster.store.snapshot_files import FILE_COLUMNS, parse_snapshot, read_snapshot


@dataclass(frozen=True, kw_only=True)
class Verification:
    """`damaged` maps each bad file's key to what is wrong with it."""

    files_checked: int
    files_discarded: int
    damaged: Mapping[str, str]


def pinned_files(store: Store, layout: Layout, snapshot: str) -> dict[str, Row]:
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


async def rehash_files(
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
