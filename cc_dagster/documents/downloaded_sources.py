"""The supplier that downloads its sources, and can discard each as soon as it is converted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cc_dagster.core.concurrency import offload
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import redact
from cc_dagster.crawls.selection import Selection, select, selection_record
from cc_dagster.documents.converter import Converter
from cc_dagster.documents.supply import (
    Amount,
    Supplied,
    damaged_at_origin,
    discarding,
    download_what_can_be_had,
    held_files,
    manifest_of,
    mark_damaged_sources,
    mend_others,
    without,
)
from cc_dagster.mirror.fetching import list_files
from cc_dagster.mirror.job import Job
from cc_dagster.store.manifest import rows_of


@dataclass(frozen=True, kw_only=True)
class DownloadedSources:
    """The selected files of a crawl, or with `is_own_list` the keys in `listed`, which a user brought."""

    settings: Settings
    run_id: str
    selection: Selection = field(default_factory=Selection)
    discard: bool = False
    allow_missing: bool = False
    listed: Sequence[str] | None = None  # None asks the origin for the crawl's list
    is_own_list: bool = False
    pinned: Mapping[str, str] = field(default_factory=dict)
    writes_snapshot: bool = True

    async def supply(self, converter: Converter, emit: OnEvent) -> Supplied:
        listed = self.listed or await list_files(*converter.crawl_subset, self.settings, emit)
        keys = await offload(select, listed, self.selection)
        await converter.survey(keys)
        again = await offload(_discarded_but_needed, converter, keys)
        if again.files:
            verb = "would" if converter.dry_run else "will"
            emit(Notice(f"This recipe lacks the documents of {again}, which {verb} be downloaded again."))
        job = self._job(converter, listed)
        report, can_pass = await download_what_can_be_had(job, self.settings, emit, dry_run=converter.dry_run)
        files = without(await offload(held_files, converter, keys), {*report.failures, *report.missing})
        try:
            await converter.convert_stored(files)
        finally:
            await offload(mark_damaged_sources, converter)
        if not self.selection.shard:
            await mend_others(converter, keys, self.settings, emit, self.run_id)
        about = {
            "origin": redact(self.settings.base_url),
            "crawl": None if self.is_own_list else converter.crawl_subset.crawl,
            "subset": None if self.is_own_list else converter.crawl_subset.subset,
            "selection": selection_record(self.selection),
            "files_listed": len(listed),
            "source_data_version": report.data_version,
        }
        return Supplied(
            files=files,
            about=about,
            selected=len(keys),
            failures=report.failures,
            failures_can_pass=can_pass,
            missing={**report.missing, **(damaged_at_origin(converter) if self.allow_missing else {})},
            download=report,
            to_download_again=again,
        )

    def _job(self, converter: Converter, listed: Sequence[str]) -> Job:
        return Job(
            store=converter.store,
            listed=listed,
            selection=self.selection,
            crawl_subset=None if self.is_own_list else converter.crawl_subset,
            pinned=self.pinned,
            consumer=discarding(converter) if self.discard else None,
            writes_snapshot=self.writes_snapshot,
            allow_missing=self.allow_missing,
            run_id=self.run_id,
        )


def _discarded_but_needed(converter: Converter, keys: Sequence[str]) -> Amount:
    rows = (row for batch in manifest_of(converter).batches_of(keys) for row in rows_of(batch))
    return Amount.of(
        [
            row.size
            for row in rows
            if row.status == "discarded" and not converter.has(row.path, row.sha256 or "")
        ]
    )
