"""Sources that are the stored pages of one query. Reading them makes no request."""

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.jobs.job import Plan, Run
from cc_dagster.queries.folder import QueryFolder, pages_of, parse_rows
from cc_dagster.queries.snapshots import SUBSET
from cc_dagster.sources.base import Sources, Supplied
from cc_dagster.sources.loop import DamagedHere, Loop
from cc_dagster.sources.reader import Capture, Captures
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot_files import FILE_COLUMNS, read_snapshot
from cc_dagster.store.targets import Target


class PageSources(Sources):
    """The files that the snapshot `version` has in one query's folder."""

    is_result_when_empty = True  # no page matched

    def __init__(self, folder: QueryFolder, version: str) -> None:
        self._folder = folder
        self._version = version
        self._rows: dict[str, pa.Scalar] = {}  # the Parquet file beside each source, by the source's path

    def reads(self, crawl_subset: CrawlSubset) -> list[Target]:
        return [self._folder.target]

    def captures(self, key: str) -> Captures:
        found = parse_rows(self._rows[key].as_py(), key)
        if not found:
            raise InputError(
                f"The snapshot's rows for {key} are damaged. Delete the snapshot and run the query again."
            )
        return captures_in(found[0])

    async def plan(self, store: Store, crawl_subset: CrawlSubset, run: Run) -> Plan:
        return Plan()

    async def supply(self, plan: Plan, loop: Loop) -> Supplied:
        files, about = await offload(read_snapshot, loop.store, "tree", self._version)
        paths = files["path"].to_pylist()
        own = [position for position, path in enumerate(paths) if path.startswith(self._folder.path)]
        if loop.run.shard:
            own = own[loop.run.shard[0] :: loop.run.shard[1]]
        self._rows = {paths[position]: files["records"][position] for position in own}
        sources = files.select(FILE_COLUMNS).take(pa.array(own, pa.int64()))
        self.selected = len(own)
        self.files_listed = about["files_listed"]
        await loop.finished.survey(self._rows, loop.run)
        await loop.read_lacking(sources)
        damaged = loop.failures_of(DamagedHere)
        if damaged:
            await offload(self._folder.mark_damaged, damaged)
        about = {name: value for name, value in about.items() if name != "missing"}
        about |= {"crawl": self._folder.crawl, "subset": SUBSET, "source_data_version": about["data_version"]}
        advice = "Run the query again, which repairs its records." if loop.failures else ""
        return Supplied(files=sources, about=about, advice=advice)


def captures_in(rows: pa.Table) -> dict[int, Capture]:
    """From the Parquet rows beside a file of pages."""
    return {
        offset: Capture(hit.key, hit.offset, hit.languages.split(",") if hit.languages else (), hit.length)
        for hit, _, _, offset in pages_of(rows)
    }
