"""Sources that are the stored pages of one query. Extracting them makes no request."""

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.converter import DamagedHere
from cc_dagster.documents.reading.text import Capture, Captures
from cc_dagster.documents.sources import Intake, Sources, Supplied
from cc_dagster.inventory.holding import note_last_run, read_last_run
from cc_dagster.jobs.job import Plan, Run
from cc_dagster.queries.folder import QueryFolder, pages_of, parse_rows
from cc_dagster.queries.snapshots import SUBSET
from cc_dagster.sources.outputs import Outputs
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

    def reads(self, crawl_subset: CrawlSubset) -> Target:
        return self._folder.target

    def family(self, store: Store) -> str:
        last_run = read_last_run(store, self._folder.path)
        return last_run.family if last_run else self._folder.query

    def captures(self, key: str) -> Captures:
        found = parse_rows(self._rows[key].as_py(), key)
        if not found:
            raise InputError(
                f"The snapshot's rows for {key} are damaged. Delete the snapshot and run the query again."
            )
        return {
            offset: Capture(
                hit.key, hit.offset, hit.languages.split(",") if hit.languages else (), hit.length
            )
            for hit, _, _, offset in pages_of(found[0])
        }

    async def plan(self, store: Store, crawl_subset: CrawlSubset, run: Run) -> Plan:
        return Plan()

    async def supply(self, plan: Plan, intake: Intake) -> Supplied:
        files, about = await offload(read_snapshot, intake.store, "tree", self._version)
        paths = files["path"].to_pylist()
        own = [index for index, path in enumerate(paths) if path.startswith(self._folder.path)]
        if intake.run.shard:
            own = own[intake.run.shard[0] :: intake.run.shard[1]]
        self._rows = {paths[index]: files["records"][index] for index in own}
        sources = files.select(FILE_COLUMNS).take(pa.array(own, pa.int64()))
        self.selected = len(own)
        self.files_listed = about["files_listed"]
        await intake.extracted.survey(self._rows, intake.run)
        if own:
            await offload(self._note_first_run, intake.extracted.outputs)
        await intake.put_lacking(sources)
        damaged = intake.failures_of(DamagedHere)
        if damaged:
            await offload(self._folder.mark_damaged, damaged)
        about = {name: value for name, value in about.items() if name != "missing"}
        about |= {"crawl": self._folder.crawl, "subset": SUBSET, "source_data_version": about["data_version"]}
        advice = "Run the query again, which repairs its records." if intake.extracted.failures else ""
        return Supplied(files=sources, about=about, advice=advice)

    def _note_first_run(self, outputs: Outputs) -> None:
        """Until a run has ended, new documents do not take the place of those under other exclusions."""
        if not (read_last_run(outputs.store, outputs.folder) or outputs.sizes()):
            outputs.store.prepare()
            note_last_run(outputs.store, outputs.folder, self.family(outputs.store), at=0)
