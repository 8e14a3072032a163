"""Extracting documents from stored pages. Queries and documents know nothing of each other, and meet here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.settings import Settings
from cc_dagster.core.sharding import Counts, Shard, ShardPlan
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.converter import Converter, DamagedHere
from cc_dagster.documents.extraction import Part, run_extraction
from cc_dagster.documents.filters import FilterOptions
from cc_dagster.documents.recipe import Recipe, make_recipe
from cc_dagster.documents.supply import Supplied
from cc_dagster.documents.text import Capture, Captures
from cc_dagster.queries.folder import QueryFolder, pages_of, parse_rows
from cc_dagster.queries.snapshots import SUBSET
from cc_dagster.store.base import Store
from cc_dagster.store.errors import storage_errors
from cc_dagster.store.snapshot_files import (
    DOCUMENTS_SCHEMA,
    FILE_COLUMNS,
    content_version,
    read_snapshot,
    write_snapshot,
)


@dataclass(frozen=True, kw_only=True)
class PagesExtraction:
    """A ShardableJob that extracts one query's files in the snapshot `source_version`, with no request."""

    store: Store
    settings: Settings
    crawl: str
    query: str
    source_version: str
    filters: FilterOptions
    run_id: str | None = None

    def recipe(self) -> Recipe:
        return make_recipe(CrawlSubset(self.crawl, SUBSET), self.filters, query=self.query)

    async def run(self, emit: OnEvent, shard: Shard | None = None) -> Extraction:
        supplier = _StoredPages(QueryFolder(self.store, self.crawl, self.query), self.source_version, shard)
        part = Part(CrawlSubset(self.crawl, SUBSET), self.recipe(), supplier)
        report = await run_extraction(
            self.store, [part], self.settings, emit, run_id=self.run_id, shard=shard
        )
        if report.data_version or shard:
            return report
        # No page matched, which is a result too.
        files, about = (
            DOCUMENTS_SCHEMA.empty_table(),
            {"crawl": self.crawl, "subset": SUBSET, "files_listed": 0},
        )
        with storage_errors(self.store):
            version = await offload(write_snapshot, self.store, "tree", files, about)
        return replace(report, data_version=version, content_version=content_version(files))

    async def plan(self, emit: OnEvent) -> ShardPlan:
        return ShardPlan({"recipe": self.recipe().hash}, [])

    async def run_shard(self, plan: ShardPlan, shard: Shard, emit: OnEvent) -> Counts:
        if self.recipe().hash != plan.options["recipe"]:
            raise InputError(
                "This worker has another extractor than the run was planned with. "
                "Install the same versions on every worker."
            )
        return (await self.run(emit, shard)).as_dict()

    async def gather(self, plan: ShardPlan, shards: Sequence[Counts], emit: OnEvent) -> Extraction:
        whole = await self.run(emit)
        moved = min(whole.sources_skipped, sum(shard["sources_extracted"] for shard in shards))
        return replace(
            whole,
            sources_extracted=whole.sources_extracted + moved,
            sources_skipped=whole.sources_skipped - moved,
            seconds=round(whole.seconds + max((shard["seconds"] for shard in shards), default=0), 3),
        )


@dataclass(frozen=True)
class _StoredPages:
    folder: QueryFolder
    version: str
    shard: Shard | None

    async def supply(self, converter: Converter, emit: OnEvent) -> Supplied:
        files, about = await offload(read_snapshot, self.folder.store, "tree", self.version)
        paths = files["path"].to_pylist()
        own = [index for index, path in enumerate(paths) if path.startswith(self.folder.path)]
        rows = {paths[index]: index for index in (own[self.shard[0] :: self.shard[1]] if self.shard else own)}
        sources = files.select(FILE_COLUMNS).take(pa.array(rows.values(), pa.int64()))
        await converter.survey(rows)
        await converter.convert_stored(sources, partial(_captures, files, rows))
        damaged = {
            key: str(error) for key, error in converter.failures.items() if isinstance(error, DamagedHere)
        }
        if damaged:
            await offload(self.folder.mark_damaged, damaged)
        about = {name: value for name, value in about.items() if name != "missing"}
        return Supplied(
            files=sources,
            about=about | {"crawl": self.folder.crawl, "source_data_version": about["data_version"]},
            advice="Run the query again, which repairs its records." if converter.failures else "",
        )


def _captures(files: pa.Table, rows: dict[str, int], path: str) -> Captures:
    found = parse_rows(files["records"][rows[path]].as_py(), path)
    if not found:
        raise InputError(
            f"The snapshot's rows for {path} are damaged. Delete the snapshot and run the query again."
        )
    return {
        offset: Capture(hit.key, hit.offset, hit.languages.split(",") if hit.languages else ())
        for hit, _, _, offset in pages_of(found[0])
    }
