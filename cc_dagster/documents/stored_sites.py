"""Where a recipe's domains and exclusions are kept, since a documents file holds only their digests.

They lie among the recipe's records, and in its snapshots. There they have a column of their own, because a
blocklist of millions of lines is more than Parquet's metadata can hold.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import pyarrow as pa

from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.publishers import PublisherCounts
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.sites import Sites
from cc_dagster.sources.manifest import Output
from cc_dagster.sources.outputs import Outputs, folder_parts
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format
from cc_dagster.store.snapshot_files import readable_snapshots

SITES_FILE = "sites.json"
SITES_COLUMN = pa.field("sites", pa.binary())

_FORMAT = Format(version=1)


class RecipeOutputs(Outputs):
    """A recipe's folder, which gets its lists before its first file, and counts what is new in it."""

    def __init__(self, store: Store, crawl_subset: CrawlSubset, recipe: Recipe) -> None:
        super().__init__(store, crawl_subset, recipe.hash)
        self._recipe = recipe
        self._has_lists = False
        self.publishers = PublisherCounts((recipe.sites or Sites()).domains)

    def publish(self, staged: Path, output: Output) -> None:
        if not self._has_lists:
            store_sites(self, self._recipe)
            self._has_lists = True
        self.publishers.add(staged)
        super().publish(staged, output)


def store_sites(outputs: Outputs, recipe: Recipe) -> None:
    """Store the recipe's lists, unless they are there already or it has none."""
    if recipe.has_lists:
        path = _path(outputs.folder)
        data = _encoded(recipe.required_sites())
        if outputs.store.read(path) != data:
            outputs.store.write(path, data)


def with_stored_sites(store: Store, folder: str, recipe: Recipe) -> Recipe:
    """The recipe with its lists, if the destination still has them."""
    if recipe.sites or not recipe.has_lists:
        return recipe
    recipe = _with_encoded(recipe, store.read(_path(folder)))
    if not recipe.sites:
        for _, files, _ in readable_snapshots(store, "tree", {}):
            recipe = with_sites_of_snapshot(files, recipe)
    return recipe


def with_sites_of_snapshot(files: pa.Table, recipe: Recipe) -> Recipe:
    if recipe.sites or SITES_COLUMN.name not in files.column_names:
        return recipe
    for row in files.select(["path", SITES_COLUMN.name]).drop_null().to_pylist():
        parts = folder_parts(row["path"])
        if parts and parts[1] == recipe.hash:
            return _with_encoded(recipe, row[SITES_COLUMN.name])
    return recipe


def with_sites_column(tables: Iterable[pa.Table], recipes: Mapping[str, Recipe]) -> Iterator[pa.Table]:
    """Add each recipe's lists to the row of its first file. A table has the files of one recipe."""
    left = dict(recipes)
    for table in tables:
        parts = folder_parts(table["path"][0].as_py())
        recipe = left.pop(parts[1], None) if parts else None
        first = _encoded(recipe.sites) if recipe and recipe.sites and recipe.has_lists else None
        yield table.append_column(
            SITES_COLUMN, pa.array([first, *[None] * (table.num_rows - 1)], pa.binary())
        )


def _encoded(sites: Sites) -> bytes:
    return _FORMAT.to_checked_json(sites.record())


def _with_encoded(recipe: Recipe, data: bytes | None) -> Recipe:
    record = _FORMAT.from_checked_json(data, f"The lists of the recipe {recipe.hash}")
    found = recipe.with_sites(Sites.from_record(record)) if record else recipe
    return found if found.hash == recipe.hash else recipe


def _path(folder: str) -> str:
    return f"{PRIVATE}/{folder}/{SITES_FILE}"
