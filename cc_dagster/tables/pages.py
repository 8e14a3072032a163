"""Sources that are all the single pages which a destination holds of one crawl, each record once."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.inventory.holding import read_last_run
from cc_dagster.inventory.last_exclusions import last_exclusions
from cc_dagster.jobs.job import Plan, Run
from cc_dagster.queries.folder import IN_FOLDER, QueryFolder, parse_rows
from cc_dagster.queries.holdings import PagesHolding, find_pages
from cc_dagster.queries.robots import asked_addresses
from cc_dagster.queries.snapshots import SUBSET
from cc_dagster.sources.base import Sources, Supplied
from cc_dagster.sources.finished import sources_in
from cc_dagster.sources.loop import DamagedHere, Loop
from cc_dagster.sources.manifest import Source
from cc_dagster.sources.pages import captures_in
from cc_dagster.sources.reader import Capture, Captures
from cc_dagster.store.base import Store
from cc_dagster.store.targets import Target

_FILES = pa.schema({"path": pa.string(), "size": pa.int64(), "sha256": pa.string()})

Address = tuple[str, int]  # Common Crawl's file, and the offset in it


class HeldPages(Sources):
    """The files of every query, or only of `query`.

    Queries can overlap. So a record is left out of a file if the table has its rows from another file, or if
    an unfinished file before this one has it.
    """

    is_result_when_empty = True

    def __init__(self, query: str | None = None) -> None:
        self._query = query
        self._queries: Sequence[str] = ()
        self._captures: dict[str, Captures] = {}

    def reads(self, crawl_subset: CrawlSubset) -> list[Target]:
        return [Target("pages", crawl_subset.crawl, None, query) for query in self._queries]

    def captures(self, key: str) -> Captures:
        return self._captures[key]

    async def plan(self, store: Store, crawl_subset: CrawlSubset, run: Run) -> Plan:
        holdings = await offload(lambda: find_pages(store, crawl=crawl_subset.crawl))
        self._queries = await offload(self._users_queries, holdings)
        holds_any = holdings or await offload(find_pages, store)
        if not (holds_any or self._query):
            raise InputError(
                f"{store.root} holds no single pages. Get some with `cc-dagster pages`, or scan warc."
            )
        folders = [QueryFolder(store, crawl_subset.crawl, query) for query in self._queries]
        parts = await offload(lambda: [part for folder in folders for _, part in folder.all_stored()])
        if not parts:
            run.emit(Notice(f"{store.root} holds no single pages of {crawl_subset.crawl}."))
        return Plan(items=[[*part.records[:3], part.rows.path] for part in parts])

    async def supply(self, plan: Plan, loop: Loop) -> Supplied:
        shard = loop.run.shard
        entries = [dict(zip(_FILES.names, item, strict=False)) for item in plan.items]
        files = pa.Table.from_pylist(entries, _FILES)
        own = pa.Table.from_pylist(entries[shard[0] :: shard[1]], _FILES) if shard else files
        self.files_listed = files.num_rows
        self.selected = own.num_rows
        await loop.finished.survey(files["path"].to_pylist(), loop.run)
        lacking = [source for source, _ in sources_in(files) if not loop.finished.has(source)]
        if lacking and not loop.run.is_dry:
            await offload(self._divide, loop, lacking, {item[0]: item[3] for item in plan.items})
        await loop.read_lacking(own)
        for key, problem in loop.failures_of(DamagedHere).items():
            await offload(_folder_of(loop.store, key).mark_damaged, {key: problem})
        about = {
            "origin": None,
            "crawl": loop.outputs.crawl_subset.crawl,
            "subset": SUBSET,
            "selection": None,
        }
        advice = "Run the query again, which repairs its records." if loop.failures else ""
        if not shard:
            own = pa.concat_tables([own, await offload(_other_sources, loop, own)])
            self.files_listed = self.selected = own.num_rows
        return Supplied(files=own, about=about | {"files_listed": self.files_listed}, advice=advice)

    def _users_queries(self, holdings: Sequence[PagesHolding]) -> list[str]:
        """The wanted ones, without those by which a corpus has fetched robots.txt records for itself."""
        folders = (_folder_of(one.store, f"{one.folder}/") for one in holdings)
        return [
            one.query for one in folders if self._query in (None, one.query) and asked_addresses(one) is None
        ]

    def _divide(self, loop: Loop, lacking: Sequence[Source], rows_paths: dict[str, str]) -> None:
        taken = set(_addresses_in_table(loop, {source.key for source in lacking}))
        for key, _ in lacking:
            captures = _wanted_captures(loop.store, key, rows_paths[key])
            self._captures[key] = {at: one for at, one in captures.items() if one[:2] not in taken}
            taken.update(one[:2] for one in captures.values())


def _other_sources(loop: Loop, own: pa.Table) -> pa.Table:
    """Those of other or removed queries. Their rows belong to the result, as they can stand for its own."""
    keys = set(own["path"].to_pylist())
    sources = (item.sound_row.source for item in loop.outputs.items() if item.sound_row)
    rows = [one.record() | {"size": 0} for one in sources if one and one.key not in keys]
    return pa.Table.from_pylist(rows, _FILES)


def _addresses_in_table(loop: Loop, but_of: set[str]) -> Iterator[Address]:
    for item in loop.outputs.items():
        output = item.sound_row
        if output and output.rows and output.source and output.source.key not in but_of:
            with loop.store.local_copy(output.path) as file, pq.ParquetFile(file) as parquet:
                for batch in parquet.iter_batches(columns=["file_path", "offset"]):
                    yield from zip(*batch.to_pydict().values(), strict=True)


def _wanted_captures(store: Store, key: str, rows_path: str) -> dict[int, Capture]:
    """The records of a file, without those that its query has excluded since."""
    found = parse_rows(store.read(rows_path), rows_path)
    folder = _folder_of(store, key)
    if not found:
        folder.mark_damaged({rows_path: "the file cannot be read"})
        raise InputError(f"{store.location(rows_path)} is damaged or gone. Run its query again to repair it.")
    rows = found[0]
    last_run = read_last_run(store, folder.path)
    last = last_exclusions(store, last_run.lineage if last_run else folder.query)
    if last and last.hashes:
        rows = rows.filter(~Exclusions.from_text(last.hashes).covers(rows))
    return captures_in(rows)


def _folder_of(store: Store, key: str) -> QueryFolder:
    found = IN_FOLDER.search(key)
    assert found
    return QueryFolder(store, found[1], found[2])
