"""The middle of an extraction: it takes sources from a supplier, and makes their documents durable."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from cc_dagster.core.concurrency import hold_lock, offload, run_together
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.events import PROGRESS_EVERY, Notice, OnEvent, Progress
from cc_dagster.core.reports.download import Report
from cc_dagster.core.wording import plural
from cc_dagster.core.workers import WorkerDied, Workers
from cc_dagster.documents.convert import ChangedSource, convert
from cc_dagster.documents.examining import Examiner, describe_new
from cc_dagster.documents.index import Output, Source, stem_and_identity
from cc_dagster.documents.outputs import Outputs, stem_of
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.records import DamagedSource
from cc_dagster.documents.tally import LanguageWatch, Tally
from cc_dagster.documents.text import Captures
from cc_dagster.store.formats import BATCH_ROWS
from cc_dagster.transfer.failures import BadAtOrigin, FileFailed

T = TypeVar("T")

_COMPACT_EVERY = 200
_MOST_FAILURES_IN_A_ROW = 20  # a failed source stays on the disk, so they must not pile up without end
_MANY_TO_EXAMINE = 50


class DamagedHere(FileFailed):
    """The source has changed since it was downloaded."""


class Converter:
    """Converts the sources of one crawl and subset with one recipe. A dry run only looks.

    `on_output` sees each file that is written, and can stop the run by raising.
    """

    def __init__(
        self,
        outputs: Outputs,
        recipe: Recipe,
        workers: Workers,
        emit: OnEvent,
        *,
        dry_run: bool = False,
        on_output: Callable[[Source, Output], None] | None = None,
    ) -> None:
        self.store, self.crawl_subset = outputs.store, outputs.crawl_subset
        self.outputs, self.recipe, self.dry_run = outputs, recipe, dry_run
        self._workers, self._emit, self._on_output = workers, emit, on_output
        self._examiner = Examiner(outputs)
        self._watch = LanguageWatch(outputs.crawl_subset, recipe, emit)
        self._done: set[str] = set()  # identities
        self._failures_in_a_row = 0
        self.lost: dict[str, Output] = {}  # by identity: documents that were written, and are damaged or gone
        self.written: set[str] = set()  # identities
        self.failures: dict[str, FileFailed] = {}  # by key
        self.tally = Tally()  # of the files that this run wrote
        self.files_at_once, self.last_work_at = workers.count + 2, workers.last_work_at

    async def survey(self, keys: Iterable[str]) -> None:
        """Learn which documents are there. Suppliers call this first, with the keys that they may supply."""
        unrecorded = await offload(self._read_index)
        if self.dry_run:
            self._done.update(stem_and_identity(path)[1] for path in unrecorded)
            return
        stems = set(map(stem_of, keys)) if unrecorded else set()
        wanted = [path for path in unrecorded if stem_and_identity(path)[0] in stems]
        if len(wanted) >= _MANY_TO_EXAMINE:
            self._emit(Notice(f"Reading {plural(len(wanted), 'documents file')} once, to record their rows."))

        async def examine(path: str) -> None:
            await self._record(await offload(self._examiner.examine, path, unrecorded[path]))

        await self._work_through(dict.fromkeys(wanted, 0), len(wanted), examine)

    def has(self, key: str, sha256: str) -> bool:
        """Whether a source's documents are there, as far as this run knows."""
        return Source(key, sha256).identity in self._done

    def has_by_now(self, key: str, sha256: str) -> bool:
        """Like `has`, but it also looks for what another process has written since the survey."""
        source = Source(key, sha256)
        if source.identity not in self.lost and self.store.size(self.outputs.path(source)) is not None:
            self._done.add(source.identity)
        return source.identity in self._done

    def lacking(self, files: pa.Table) -> dict[Source, int]:
        """The size of each source in the table that has no documents yet."""
        return {source: size for source, size in sources_in(files) if source.identity not in self._done}

    async def convert(self, key: str, sha256: str, file: Path, captures: Captures | None = None) -> None:
        """Returns once the source's documents are durable. Raises FileFailed, and notes it in `failures`."""
        source = Source(key, sha256)
        try:
            async with hold_lock(self.store.lock("documents", source.identity)):
                if not await self._adopt(source):
                    await self._write(source, file, captures or {})
        except FileFailed as failure:
            self._note_failure(key, failure)
            raise
        self.failures.pop(key, None)
        self._failures_in_a_row = 0

    async def convert_stored(
        self, files: pa.Table, captures: Callable[[str], Captures] | None = None
    ) -> None:
        """Convert those of the destination's files that lack documents. Failures go to `failures`.

        `files` has the columns path, size and sha256. `captures` is asked, in a thread, for each path.
        """
        lacking = await offload(self.lacking, files)
        await self.convert_sources(lacking, files.num_rows, captures)

    async def convert_sources(
        self, sizes: Mapping[Source, int], selected: int, captures: Callable[[str], Captures] | None = None
    ) -> None:
        async def convert_one(source: Source) -> None:
            with contextlib.suppress(FileFailed):
                await self._convert_stored(source, captures)

        if not self.dry_run:
            await self._work_through(sizes, selected, convert_one)

    async def _work_through(
        self, sizes: Mapping[T, int], selected: int, handle: Callable[[T], Awaitable[None]]
    ) -> None:
        """Handle a few items at a time, and send progress. Of `selected` items, only these are left."""
        if not sizes:
            return
        await offload(self.store.prepare)
        remaining, started = iter(sizes), time.time()
        files_done, bytes_done, last_done_at = selected - len(sizes), 0, started

        async def work() -> None:
            nonlocal files_done, bytes_done, last_done_at
            for item in remaining:
                await handle(item)
                files_done, bytes_done, last_done_at = files_done + 1, bytes_done + sizes[item], time.time()

        async def tick() -> None:
            total = sum(sizes.values())
            while True:
                speed = bytes_done / max(time.time() - started, 1e-3)
                self._emit(
                    Progress(
                        stage="extract",
                        report=Report(files_selected=selected),
                        files_done=files_done,
                        bytes_per_second=speed,
                        seconds_left=(total - bytes_done) / speed if speed else None,
                        waiting=None,
                        transfers={},
                        last_progress_at=max(last_done_at, self.last_work_at()),
                    )
                )
                await asyncio.sleep(PROGRESS_EVERY)

        await run_together(*(work() for _ in range(self._workers.count + 1)), chores=[tick()])

    def _read_index(self) -> dict[str, Output | None]:
        """Returns the files that must be read before they count as done, with any row that they have."""
        unrecorded: dict[str, Output | None] = {}
        for entry in self.outputs.entries():
            if not (row := entry.row):
                unrecorded[entry.path] = None
            elif not entry.sound_row:
                self.lost[row.identity] = row._replace(counts=row.counts if row.is_marked_damaged else "{}")
            elif row.has_digest:
                self._done.add(row.identity)
            else:
                unrecorded[row.path] = row._replace(counts="{}")
        return unrecorded

    async def _convert_stored(self, source: Source, captures: Callable[[str], Captures] | None) -> None:
        if await offload(self.store.size, source.key) is None:
            self.failures[source.key] = FileFailed("the source is missing: it was discarded or deleted")
            return
        with contextlib.ExitStack() as stack:
            file = await offload(stack.enter_context, self.store.local_copy(source.key))
            await self.convert(*source, file, await offload(captures, source.key) if captures else None)

    async def _adopt(self, source: Source) -> bool:
        """Take over a sound file that another process has written meanwhile."""
        path = self.outputs.path(source)
        is_new = source.identity not in self._done and source.identity not in self.lost
        if is_new and await offload(self.store.size, path) is not None:
            await self._record(await offload(self._examiner.examine, path, None))
        return source.identity in self._done

    async def _write(self, source: Source, file: Path, captures: Captures) -> None:
        store, path = self.store, self.outputs.path(source)
        for leftover in store.partials.glob(f"{source.identity}-*.parquet"):
            leftover.unlink(missing_ok=True)
        # A name of its own, as a killed run's worker may still be writing.
        staged = store.partials / f"{source.identity}-{uuid.uuid4().hex[:8]}.parquet"
        try:
            await self._workers.run(convert, *source, file, self.recipe, captures, staged)
            output = await offload(describe_new, staged, path, self.lost.get(source.identity))
            await offload(store.publish, staged, path)
        except ChangedSource as error:
            raise DamagedHere(f"damaged source: {error}") from None
        except DamagedSource as error:
            raise BadAtOrigin(f"damaged source: {error}") from None
        except WorkerDied as error:
            raise FileFailed(f"{error}; --workers 1 needs the least") from None
        finally:
            staged.unlink(missing_ok=True)
        await self._record(output)
        self.written.add(source.identity)
        self.tally.add(output)
        if self._on_output:
            self._on_output(source, output)
        self._watch.check_so_far(self.tally)
        if len(self.written) % _COMPACT_EVERY == 0:
            await offload(lambda: self.outputs.index.compact(patience=0))

    async def _record(self, output: Output) -> None:
        await offload(self.outputs.index.append, [output])
        if output.is_marked_damaged:
            self.lost[output.identity] = output
        else:
            self.lost.pop(output.identity, None)
            self._done.add(output.identity)

    def _note_failure(self, key: str, failure: FileFailed) -> None:
        self.failures[key] = failure
        self._failures_in_a_row += not isinstance(failure, DamagedHere | BadAtOrigin)
        if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            raise IncompleteError(
                f"Stopped: {_MOST_FAILURES_IN_A_ROW} sources in a row failed, such as {key}: {failure}."
            )

    def check_languages(self, whole: Tally) -> None:
        self._watch.check_whole(whole)


def sources_in(files: pa.Table) -> Iterator[tuple[Source, int]]:
    """Each row's source and size."""
    for batch in files.to_batches(BATCH_ROWS):
        columns = (batch[name].to_pylist() for name in ("path", "sha256", "size"))
        yield from ((Source(key, sha256), size) for key, sha256, size in zip(*columns, strict=True))
