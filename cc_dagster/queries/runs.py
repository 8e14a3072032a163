"""One run for the pages of one crawl: find the hits, then estimate or fetch them."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from cc_dagster.core.concurrency import offload, run_together
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.events import PROGRESS_EVERY, Notice, OnEvent
from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.core.settings import Settings
from cc_dagster.core.sharding import Shard
from cc_dagster.core.wording import describe_failures, plural
from cc_dagster.queries.conditions import Conditions
from cc_dagster.queries.estimate import advise, estimate
from cc_dagster.queries.fetcher import Fetcher, Part, in_turn
from cc_dagster.queries.folder import Found, QueryFolder
from cc_dagster.queries.index_files import IndexFiles
from cc_dagster.queries.scan import scan
from cc_dagster.queries.snapshots import SCHEMA, snapshot_rows
from cc_dagster.queries.tally import Tally
from cc_dagster.store.errors import storage_errors
from cc_dagster.store.runs import record_run
from cc_dagster.transfer.clock import Clock
from cc_dagster.transfer.origin import Origin
from cc_dagster.transfer.ranges import Ranges


@dataclass(kw_only=True)
class PagesRun:
    """It scans for `conditions` unless it is given what was `found`. `parts` replace the stored hits.

    After a complete run, `files` has the folder's rows for a snapshot.
    """

    folder: QueryFolder
    settings: Settings
    conditions: Conditions | None = None
    found: Found | None = None
    parts: Sequence[Part] | None = None
    shard: Shard | None = None
    allow_missing: bool = False
    dry_run: bool = False
    only_scans: bool = False
    run_id: str | None = None
    files: pa.Table = field(default_factory=SCHEMA.empty_table)
    has_tried_every_hit: bool = False

    async def run(
        self, emit: OnEvent, finish: Callable[[PagesReport], PagesReport] | None = None
    ) -> PagesReport:
        """`finish` runs in a thread once all is stored, and completes the report."""
        folder, shards = self.folder, self.shard[1] if self.shard else 1
        known = PagesReport(query=folder.query, location=folder.store.location(folder.path))
        async with (
            record_run(
                folder.store, folder.target, emit, run_id=self.run_id, shard=self.shard, dry_run=self.dry_run
            ) as record,
            Origin(
                self.settings.base_url, self.settings, Clock(), record.emit, shards, for_records=True
            ) as origin,
        ):
            tally = Tally(origin, known)

            async def tick() -> None:
                while True:
                    await asyncio.sleep(PROGRESS_EVERY)
                    record.emit(tally.progress())

            try:
                with storage_errors(folder.store):
                    await run_together(self._work(origin, tally, record.emit), chores=[tick()])
                    return record.finish(await offload(finish, tally.report()) if finish else tally.report())
            except IncompleteError as error:
                error.report = tally.report()
                raise
            finally:
                record.list_requests = origin.requests_sent - tally.traffic.requests
                if tally.pieces or tally.index_requests is not None or tally.traffic.retries:
                    record.emit(tally.progress())

    async def _work(self, origin: Origin, tally: Tally, emit: OnEvent) -> None:
        folder, ranges = self.folder, await offload(Ranges, origin, tally.traffic)
        index = IndexFiles(folder.store, folder.crawl, ranges, emit)
        found = self.found or await self._find(index, tally, emit)
        tally.end_scan()
        parts = self.parts or [
            Part(number, pages, digest, partial(folder.read_hits, number, digest))
            for number, (pages, digest) in enumerate(found.parts)
        ]
        listed = sum(part.pages for part in parts)
        parts = parts[self.shard[0] :: self.shard[1]] if self.shard else parts
        tally.known = replace(
            tally.known,
            description=found.description,
            hosts=found.hosts,
            top_hosts=found.top_hosts,
            files_listed=listed,
            files_selected=sum(part.pages for part in parts),
        )
        if not listed:
            emit(Notice(f"No page of {folder.crawl} matches: {found.description}."))
        if self.dry_run or (self.conditions and self.conditions.wet_command(folder.crawl)):
            await self._estimate(parts, index, tally, emit)
        if not (self.dry_run or self.only_scans):
            await offload(folder.publish_description, found.description)
            await self._fetch(parts, ranges, tally, emit)

    async def _find(self, index: IndexFiles, tally: Tally, emit: OnEvent) -> Found:
        async with in_turn(self.folder.lock(None), tally):
            if found := await offload(self.folder.found):
                return found
            if not self.conditions:
                raise IncompleteError("The hits that this run planned with are gone. Re-execute all steps.")
            return await scan(index, self.conditions, self.folder, tally, emit)

    async def _estimate(self, parts: Sequence[Part], index: IndexFiles, tally: Tally, emit: OnEvent) -> None:
        cost = await offload(estimate, self.folder, parts, index.ranges)
        advice = await advise(index, self.conditions, cost) if self.conditions else None
        if not self.dry_run:
            if advice:
                emit(Notice(advice))
            return
        if not advice and cost.requests_with_several < cost.requests:
            advice = (
                "If the origin serves several ranges in one request, it takes only "
                f"{plural(cost.requests_with_several, 'request')}. The run finds that out."
            )
        tally.outcomes.update(skipped=cost.skipped, copied=cost.copied)
        tally.known = replace(
            tally.known,
            pages=cost.skipped,
            advice=advice,
            estimated_requests=cost.requests,
            estimated_bytes=cost.size,
            estimated_seconds=round(index.ranges.seconds_for(cost.requests, cost.size), 3),
        )

    async def _fetch(self, parts: Sequence[Part], ranges: Ranges, tally: Tally, emit: OnEvent) -> None:
        fetcher = Fetcher(self.folder, ranges, tally, emit, allow_missing=self.allow_missing)
        try:
            await fetcher.run(parts)
        finally:
            stored = [part for _, part in sorted(fetcher.stored.items())]
            tally.known = replace(
                tally.known,
                pages=sum(part.pages for part in stored),
                wrong_digests=sum(part.wrong_digests for part in stored),
                bytes_stored=sum(part.records.size for part in stored),
            )
        self.has_tried_every_hit = True
        if tally.failures:
            what = describe_failures(tally.failures, "page", tally.known.files_selected)
            can_allow = fetcher.origin_lacks_some and not self.allow_missing
            remedy = (
                ", or add --allow-missing to finish without those that the origin lacks" if can_allow else ""
            )
            error = IncompleteError(
                f"{what} The others are stored. Run again to ask for these alone{remedy}."
            )
            error.can_pass = not can_allow
            raise error
        if not self.shard:
            self.files = await offload(snapshot_rows, self.folder, stored)
