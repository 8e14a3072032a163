"""Whether the files of a snapshot are still there and sound, as far as can be told without reading them."""

import re
from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.api.holdings import all_holdings
from cc_dagster.crawls.keys import crawl_subset_of
from cc_dagster.mirror.hashing import size_problem
from cc_dagster.store.base import Store
from cc_dagster.store.layout import Layout, read_layout
from cc_dagster.store.manifest import Manifest, Row, rows_of
from cc_dagster.store.snapshot_files import read_snapshot

_MADE_HERE = re.compile("(documents|pages|corpora)/")


def absent_files(store: Store, version: str) -> dict[str, str]:
    """Files that are missing or have another size, but not those discarded on purpose.

    Raises InputError if the snapshot itself is not there.
    """
    layout = read_layout(store) or "tree"
    files = read_snapshot(store, layout, version)[0]
    expected: dict[str, int] = dict(zip(files["path"].to_pylist(), files["size"].to_pylist(), strict=True))
    names = (
        {row.path: row.local_path for row in _rows(store, layout, [*expected])} if layout != "tree" else {}
    )
    sizes = store.sizes([names.get(path, path) for path in expected])
    problems = {
        path: problem
        for path, size in expected.items()
        if (problem := size_problem(size, sizes.get(names.get(path, path))))
    }
    for row in _rows(store, layout, [*problems], "discarded"):
        del problems[row.path]
    if "row_digest" in files.column_names:  # documents that were rebuilt can differ in size alone
        for holding in all_holdings(store, layout) if problems else ():
            for file in holding.files() if holding.target.kind == "extract" else ():
                if sizes.get(file.path) == file.size:
                    problems.pop(file.path, None)
    return problems


def marked_damaged(store: Store, version: str) -> dict[str, str]:
    """Files that `verify` or a run has marked, and that have not been repaired. Reads records only."""
    layout = read_layout(store) or "tree"
    paths = read_snapshot(store, layout, version)[0]["path"].to_pylist()
    damaged = {row.path: row.error or "" for row in _rows(store, layout, paths, "failed") if row.sha256}
    if made_here := set(filter(_MADE_HERE.match, paths)):
        folders = {path.rpartition("/")[0] + "/" for path in made_here}
        for holding in all_holdings(store, layout):
            if any(folder.startswith(f"{holding.folder}/") for folder in folders):
                damaged |= {f.path: f.damage for f in holding.files() if f.damage and f.path in made_here}
    return damaged


def _rows(store: Store, layout: Layout, paths: list[str], status: str | None = None) -> Iterator[Row]:
    keys = defaultdict(list)
    for path in paths:
        if not _MADE_HERE.match(path):
            keys[crawl_subset_of(path)].append(path)
    for crawl_subset, own_keys in keys.items():
        for batch in Manifest(store, layout, crawl_subset).batches_of(own_keys):
            yield from rows_of(
                batch.filter(pc.equal(batch["status"], pa.scalar(status))) if status else batch
            )
