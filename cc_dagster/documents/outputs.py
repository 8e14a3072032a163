"""The files of one recipe, and the index that says which sources they cover."""

import hashlib
import json
import time
import uuid
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.core.concurrency import hold_lock, offload
from cc_dagster.crawls.keys import CrawlSubset, base_name
from cc_dagster.documents.pool import Pool
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.schema import FORMAT
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format
from cc_dagster.store.ledger import Ledger
from cc_dagster.transfer.failures import FileFailed

_INDEX_FORMAT = Format(version=1)
_INDEX_SCHEMA = pa.schema(
    {"path": pa.string(), "size": pa.int64(), "sha256": pa.string(), "counts": pa.string(), "at": pa.int64()}
)


class Output(NamedTuple):
    path: str
    size: int
    sha256: str
    counts: str  # JSON: documents kept by language, and dropped by reason
    at: int


class Outputs:
    """One file for each source and sha256. The index only saves reading them: each describes itself."""

    def __init__(self, store: Store, crawl_subset: CrawlSubset, recipe: Recipe) -> None:
        self._store, self._recipe = store, recipe
        self.folder = f"documents/{crawl_subset}/recipe={recipe.hash}"
        self.index = Ledger(
            store,
            f"{PRIVATE}/{self.folder}/index.parquet",
            _INDEX_FORMAT,
            _INDEX_SCHEMA,
            lambda table: [table["at"]],
        )
        self._done: dict[str, Output] = {}
        self._sizes: dict[str, int] = {}
        self.extracted: set[str] = set()  # keys whose documents this run wrote, rather than found

    def load(self) -> None:
        sizes = self._store.list(self.folder)
        for values in zip(*(column.to_pylist() for column in self.index.read().columns), strict=True):
            if (output := Output(*values)).path in sizes:
                self._done[output.path] = output
        self._sizes = sizes

    def path(self, key: str, sha256: str) -> str:
        return f"{self.folder}/{base_name(key).partition('.')[0][:100]}-{_identity(key, sha256)}.parquet"

    def find(self, key: str, sha256: str) -> Output | None:
        """Raises FileFailed for a file that is no longer as it was written."""
        output = self._done.get(self.path(key, sha256))
        if output and self._sizes.get(output.path, output.size) != output.size:
            raise _changed(self._store.location(output.path))
        return output

    def exists(self, key: str, sha256: str) -> bool:
        return self._store.size(self.path(key, sha256)) is not None

    async def make(self, key: str, sha256: str, source: Path, pool: Pool) -> Output:
        """Returns once the source's documents are durable."""
        store, path, identity = self._store, self.path(key, sha256), _identity(key, sha256)
        async with hold_lock(store.lock("documents", identity)):
            if await offload(store.size, path) is not None:  # from a killed run, or from another process
                output = await offload(self._describe_stored, path)
            else:
                for leftover in store.partials.glob(f"{identity}-*.parquet"):
                    leftover.unlink(missing_ok=True)
                # A name of its own, as a killed run's worker may still be writing.
                staged = store.partials / f"{identity}-{uuid.uuid4().hex[:8]}.parquet"
                order = {"source": str(source), "key": key, "sha256": sha256, "output": str(staged)}
                try:
                    await pool.carry_out(order | {"recipe": asdict(self._recipe)})
                    output = await offload(_describe, staged, path)
                    await offload(store.publish, staged, path)
                    self.extracted.add(key)
                finally:
                    staged.unlink(missing_ok=True)
            await offload(self.index.append, [output])
        self._done[path] = output
        return output

    def _describe_stored(self, path: str) -> Output:
        with self._store.local_copy(path) as file:
            try:
                return _describe(file, path)
            except (pa.ArrowException, ValueError):
                raise _changed(self._store.location(path)) from None


def _identity(key: str, sha256: str) -> str:
    return hashlib.sha256(f"{key}\t{sha256}".encode()).hexdigest()[:16]


def _changed(location: str) -> FileFailed:
    return FileFailed(f"its documents file {location} is damaged. Delete that file and extract again")


def _describe(file: Path, path: str) -> Output:
    about = FORMAT.read_metadata(pq.read_metadata(file).metadata, path)
    with file.open("rb") as stream:
        sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
    counts = json.dumps({"languages": about["languages"], "dropped": about["dropped"]})
    return Output(path, file.stat().st_size, sha256, counts, time.time_ns())
