"""Extracting a snapshot's files, or a selection's as they are downloaded."""

import asyncio
import contextlib
import json
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from cc_dagster.core.concurrency import offload, run_together
from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.events import OnEvent, Progress
from cc_dagster.core.reports.download import Report
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import describe_failures
from cc_dagster.crawls.keys import CrawlSubset, crawl_subset_of
from cc_dagster.crawls.selection import Selection
from cc_dagster.documents.outputs import Output, Outputs
from cc_dagster.documents.pool import Pool, core_count
from cc_dagster.documents.recipe import make_recipe, no_language_data
from cc_dagster.mirror.fetching import fetch_into
from cc_dagster.mirror.job import Consumer
from cc_dagster.mirror.recorder import COMPACT_PATIENCE
from cc_dagster.mirror.run import PROGRESS_EVERY
from cc_dagster.store.base import Store
from cc_dagster.store.errors import storage_errors
from cc_dagster.store.layout import read_layout, require_layout
from cc_dagster.store.snapshot_files import (
    FILE_COLUMNS,
    SOURCES,
    latest_version,
    read_snapshot,
    write_snapshot,
)
from cc_dagster.transfer.failures import FileFailed

_ENOUGH_TO_TELL_NO_LANGUAGES = 10_000


class Extractor:
    """One run."""

    def __init__(
        self,
        store: Store,
        crawl_subset: CrawlSubset,
        languages: Sequence[str],
        min_length: int,
        emit: OnEvent,
    ) -> None:
        self._store, self._crawl_subset, self._emit = store, crawl_subset, emit
        self._recipe = make_recipe(crawl_subset, languages, min_length)
        self._outputs = Outputs(store, crawl_subset, self._recipe)
        self._pool = Pool()
        self._started = time.monotonic()
        self._results: dict[str, Output] = {}
        self._failures: dict[str, str] = {}
        self._languages: Counter[str] = Counter()
        self._dropped: Counter[str] = Counter()
        self._download: Report | None = None
        self._files_listed = self._selected = 0

    async def fetch_and_extract(
        self, selection: Selection, settings: Settings, discard: bool, *, dry_run: bool = False, **job: Any
    ) -> Extraction:
        consumer = Consumer(
            consume=self._extract,
            has_consumed=self._is_done,
            result_exists=self._outputs.exists,
            files_at_once=core_count() + 2,
        )
        with contextlib.closing(self._pool), storage_errors(self._store):
            await offload(self._outputs.load)
            try:
                job |= {"dry_run": dry_run, "consumer": consumer if discard else None}
                self._note(
                    await fetch_into(self._store, *self._crawl_subset, selection, settings, self._emit, **job)
                )
            except IncompleteError as error:
                if isinstance(error.report, Report):
                    self._note(error.report)
                    error.report = self._report()
                raise
            assert self._download
            return (
                self._report()
                if dry_run
                else await self.extract(self._download.data_version, files_listed=self._files_listed)
            )

    async def extract(
        self, version: str | None, *, files_listed: int = 0, dry_run: bool = False
    ) -> Extraction:
        """Extract the snapshot of this version, or the latest. `files_listed` may be newer than its own."""
        with contextlib.closing(self._pool), storage_errors(self._store):
            if self._download and not self._selected:  # a shard beyond the end of a short list
                return self._report()
            sources, about = await offload(self._read_sources, version)
            self._files_listed, self._selected = files_listed or about["files_listed"], len(sources)
            await offload(self._outputs.load)
            lacking = [source for source in sources if not self._take_finished(source)]
            if dry_run:
                return self._report()
            await offload(self._store.prepare)
            await self._extract_stored(lacking)
            await offload(lambda: self._outputs.index.compact(patience=COMPACT_PATIENCE))
            if self._failures:
                error = IncompleteError(
                    f"{describe_failures(self._failures, 'source', len(sources))} The others are extracted. "
                    "`cc-dagster verify` and then `fetch` restore a source; then extract again."
                )
                error.report = self._report()
                raise error
            self._require_language_data(1)
            return self._report(await offload(self._write_snapshot, sources, about))

    def _note(self, download: Report) -> None:
        self._download, self._failures = download, dict(download.failures)
        self._files_listed, self._selected = download.files_listed, download.files_selected

    def _read_sources(self, version: str | None) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        store, (crawl, subset) = self._store, self._crawl_subset
        require_layout(store, "tree", read_layout(store))
        if not (version := version or latest_version(store, self._crawl_subset)):
            raise InputError(
                f"{store.root} holds no complete download of {crawl} {subset}. Run `cc-dagster fetch {crawl} "
                f"{subset} DEST` first, or give a selection such as --sample 10."
            )
        files, about = read_snapshot(store, "tree", version)
        return [
            file for file in files.to_pylist() if crawl_subset_of(file["path"]) == self._crawl_subset
        ], about

    def _is_done(self, key: str, sha256: str) -> bool:
        with contextlib.suppress(FileFailed):
            return self._outputs.find(key, sha256) is not None
        return True  # its documents are damaged, which a new download would not mend

    def _take_finished(self, source: dict[str, Any]) -> bool:
        key = source["path"]
        try:
            if output := self._outputs.find(key, source["sha256"]):
                self._count(key, output)
        except FileFailed as failure:
            self._failures[key] = str(failure)
        return key in self._results or key in self._failures

    async def _extract_stored(self, sources: list[dict[str, Any]]) -> None:
        store, remaining = self._store, iter(sources)
        total_bytes, done_bytes, started = sum(source["size"] for source in sources), 0, time.monotonic()

        async def work() -> None:
            nonlocal done_bytes
            for source in remaining:
                key = source["path"]
                try:
                    if await offload(store.size, key) is None:
                        raise FileFailed("the source is missing: it was discarded or deleted")
                    with contextlib.ExitStack() as stack:
                        file = await offload(stack.enter_context, store.local_copy(key))
                        await self._extract(key, source["sha256"], file)
                except FileFailed as failure:
                    self._failures[key] = str(failure)
                done_bytes += source["size"]

        async def tick() -> None:
            while True:
                await asyncio.sleep(PROGRESS_EVERY)
                speed = done_bytes / (time.monotonic() - started)
                self._emit(
                    Progress(
                        stage="extract",
                        report=self._download or Report(files_selected=self._selected),
                        files_done=len(self._results) + len(self._failures),
                        bytes_per_second=speed,
                        seconds_left=(total_bytes - done_bytes) / speed if speed else None,
                        waiting=None,
                        transfers={},
                    )
                )

        await run_together(*(work() for _ in range(core_count() + 1)), chores=[tick()])

    async def _extract(self, key: str, sha256: str, source: Path) -> None:
        output = self._outputs.find(key, sha256) or await self._outputs.make(key, sha256, source, self._pool)
        self._count(key, output)
        self._require_language_data(_ENOUGH_TO_TELL_NO_LANGUAGES)
        if len(self._results) % 200 == 0:
            await offload(self._outputs.index.compact)

    def _count(self, key: str, output: Output) -> None:
        if key not in self._results:
            self._results[key] = output
            counts = json.loads(output.counts)
            self._languages.update(counts["languages"])
            self._dropped.update(counts["dropped"])

    def _require_language_data(self, documents_seen: int) -> None:
        saw_language = self._languages or self._dropped["other_language"] or self._dropped["too_short"]
        if self._dropped["no_language"] >= documents_seen and not saw_language:
            raise no_language_data(self._crawl_subset)

    def _write_snapshot(self, sources: list[dict[str, Any]], about: dict[str, Any]) -> str:
        outputs = [self._results[source["path"]] for source in sources]
        columns = {name: [getattr(output, name) for output in outputs] for name in FILE_COLUMNS}
        origins = [[{"path": source["path"], "sha256": source["sha256"]}] for source in sources]
        about = about | {
            "files_listed": self._files_listed,
            "recipe": self._recipe.record(),
            "source_data_version": about["data_version"],
        }
        return write_snapshot(
            self._store, "tree", pa.table(columns | {"sources": pa.array(origins, SOURCES)}), about
        )

    def _report(self, data_version: str | None = None) -> Extraction:
        skipped = len(self._results.keys() - self._outputs.extracted)
        return Extraction(
            recipe=self._recipe.hash,
            location=self._store.location(self._outputs.folder),
            files_listed=self._files_listed,
            sources_selected=self._selected,
            sources_extracted=len(self._results) - skipped,
            sources_skipped=skipped,
            sources_failed=len(self._failures),
            documents_kept=self._languages.total(),
            documents_dropped=self._dropped.total(),
            dropped_by_reason=dict(self._dropped.most_common()),
            languages=dict(self._languages.most_common()),
            bytes_stored=sum(output.size for output in self._results.values()),
            seconds=round(time.monotonic() - self._started, 3),
            data_version=data_version,
            failures=dict(self._failures),
            download=self._download,
        )
