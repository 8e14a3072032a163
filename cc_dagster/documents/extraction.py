"""Running an extraction: suppliers hand sources to converters, and a snapshot names the documents."""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.events import Event, OnEvent, Progress
from cc_dagster.core.reports.download import Report
from cc_dagster.core.reports.extraction import Extraction, add_up_parts
from cc_dagster.core.settings import Settings
from cc_dagster.core.sharding import Shard
from cc_dagster.core.wording import describe_failures
from cc_dagster.core.workers import Workers
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.collecting import Collected, collect
from cc_dagster.documents.converter import Converter, DamagedHere
from cc_dagster.documents.index import Output, Source
from cc_dagster.documents.outputs import Outputs
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.supply import Supplied, Supplier
from cc_dagster.documents.tally import Tally
from cc_dagster.store.base import Store
from cc_dagster.store.errors import storage_errors
from cc_dagster.store.holdings import Target
from cc_dagster.store.packing import unpack
from cc_dagster.store.runs import record_run
from cc_dagster.store.snapshot_files import DOCUMENTS_SCHEMA, recipes_metadata, write_sorted_snapshot
from cc_dagster.transfer.failures import BadAtOrigin


@dataclass(frozen=True)
class Part:
    """The sources of one crawl and subset. `on_output` sees each file written, and may raise to stop."""

    crawl_subset: CrawlSubset
    recipe: Recipe
    supplier: Supplier
    on_output: Callable[[Source, Output], None] | None = None


async def run_extraction(
    store: Store,
    parts: Sequence[Part],
    settings: Settings,
    emit: OnEvent,
    *,
    dry_run: bool = False,
    run_id: str | None = None,
    shard: Shard | None = None,
    about: Mapping[str, Any] | None = None,
    check: Callable[[pa.Table], None] | None = None,
) -> Extraction:
    """Extract the parts one after another, and write one snapshot of all their documents.

    `shard` marks one step of a sharded run, which writes no snapshot. `about` overrides what the suppliers
    give as its metadata, and `check` sees its files, a piece at a time, before it is written.

    Raises:
        IncompleteError: Some source has no documents at the end. The error has the report.
    """
    runs, errors = [], list[IncompleteError]()
    with Workers(settings.workers) as workers, storage_errors(store):
        for part in parts:
            runs.append(run := _PartRun(store, part, workers, dry_run))
            target = Target("extract", *part.crawl_subset, part.recipe.hash)
            try:
                async with record_run(
                    store, target, emit, run_id=run_id, shard=shard, dry_run=dry_run
                ) as record:
                    await run.complete(record.emit)
                    if run.part is parts[-1] and not (errors or dry_run or shard):
                        run.versions = await offload(_write_snapshot, store, runs, about or {}, check)
                    record.finish(run.report())
            except IncompleteError as error:
                errors.append(error)
                if not run.has_tried_every_source:
                    break
    report = add_up_parts([run.report() for run in runs])
    if errors:
        raise _with_report(errors[-1], report) from errors[-1].__cause__
    return report


def _with_report(error: IncompleteError, report: Extraction) -> IncompleteError:
    """A copy, since a download's error keeps the download's report."""
    own = copy.copy(error)
    own.report = report
    return own


def _write_snapshot(
    store: Store,
    runs: Sequence["_PartRun"],
    overrides: Mapping[str, Any],
    check: Callable[[pa.Table], None] | None,
) -> tuple[str | None, str | None]:
    in_order = sorted(runs, key=lambda run: f"{run.outputs.folder}/")
    packed = [piece for run in in_order for piece in run.collected.packed]
    if not packed:  # a selection's shard beyond the end of a short list, or every source is missing
        return None, None
    if check:
        for piece in packed:
            check(unpack(piece))
    recipes = [(*run.part.crawl_subset, run.part.recipe.record()) for run in runs]
    about = {**runs[0].supplied.about, **recipes_metadata(recipes), **overrides}
    if missing := {key: reason for run in runs for key, reason in run.supplied.missing.items()}:
        about["missing"] = missing
    return write_sorted_snapshot(store, "tree", DOCUMENTS_SCHEMA, lambda: map(unpack, packed), about)


class _PartRun:
    def __init__(self, store: Store, part: Part, workers: Workers, dry_run: bool) -> None:
        self.part, self._workers, self._dry_run = part, workers, dry_run
        self.outputs = Outputs(store, part.crawl_subset, part.recipe.hash)
        self._started, self._ended = time.monotonic(), 0.0
        self._converter: Converter | None = None
        self._download: Report | None = None
        self._selected = 0
        self._failures: dict[str, str] = {}
        self.supplied = Supplied(files=pa.table({}), about={})
        self.collected = Collected()
        self.has_tried_every_source = False
        self.versions: tuple[str | None, str | None] = None, None

    async def complete(self, emit: OnEvent) -> None:
        def emit_with_report(event: Event) -> None:
            if isinstance(event, Progress):
                self._selected = max(self._selected, event.report.files_selected)
                self._download = event.report if event.stage == "download" else self._download
                event = replace(event, job_report=self.report())
            emit(event)

        part = self.part
        self._converter = converter = Converter(
            self.outputs,
            part.recipe,
            self._workers,
            emit_with_report,
            dry_run=self._dry_run,
            on_output=part.on_output,
        )
        try:
            with storage_errors(self.outputs.store):
                self.supplied = await part.supplier.supply(converter, emit_with_report)
                self._download = self.supplied.download
                self.collected = await offload(collect, converter, self.supplied)
            self.has_tried_every_source = True
            if not self._dry_run:
                self._require_success(converter)
                converter.check_languages(self.collected.tally)
        except IncompleteError as error:
            raise _with_report(error, self.report()) from error.__cause__
        finally:
            self._ended = time.monotonic()

    def _require_success(self, converter: Converter) -> None:
        supplied, failures = self.supplied, self.collected.failures
        if not failures:
            return
        causes = [converter.failures.get(key) for key in failures]
        is_only_absence = supplied.advice and len(failures) == supplied.to_download_again.files
        advice = (
            [] if is_only_absence else [describe_failures(failures, "source", self.report().sources_selected)]
        )
        advice += [supplied.advice, "The other sources are extracted." if self.collected.done else ""]
        if any(isinstance(cause, DamagedHere | BadAtOrigin) for cause in causes):
            advice.append(
                "The next run asks the origin about each damaged source, and replaces it if it differs."
            )
        elif not supplied.advice:
            advice.append("A rerun tries only those that failed.")
        if supplied.failures or any(isinstance(cause, BadAtOrigin) for cause in causes):
            advice.append("--allow-missing finishes without what the origin lacks or serves damaged.")
        error = IncompleteError(" ".join(filter(None, advice)))
        error.can_pass = not supplied.advice and any(
            supplied.failures_can_pass if key in supplied.failures else not isinstance(cause, BadAtOrigin)
            for key, cause in zip(failures, causes, strict=True)
        )
        raise error

    def report(self) -> Extraction:
        """Until every source has been tried, it counts only the documents that this run wrote."""
        supplied, converter, download = self.supplied, self._converter, self._download
        if self.has_tried_every_source:
            tally, extracted, failures = self.collected.tally, self.collected.written, self.collected.failures
            selected, skipped = supplied.selected or supplied.files.num_rows, self.collected.done - extracted
        else:
            tally, selected, skipped = converter.tally if converter else Tally(), self._selected, 0
            extracted, failures = tally.files, dict(download.failures if download else {})
            failures |= {key: str(error) for key, error in converter.failures.items()} if converter else {}
        return Extraction(
            recipe=self.part.recipe.hash,
            extractor=self.part.recipe.extractor,
            filters=self.part.recipe.options.describe(),
            location=self.outputs.store.location(self.outputs.folder),
            files_listed=supplied.about.get("files_listed") or (download.files_listed if download else 0),
            sources_selected=selected,
            sources_extracted=extracted,
            sources_skipped=skipped,
            sources_failed=len(failures),
            sources_missing=len(supplied.missing),
            sources_to_download_again=supplied.to_download_again.files,
            bytes_to_download_again=supplied.to_download_again.bytes,
            documents_kept=tally.languages.total(),
            documents_dropped=tally.dropped.total(),
            dropped_by_reason=dict(tally.dropped.most_common()),
            languages=dict(tally.languages.most_common()),
            bytes_stored=tally.bytes,
            seconds=round((self._ended or time.monotonic()) - self._started, 3),
            data_version=self.versions[0],
            content_version=self.versions[1],
            failures=failures,
            missing=dict(supplied.missing),
            download=download,
        )
