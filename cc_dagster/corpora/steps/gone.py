"""The second step of `--newest`, which drops the pages that have since answered 404 or 410."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.corpora.names import GONE
from cc_dagster.corpora.steps.step import Draft, Instructions, Step
from cc_dagster.corpora.work.table import DocumentTable
from cc_dagster.queries import gone
from cc_dagster.queries.folder import QueryFolder
from cc_dagster.queries.holdings import find_pages
from cc_dagster.queries.snapshots import SUBSET
from cc_dagster.store.base import Store


class Gone(Step):
    """It reads what the destination's queries have noted, or in a rebuild the ids that the lock file has."""

    def __init__(self, instructions: Instructions) -> None:
        super().__init__(instructions)
        self.meanings = {GONE: "Pages that answered 404 or 410 after their last capture."}
        self.is_on = self.options.newest

    async def apply(self, draft: Draft) -> None:
        draft.begin("finding the pages that are gone")
        draft.notes["gone"] = await offload(self._drop, draft.table)

    def for_lock(self, store: Store, notes: Mapping[str, Any]) -> dict[str, Any]:
        return {"gone": notes["gone"]}

    def _drop(self, table: DocumentTable) -> Mapping[str, int]:
        """Returns the status of each page that is gone, by its id."""
        lock = self.instructions.lock
        statuses = lock.gone if lock else self._find(table)
        # Where no query was read, a count of 0 would promise what nobody has looked at.
        if statuses or any(file.subset == SUBSET for file in table.files):
            ids = pa.array(statuses.keys(), pa.string())
            table.drop(
                GONE,
                """SELECT number, 'its URL has since answered ' || status, NULL
                   FROM remaining JOIN given USING (id)""",
                given=pa.table({"id": ids, "status": pa.array(statuses.values(), pa.int16())}),
            )
        return statuses

    def _find(self, table: DocumentTable) -> dict[str, int]:
        table.create("gone", self._noted(table), "url_hash, epoch_us(fetch_time) AS time, fetch_status")
        hashes = gone.hashes_that_end_in_sql("url")
        found = table.execute(
            f"""SELECT id, arg_max(fetch_status, (time, fetch_status))
                FROM (SELECT id, date, unnest({hashes}) AS url_hash FROM remaining)
                JOIN gone USING (url_hash) WHERE time > date GROUP BY id ORDER BY id"""
        )
        table.discard("gone")
        return dict(found)

    def _noted(self, table: DocumentTable) -> Iterator[pa.Table]:
        """A build of chosen crawls knows nothing of later ones."""
        yield gone.GONE.empty_table()
        for query in find_pages(table.store):
            crawl = str(query.target.crawl)
            if self.instructions.reads_every_crawl or crawl <= table.crawls[-1]:
                yield from gone.read_gone(QueryFolder(table.store, crawl, query.query()))
