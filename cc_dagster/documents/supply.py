"""What a supplier of sources is, and the steps that suppliers share."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.reports.download import Report
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import human_size, plural
from cc_dagster.documents.converter import Converter, DamagedHere
from cc_dagster.mirror.fetching import connect
from cc_dagster.mirror.job import Consumer, Job
from cc_dagster.mirror.recorder import COMPACT_PATIENCE
from cc_dagster.mirror.run import run_job
from cc_dagster.store.manifest import SCHEMA, Manifest, Row, rows_of
from cc_dagster.store.snapshot_files import FILE_COLUMNS
from cc_dagster.transfer.failures import BadAtOrigin

_HELD = pa.array(["complete", "discarded"])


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
    """What a supplier stood for, once it has handed every lacking source to the converter.

    Attributes:
        files: The `path`, `size` and `sha256` of the sources, those that were done before included.
        about: Metadata for the snapshot: `origin`, `crawl`, `subset`, `selection` and `files_listed`.
        selected: The number of sources that were wanted, if `files` lacks some.
        failures: Why each wanted source could not be had, by key.
        failures_can_pass: Whether trying again later may mend any of those.
        missing: Why each source is missing that the user allowed to be.
        download: The report of the download, if there was one.
        to_download_again: Discarded sources that this recipe needs.
        advice: What the user can do about the sources that are not there.
    """

    files: pa.Table
    about: Mapping[str, Any]
    selected: int = 0
    failures: Mapping[str, str] = field(default_factory=dict)
    failures_can_pass: bool = True
    missing: Mapping[str, str] = field(default_factory=dict)
    download: Report | None = None
    to_download_again: Amount = field(default_factory=Amount)
    advice: str = ""


class Supplier(Protocol):
    async def supply(self, converter: Converter, emit: OnEvent) -> Supplied:
        """Call `converter.survey`, then have it convert every source that it lacks."""


def manifest_of(converter: Converter) -> Manifest:
    return Manifest(converter.store, "tree", converter.crawl_subset)


def manifest_rows(converter: Converter, keys: Iterable[str]) -> dict[str, Row]:
    return {row.path: row for batch in manifest_of(converter).batches_of(keys) for row in rows_of(batch)}


def held_files(converter: Converter, keys: Iterable[str]) -> pa.Table:
    """Those of the keys that were downloaded, whether they were kept or discarded."""
    tables = [
        batch.select(FILE_COLUMNS).filter(pc.is_in(batch["status"], _HELD))
        for batch in manifest_of(converter).batches_of(keys)
    ]
    return pa.concat_tables([SCHEMA.empty_table().select(FILE_COLUMNS), *tables])


def without(files: pa.Table, keys: Collection[str]) -> pa.Table:
    return files.filter(pc.invert(pc.is_in(files["path"], pa.array(keys, pa.string())))) if keys else files


def discarding(converter: Converter) -> Consumer:
    """Makes a download hand over each file as it arrives, and then delete it."""
    return Consumer(
        consume=converter.convert,
        has_consumed=converter.has,
        result_exists=converter.has_by_now,
        last_work_at=converter.last_work_at,
        files_at_once=converter.files_at_once,
    )


async def download_what_can_be_had(
    job: Job, settings: Settings, emit: OnEvent, *, dry_run: bool
) -> tuple[Report, bool]:
    """The report, which has the files that failed, and whether waiting may mend any of those.

    Only what stops the whole download is raised.
    """
    try:
        async with connect(settings, emit, job.selection) as origin:
            return await run_job(job, origin, emit, dry_run=dry_run), False
    except IncompleteError as error:
        report = error.report
        if error.kind == "origin" and isinstance(report, Report) and _has_tried_every_file(report):
            return report, error.can_pass
        raise


def _has_tried_every_file(report: Report) -> bool:
    others = report.files_downloaded + report.files_skipped + report.files_adopted + report.files_missing
    return bool(report.failures) and others + report.files_failed >= report.files_selected


async def fetch_again(
    converter: Converter, keys: Sequence[str], settings: Settings, emit: OnEvent, **job_options: Any
) -> Report:
    """Repair these sources, and convert them. One that was not on the disk is discarded again."""
    job = Job(
        store=converter.store,
        listed=keys,
        consumer=discarding(converter),
        writes_snapshot=False,
        **job_options,
    )
    report, _ = await download_what_can_be_had(job, settings, emit, dry_run=False)
    await converter.convert_stored(await offload(held_files, converter, keys))
    return replace(report, data_version=None)  # no snapshot has just these files


def mark_damaged_sources(converter: Converter) -> None:
    """Have the next download ask the origin about each stored source that could not be read."""
    damaged = {
        key: failure
        for key, failure in converter.failures.items()
        if isinstance(failure, DamagedHere | BadAtOrigin)
    }
    rows = manifest_rows(converter, damaged).values() if damaged else ()
    if marks := [row.damaged(str(damaged[row.path])) for row in rows if row.status == "complete"]:
        manifest = manifest_of(converter)
        manifest.append(marks, durable=True)
        manifest.compact(patience=COMPACT_PATIENCE)


def damaged_at_origin(converter: Converter) -> dict[str, str]:
    return {key: str(error) for key, error in converter.failures.items() if isinstance(error, BadAtOrigin)}


async def mend_others(
    converter: Converter, own_keys: Iterable[str], settings: Settings, emit: OnEvent, run_id: str
) -> None:
    """Rebuild the recipe's files that `verify` found damaged, outside this run's selection."""
    marked = {
        source: row
        for row in converter.lost.values()
        if row.is_marked_damaged and not row.is_abandoned and (source := row.source)
    }
    if not marked or converter.dry_run:
        return
    if keys := sorted({source.key for source in marked}.difference(own_keys)):
        emit(Notice(f"Rebuilding {plural(len(keys), 'damaged documents file')} outside this selection."))
        report = await fetch_again(converter, keys, settings, emit, run_id=run_id)
        for key in keys:
            if failure := converter.failures.pop(key, None) or report.failures.get(key):
                emit(Notice(f"Could not rebuild the documents of {key}: {failure}"))
    rows = await offload(manifest_rows, converter, {source.key for source in marked})
    for source, row in marked.items():
        now = rows.get(source.key)
        if now and now.sha256 not in (None, source.sha256) and not converter.has(*source):
            await offload(converter.outputs.index.append, [row.amended({"abandoned": True})])
            where = converter.store.location(row.path)
            emit(Notice(f"{where} cannot be rebuilt, as its source has changed at the origin. Delete it."))
