"""A folder of outputs: how its files are named, and what is there."""

import re
import time
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from cc_dagster.crawls.keys import CrawlSubset, base_name
from cc_dagster.sources.manifest import Output, OutputManifest, Source
from cc_dagster.store.base import Store
from cc_dagster.store.formats import Format
from cc_dagster.store.snapshot_files import DOCUMENTS_SCHEMA
from cc_dagster.store.targets import Target

FORMAT = Format(version=1)
_FOLDER = re.compile(r"documents/crawl=([\w-]+)/subset=([\w-]+)/recipe=(r[0-9a-f]{11})/")
FILE_NAME = re.compile(r"/[^./][^/]*-[0-9a-f]{16}\.parquet$")
_CLOCK_SKEW_NS = 60 * 10**9


class FolderItem(NamedTuple):
    """A path that the manifest or the folder has. `size` is None if the file is not there."""

    path: str
    row: Output | None
    size: int | None

    @property
    def sound_row(self) -> Output | None:
        """The row, unless the file is known or seen to be damaged."""
        row = self.row
        return row if row and row.size == self.size and not row.damage else None


class Outputs:
    """The folder of one recipe and crawl, with one file for each source and sha256."""

    owner = "recipe"  # words for messages
    content = "documents"
    snapshot_schema = DOCUMENTS_SCHEMA

    def __init__(self, store: Store, crawl_subset: CrawlSubset, name: str) -> None:
        self.store = store
        self.crawl_subset = crawl_subset
        self.target = Target("extract", *crawl_subset, name)
        self.folder = f"documents/{crawl_subset}/recipe={name}"

    @cached_property
    def manifest(self) -> OutputManifest:
        return OutputManifest(self.store, self.folder)

    def path(self, source: Source) -> str:
        return f"{self.folder}/{stem_of(source.key)}-{source.identity}.parquet"

    def publish(self, staged: Path, output: Output) -> None:
        self.store.publish(staged, output.path)

    def snapshot_rows(self, outputs: Iterable[Output]) -> pa.Table:
        rows = [
            one._asdict() | {"sources": [one.source and one.source.record()], "withheld": one.withheld}
            for one in outputs
        ]
        return pa.Table.from_pylist(rows, self.snapshot_schema)

    def sizes(self) -> dict[str, int]:
        """The sizes of the files that are there, by path."""
        sizes = self.store.list(self.folder)
        for path in [path for path in sizes if not FILE_NAME.match(path, len(self.folder))]:
            del sizes[path]
        return sizes

    def items(self) -> Iterator[FolderItem]:
        """The files of the manifest, sorted by path, and then those that it lacks."""
        listed_at = time.time_ns()
        sizes = self.sizes()
        for row in self.manifest.rows():
            size = sizes.pop(row.path, None)
            if size is None and row.at > listed_at - _CLOCK_SKEW_NS:  # it may have been added since
                size = self.store.size(row.path)
            yield FolderItem(row.path, row, size)
        yield from (FolderItem(path, None, size) for path, size in sizes.items())


def folder_parts(path: str) -> tuple[CrawlSubset, str] | None:
    """The crawl, subset and recipe hash of a path in or about a recipe's folder."""
    found = _FOLDER.search(path)
    return (CrawlSubset(found[1], found[2]), found[3]) if found else None


def target_of(path: str) -> Target | None:
    parts = folder_parts(f"{path}/")
    return Target("extract", *parts[0], parts[1]) if parts else None


def stem_of(key: str) -> str:
    return base_name(key).partition(".")[0][:100]


def later_than(previous: Output | None) -> int:
    """Now, but later than the row to be replaced even if its writer's clock ran ahead."""
    return max(time.time_ns(), previous.at + 1 if previous else 0)
