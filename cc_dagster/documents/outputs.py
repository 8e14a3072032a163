"""The files of one recipe, and the index that says which sources they cover."""

import hashlib
import json
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from cc_dagster.crawls.keys import CrawlSubset, base_name
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format
from cc_dagster.store.ledger import Ledger

_INDEX_FORMAT = Format(version=1)
_INDEX_SCHEMA = pa.schema(
    {"path": pa.string(), "size": pa.int64(), "sha256": pa.string(), "counts": pa.string(), "at": pa.int64()}
)
_ROWS_AT_ONCE = 1000
_FOLDER = re.compile(r"documents/crawl=([\w-]+)/subset=([\w-]+)/recipe=(r[0-9a-f]{11})/")


class Source(NamedTuple):
    """An archive to extract."""

    key: str
    sha256: str

    @property
    def identity(self) -> str:
        return hashlib.sha256(f"{self.key}\t{self.sha256}".encode()).hexdigest()[:16]


class Output(NamedTuple):
    """One documents file, as a row of the index. Of two rows for a path, the one with the later `at` counts.

    `counts` is JSON: the file's own metadata, and `damage` once it is known to be damaged. The first
    release stored only `languages` and `dropped` there.
    """

    path: str
    size: int
    sha256: str
    counts: str
    at: int

    @property
    def facts(self) -> dict[str, Any]:
        return dict(json.loads(self.counts))

    @property
    def identity(self) -> str:
        return identity_of(self.path)

    @property
    def has_digest(self) -> bool:
        return '"row_digest"' in self.counts  # spares parsing every row of a large index

    @property
    def is_marked_damaged(self) -> bool:
        return '"damage"' in self.counts

    @property
    def is_abandoned(self) -> bool:
        """Whether it is damaged and cannot be rebuilt, since its source has changed at the origin."""
        return '"abandoned"' in self.counts

    @property
    def source(self) -> Source | None:
        source = self.facts.get("source")
        return source and Source(source["path"], source["sha256"])

    def amended(self, facts: Mapping[str, object]) -> "Output":
        """Dated just after this row, so that a repair by another process meanwhile still wins."""
        return self._replace(counts=json.dumps({**self.facts, **facts}), at=self.at + 1)


class Outputs:
    """A recipe's folder, with one file for each source and sha256.

    The index only saves reading the files: each describes itself.
    """

    def __init__(self, store: Store, crawl_subset: CrawlSubset, recipe_hash: str) -> None:
        self.store, self.crawl_subset, self.recipe_hash = store, crawl_subset, recipe_hash
        self.folder = f"documents/{crawl_subset}/recipe={recipe_hash}"
        self.index = Ledger(
            store,
            f"{PRIVATE}/{self.folder}/index.parquet",
            _INDEX_FORMAT,
            _INDEX_SCHEMA,
            lambda table: [table["at"]],
        )

    def path(self, source: Source) -> str:
        return f"{self.folder}/{stem_of(source.key)}-{source.identity}.parquet"

    def sizes(self) -> dict[str, int]:
        """The sizes of the files that are there, by path."""
        listed = self.store.list(self.folder)
        return {path: size for path, size in listed.items() if _is_named_like_an_output(path)}

    def rows(self) -> Iterator[Output]:
        """The index at the time of the call, sorted by path. Only a few rows are decoded at a time."""
        return (
            Output._make(values)
            for table in self.index.batches()
            for batch in table.to_batches(_ROWS_AT_ONCE)
            for values in zip(*(column.to_pylist() for column in batch.columns), strict=True)
        )


def folder_parts(path: str) -> tuple[CrawlSubset, str] | None:
    """The crawl, subset and recipe hash of a path in or about a recipe's folder."""
    found = _FOLDER.search(path)
    return (CrawlSubset(found[1], found[2]), found[3]) if found else None


def stem_of(key: str) -> str:
    return base_name(key).partition(".")[0][:100]


def stem_and_identity(path: str) -> tuple[str, str]:
    stem, _, identity = base_name(path).removesuffix(".parquet").rpartition("-")
    return stem, identity


def identity_of(path: str) -> str:
    return stem_and_identity(path)[1]


def _is_named_like_an_output(path: str) -> bool:
    return path.endswith(".parquet") and len(identity_of(path)) == 16 and not base_name(path).startswith(".")


def later_than(previous: Output | None) -> int:
    """Now, but later than the row to be replaced even if its writer's clock ran ahead."""
    return max(time.time_ns(), previous.at + 1 if previous else 0)
