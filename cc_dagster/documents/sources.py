"""The start of an extraction: what its sources are, and the ways in which they get into the queue."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.events import Notice
from cc_dagster.core.reports.download import Report
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import human_size, plural
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.converter import DamagedHere
from cc_dagster.documents.extracted import Extracted
from cc_dagster.documents.reading.text import Captures
from cc_dagster.jobs.job import Plan, Run
from cc_dagster.jobs.runner import run_job
from cc_dagster.mirror.job import DownloadJob
from cc_dagster.mirror.order import DownloadOrder, Handover, Receipt
from cc_dagster.sources.manifest import Source
from cc_dagster.store.base import Store
from cc_dagster.store.manifest import Manifest, Row, rows_of
from cc_dagster.store.targets import Target
from cc_dagster.transfer.failures import BadAtOrigin


class Amount(NamedTuple):
    files: int = 0
    bytes: int = 0

    @classmethod
    def of(cls, sizes: Collection[int | None]) -> "Amount":
        return cls(len(sizes), sum(filter(None, sizes)))

    def __str__(self) -> str:
        return f"{plural(self.files, 'source')} ({human_size(self.bytes)})"


@dataclass(frozen=True, kw_only=True)
class Supplied:
    """What the sources turned out to be, once every one that lacked documents has been through the queue.

    Attributes:
        files: The `path`, `size` and `sha256` of the sources, those that were done before included.
        about: Metadata for the snapshot: `origin`, `crawl`, `subset`, `selection` and `files_listed`.
        failures: Why each wanted source could not be had, by key.
        failures_can_pass: Whether trying again later may mend any of those.
        missing: Why each source is missing that the user allowed to be.
        download: The report of the download, if there was one.
        to_download_again: Discarded sources that this recipe needs.
        advice: What the user can do about the sources that are not there.
    """

    files: pa.Table
    about: Mapping[str, Any]
    failures: Mapping[str, str] = field(default_factory=dict)
    failures_can_pass: bool = True
    missing: Mapping[str, str] = field(default_factory=dict)
    download: Report | None = None
    to_download_again: Amount = field(default_factory=Amount)
    advice: str = ""


class Sources(ABC):
    """The archives of one crawl and subset that an extraction reads."""

    selected = 0  # how many are wanted, once that is known
    files_listed = 0
    is_result_when_empty = False  # whether having none gives an empty snapshot

    @property
    def spares_discarded(self) -> bool:
        """Whether a discarded source is left alone once it has documents."""
        return False

    def reads(self, crawl_subset: CrawlSubset) -> Target:
        return Target("download", *crawl_subset)

    def captures(self, key: str) -> Captures:
        """For a source that holds copies of records, where Common Crawl keeps them. Runs in a thread."""
        return {}

    def family(self, store: Store) -> str | None:
        """For documents that count as one with others, the name that they share."""
        return None

    @abstractmethod
    async def plan(self, store: Store, crawl_subset: CrawlSubset, run: Run) -> Plan: ...

    @abstractmethod
    async def supply(self, plan: Plan, intake: "Intake") -> Supplied:
        """Have `intake.extracted` survey the keys, and then put each source that it lacks into the queue."""


class Intake:
    """Puts sources into the queue: from the destination, or as they arrive from the origin."""

    def __init__(self, extracted: Extracted, handover: Handover, settings: Settings, run: Run) -> None:
        self.extracted = extracted
        self.handover = handover
        self.settings = settings
        self.run = run
        self.store = extracted.store
        self.crawl_subset = extracted.crawl_subset
        self.manifest = Manifest(self.store, "tree", self.crawl_subset)
        self.download: DownloadJob | None = None  # the latest
        self.bytes_put = 0  # of stored sources, and in a dry run of those that would be

    async def put_stored(self, sizes: Mapping[Source, int], selected: int) -> None:
        """Returns once all are converted or have failed. Of `selected` sources, only these are left."""
        meter = self.run.meter
        self.bytes_put += sum(sizes.values())
        if self.run.is_dry or not sizes:
            return

        def advance(size: int, receipt: Receipt) -> None:
            meter.advance(1, size)

        await offload(self.store.prepare)
        meter.begin("extract", selected, done=selected - len(sizes))
        for source, size in sizes.items():
            receipt = await self.handover.put(*source)
            receipt.add_done_callback(partial(advance, size))
        await self.handover.queue.join()
        meter.end()

    async def put_lacking(self, files: pa.Table) -> None:
        await self.put_stored(await offload(self.extracted.lacking, files), files.num_rows)

    async def download_what_can_be_had(self, order: DownloadOrder) -> tuple[Report, bool]:
        """The report, which has the files that failed, and whether waiting may mend any of those.

        Only what stops the whole download is raised.
        """
        run = self.run
        self.download = DownloadJob(order, self.settings)
        try:
            return await run_job(self.download, run.emit, dry_run=run.is_dry, run_id=run.id), False
        except IncompleteError as error:
            if error.kind == "origin" and self.download.has_tried_everything and error.report.failures:
                return error.report, error.can_pass
            raise

    async def fetch_again(self, keys: Sequence[str], *, allow_missing: bool = False) -> Report:
        """Repair these sources, and convert them. One that was not on the disk is discarded again."""
        order = DownloadOrder(
            store=self.store,
            listed=keys,
            handover=self.handover,
            writes_snapshot=False,
            allow_missing=allow_missing,
        )
        report, _ = await self.download_what_can_be_had(order)
        await self.put_lacking(await offload(self.manifest.held_files, keys))
        return replace(report, data_version=None)  # no snapshot has just these files

    def manifest_rows(self, keys: Collection[str]) -> dict[str, Row]:
        if not keys:
            return {}
        return {row.path: row for batch in self.manifest.batches_of(keys) for row in rows_of(batch)}

    def failures_of(self, *kinds: type[Exception]) -> dict[str, str]:
        return {key: str(error) for key, error in self.extracted.failures.items() if isinstance(error, kinds)}

    def mark_damaged_sources(self) -> None:
        """Have the next download ask the origin about each stored source that could not be read."""
        damaged = self.failures_of(DamagedHere, BadAtOrigin)
        rows = self.manifest_rows(damaged).values()
        self.manifest.commit([row.damaged(damaged[row.path]) for row in rows if row.status == "complete"])

    async def mend_others(self, own_keys: Iterable[str]) -> None:
        """Rebuild the recipe's files that `verify` found damaged, outside this run's selection."""
        extracted = self.extracted
        emit = self.run.emit
        to_mend = (row for row in extracted.lost.values() if row.is_marked_damaged and not row.is_abandoned)
        marked = {row.source: row for row in to_mend if row.source}
        if not marked or self.run.is_dry:
            return
        keys = sorted({source.key for source in marked}.difference(own_keys))
        if keys:
            emit(Notice(f"Rebuilding {plural(len(keys), 'damaged documents file')} outside this selection."))
            report = await self.fetch_again(keys)
            for key in keys:
                failure = extracted.failures.pop(key, None) or report.failures.get(key)
                if failure:
                    emit(Notice(f"Could not rebuild the documents of {key}: {failure}"))
        rows = await offload(self.manifest_rows, {source.key for source in marked})
        for source, row in marked.items():
            now = rows.get(source.key)
            if now and now.sha256 not in (None, source.sha256) and not extracted.has(*source):
                await offload(extracted.outputs.index.append, [row.amended({"abandoned": True})])
                where = self.store.location(row.path)
                emit(
                    Notice(f"{where} cannot be rebuilt, as its source has changed at the origin. Delete it.")
                )


def without(files: pa.Table, keys: Collection[str]) -> pa.Table:
    return files.filter(pc.invert(pc.is_in(files["path"], pa.array(keys, pa.string())))) if keys else files
