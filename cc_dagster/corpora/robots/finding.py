"""Leading each host to the robots.txt record that governs it, and fetching the records that are lacking.

The table `starts` has the address of each robots.txt that counts for an `origin`, which is a document's
scheme, host and port. `rulings` has each such `start` that leads to a usable record, with that record's
`pack`, its row there and the `size` of its rules.
"""

import copy
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.concurrency import offload
from cc_dagster.core.disk_list import DiskList
from cc_dagster.core.errors import IncompleteError
from cc_dagster.corpora.robots.records import (
    RobotsFile,
    held_files,
    is_whole_subset,
    read_files,
    records_folder,
)
from cc_dagster.corpora.steps.step import Draft
from cc_dagster.corpora.work.cache import Pack, Shelf, read_pack
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.jobs.runner import run_job
from cc_dagster.queries.folder import QueryFolder
from cc_dagster.queries.holdings import find_pages
from cc_dagster.queries.robots import (
    RobotsJob,
    address_hash,
    address_of,
    asked_addresses,
    is_complete,
    name_of_query,
)

ORIGIN = "regexp_extract(url, '^[^/]*//[^/?#]*')"

_STAGE = "finding each page's robots.txt"
_MOST_REDIRECTS = 5  # RFC 9309
_ADDRESSES_FOR_A_QUERY = 200_000  # their captures are held in memory
_ADDRESSES = pa.schema({"address": pa.string()})
_STARTS = pa.schema({"origin": pa.string(), "start": pa.string()})


class RobotsFinder:
    """Fills the tables above. `packs` has the packs of records by their numbers, each with its folder."""

    def __init__(self, draft: Draft) -> None:
        self.packs: list[tuple[Pack, str]] = []
        self._draft = draft
        self._table = draft.table
        self._store = draft.table.store
        self._loaded: set[RobotsFile] = set()

    async def find(self, crawls: Sequence[str]) -> None:
        """Takes the newest crawl first, and asks an older one only about the hosts that are still open."""
        self._draft.begin(_STAGE)
        await offload(self._list_starts)
        for crawl in sorted(crawls, reverse=True):
            if not await offload(self._open_starts):
                break
            await self._find_in(crawl)
            await offload(self._take_rulings)

    async def _find_in(self, crawl: str) -> None:
        for folder in await offload(self._own_queries, crawl):
            if not await offload(is_complete, folder):  # a run was killed, or a file was lost
                await self._fetch(crawl, folder.query)
        files = await self._follow_held_records(crawl)
        if await offload(is_whole_subset, self._store, files):
            return
        for _ in range(_MOST_REDIRECTS + 1):  # each round can find a redirect to another host
            lacking = await offload(DiskList, self._lacking(crawl))
            if not lacking:
                return
            for first in range(0, len(lacking), _ADDRESSES_FOR_A_QUERY):
                addresses = lacking[first : first + _ADDRESSES_FOR_A_QUERY]
                later = len(lacking) - first - len(addresses)
                await self._fetch(crawl, name_of_query(addresses), addresses, later)
            await self._follow_held_records(crawl)

    async def _fetch(self, crawl: str, query: str, addresses: Sequence[str] = (), later: int = 0) -> None:
        draft = self._draft
        job = RobotsJob(
            store=self._store,
            settings=draft.run.settings,
            crawl=crawl,
            query=query,
            addresses=addresses,
            later_addresses=later,
        )
        draft.share.meter.end()  # that job shows its own progress
        try:
            await run_job(job, draft.run.emit, run_id=draft.run.id)
        except IncompleteError as error:
            explained = copy.copy(error)
            explained.args = (
                f"The opt-outs need robots.txt records of {crawl}, so nothing was built. {error}",
            )
            raise explained from None
        draft.begin(_STAGE)

    async def _follow_held_records(self, crawl: str) -> list[RobotsFile]:
        files = await offload(held_files, self._store, crawl)
        new = [file for file in files if file not in self._loaded]
        await self._draft.share.cover("reading robots.txt", Shelf(records_folder), new, read_files)
        self._draft.begin(_STAGE)
        await offload(self._load, new)
        await offload(self._follow_redirects)
        return files

    def _list_starts(self) -> None:
        table = self._table
        table.execute(
            """CREATE TABLE starts (origin VARCHAR, start VARCHAR);
               CREATE TABLE rulings (start VARCHAR, pack INTEGER, record BIGINT, size BIGINT)"""
        )
        for rows in table.stream(f"SELECT DISTINCT {ORIGIN} AS address FROM remaining", _ADDRESSES):
            origins = rows["address"].to_pylist()
            pairs = [{"origin": origin, "start": start} for origin in origins for start in _starts_of(origin)]
            table.insert("starts", [pa.Table.from_pylist(pairs, _STARTS)])

    def _open_starts(self) -> int:
        """Begins a crawl. An address under http is settled once a newer crawl has its twin under https."""
        self._table.execute(
            """CREATE OR REPLACE TABLE open AS SELECT DISTINCT start FROM starts
               WHERE start NOT IN (SELECT start FROM rulings)
               AND regexp_replace(start, '^http:', 'https:') NOT IN (SELECT start FROM rulings);
               CREATE OR REPLACE TABLE records (
                   address VARCHAR, date VARCHAR, redirect VARCHAR, size BIGINT, pack INTEGER, record BIGINT
               )"""
        )
        return int(self._table.execute("SELECT count(*) FROM open")[0][0])

    def _load(self, files: Sequence[RobotsFile]) -> None:
        coverage = Shelf(records_folder).covering(self._store, files)
        slots: dict[tuple[Pack, str], list[int]] = {}
        for file in files:
            slot = coverage[file.sha256]
            slots.setdefault((slot.pack, file.folder), []).append(slot.number)
        for (pack, folder), numbers in slots.items():
            rows = read_pack(self._store, pack)
            rows = rows.append_column("record", [np.arange(rows.num_rows)])
            self._table.execute(
                f"""INSERT INTO records
                    SELECT address, date, redirect, strlen(rules), {len(self.packs)}, record FROM given""",
                given=rows.filter(pc.field("slot").isin(numbers)),
            )
            self.packs.append((pack, folder))
            self._table.on_step()
        self._loaded.update(files)

    def _follow_redirects(self) -> None:
        """Fills `hops` with where each open start leads, and with the last answer on the way there.

        So an answer still counts if a later redirect from its address leads nowhere.
        """
        table = self._table
        table.execute(
            """CREATE OR REPLACE TABLE hops AS SELECT start, start AS address, true AS goes_on,
               NULL::INTEGER AS pack, NULL::BIGINT AS record, NULL::BIGINT AS size FROM open"""
        )
        for _ in range(_MOST_REDIRECTS + 1):
            table.execute(
                """CREATE OR REPLACE TABLE hops AS
                   WITH reached AS (
                       FROM records WHERE address IN (SELECT address FROM hops WHERE goes_on)
                   ), newest AS (
                       SELECT address, redirect FROM reached QUALIFY row_number() OVER (
                           PARTITION BY address ORDER BY date DESC, redirect NULLS FIRST
                       ) = 1
                   ), answers AS (
                       FROM reached WHERE redirect IS NULL QUALIFY row_number() OVER (
                           PARTITION BY address ORDER BY date DESC, size DESC, pack, record
                       ) = 1
                   )
                   SELECT start, coalesce(newest.redirect, address) AS address,
                          newest.redirect IS NOT NULL AS goes_on, coalesce(answers.pack, hops.pack) AS pack,
                          coalesce(answers.record, hops.record) AS record,
                          coalesce(answers.size, hops.size) AS size
                   FROM hops LEFT JOIN newest USING (address) LEFT JOIN answers USING (address)"""
            )
            table.on_step()
            if not table.execute("FROM hops WHERE goes_on LIMIT 1"):
                return

    def _lacking(self, crawl: str) -> Iterator[str]:
        """The addresses that have no record, and that no query has looked up yet."""
        asked = Exclusions.joined(filter(None, map(asked_addresses, self._own_queries(crawl))))
        for rows in self._table.stream(
            """SELECT DISTINCT address FROM hops ANTI JOIN records USING (address)
               WHERE NOT goes_on ORDER BY address""",
            _ADDRESSES,
        ):
            hashes = np.fromiter(map(address_hash, rows["address"].to_pylist()), np.uint64)
            yield from rows["address"].filter(~asked.has(hashes)).to_pylist()

    def _own_queries(self, crawl: str) -> list[QueryFolder]:
        folders = (
            QueryFolder(self._store, crawl, one.query()) for one in find_pages(self._store, "tree", crawl)
        )
        return [folder for folder in folders if asked_addresses(folder)]

    def _take_rulings(self) -> None:
        self._table.execute(
            "INSERT INTO rulings SELECT start, pack, record, size FROM hops WHERE record IS NOT NULL"
        )
        self._table.discard("open", "records", "hops")


def _starts_of(origin: str | None) -> list[str]:
    """A page under http also obeys the robots.txt under https, to which most sites have since moved."""
    address = address_of(f"{origin}/robots.txt")
    if not address:
        return []
    has_a_port = ":" in address.split("/")[2].rpartition("]")[2]
    return [address, "https" + address[4:]] if address.startswith("http:") and not has_a_port else [address]
