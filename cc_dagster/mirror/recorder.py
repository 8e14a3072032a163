"""Getting a run's rows into its manifests."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from cc_dagster.core.concurrency import offload
from cc_dagster.crawls.keys import CrawlSubset, crawl_subset_of
from cc_dagster.mirror.order import DownloadOrder
from cc_dagster.mirror.plan import DownloadPlan
from cc_dagster.store.journaled import COMPACT_PATIENCE
from cc_dagster.store.manifest import Row

COMPACT_EVERY = 20.0


class Recorder:
    def __init__(self, order: DownloadOrder, plan: DownloadPlan) -> None:
        self._order = order
        self._plan = plan
        self._unwritten: list[Row] = []
        self._writing = asyncio.Lock()
        self._looking = threading.Lock()
        self._changed: set[CrawlSubset] = set()

    def begin(self) -> None:
        """Record what planning found: rows that were wrong, and the keys that are still to come."""
        plan = self._plan
        self._append(plan.corrected)
        for crawl_subset, rows in plan.delisted.items():
            plan.manifests[crawl_subset].drop(rows, patience=COMPACT_PATIENCE)
        pending = defaultdict(list)
        for key in plan.lacking:
            pending[crawl_subset_of(key)].append(key)
        for crawl_subset, keys in pending.items():
            plan.manifests[crawl_subset].compact(partial(self._pending_rows, keys), patience=COMPACT_PATIENCE)

    def _pending_rows(self, keys: list[str]) -> Iterable[Row]:
        return (Row(key, self._plan.name(key), "pending", run_id=self._order.run_id) for key in sorted(keys))

    def current_row(self, key: str) -> Row | None:
        with self._looking:
            return self._plan.manifests[crawl_subset_of(key)].row(key)

    async def record(self, row: Row) -> None:
        """Returns once the row is in a journal. Rows that come during one write share the next."""
        self._unwritten.append(row)
        async with self._writing:
            rows = self._unwritten
            if rows:
                self._unwritten = []
                try:
                    await offload(self._append, rows)
                except BaseException:
                    self._unwritten += rows
                    raise

    async def keep_compacting(self) -> None:
        while True:
            await asyncio.sleep(COMPACT_EVERY)
            changed = self._changed
            self._changed = set()
            for crawl_subset in changed:
                await offload(self._plan.manifests[crawl_subset].compact)

    def finish(self, patience: float) -> None:
        self._append(self._unwritten)
        for manifest in self._plan.manifests.values():
            manifest.compact(patience=patience)

    def _append(self, rows: Iterable[Row]) -> None:
        by_crawl_subset = defaultdict(list)
        for row in rows:
            by_crawl_subset[crawl_subset_of(row.path)].append(row)
        for crawl_subset, crawl_subset_rows in by_crawl_subset.items():
            # A lost `complete` row is rebuilt from its file; a `discarded` one has no file.
            durable = any(row.status == "discarded" for row in crawl_subset_rows)
            self._plan.manifests[crawl_subset].append(crawl_subset_rows, durable=durable)
            self._changed.add(crawl_subset)
