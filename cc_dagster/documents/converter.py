"""The end of the queue: workers turn each source into a file, and the writer makes that durable."""

import asyncio
import contextlib
import uuid
from collections.abc import Callable
from pathlib import Path

from cc_dagster.core.concurrency import hold_lock, offload
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.workers import WorkerDied, Workers
from cc_dagster.documents.extracted import Extracted
from cc_dagster.documents.reading.convert import ChangedSource, convert
from cc_dagster.documents.reading.text import Captures
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.stored_sites import store_sites
from cc_dagster.mirror.order import Delivery
from cc_dagster.sources.examining import describe_new
from cc_dagster.sources.manifest import Output, Source
from cc_dagster.sources.records import DamagedSource
from cc_dagster.transfer.failures import BadAtOrigin, FileFailed

_COMPACT_EVERY = 200
_MOST_FAILURES_IN_A_ROW = 20  # a failed source stays on the disk, so they must not pile up without end


class DamagedHere(FileFailed):
    """The source has changed since it was downloaded."""


class Converter:
    """`captures` is asked in a thread for each key. `check` sees each new file, and may raise to stop."""

    def __init__(
        self,
        extracted: Extracted,
        recipe: Recipe,
        workers: Workers,
        captures: Callable[[str], Captures],
        check: Callable[[Source, Output], None],
    ) -> None:
        self._extracted = extracted
        self._store = extracted.store
        self._recipe = recipe
        self._workers = workers
        self._captures = captures
        self._check = check
        self._failures_in_a_row = 0

    async def drain(self, queue: asyncio.Queue[Delivery]) -> None:
        """Takes deliveries until it is cancelled. Several of these run side by side."""
        while True:
            key, sha256, file, receipt = await queue.get()
            failure = await self._try(Source(key, sha256), file)
            if not receipt.cancelled():
                receipt.set_result(failure)
            queue.task_done()

    async def _try(self, source: Source, file: Path | None) -> FileFailed | None:
        failures = self._extracted.failures
        if file is None and await offload(self._store.size, source.key) is None:
            failures[source.key] = FileFailed("the source is missing: it was discarded or deleted")
            return failures[source.key]
        try:
            await self._convert(source, file)
        except FileFailed as failure:
            failures[source.key] = failure
            self._stop_if_all_fail(source.key, failure)
            return failure
        failures.pop(source.key, None)
        self._failures_in_a_row = 0
        return None

    async def _convert(self, source: Source, file: Path | None) -> None:
        async with hold_lock(self._store.lock("documents", source.identity)):
            if await self._extracted.adopt(source):
                return
            with contextlib.ExitStack() as stack:
                local = contextlib.nullcontext(file) if file else self._store.local_copy(source.key)
                output = await self._write(source, await offload(stack.enter_context, local))
            await self._extracted.record_written(output)
        self._check(source, output)
        if self._extracted.counts.files % _COMPACT_EVERY == 0:
            await offload(lambda: self._extracted.outputs.index.compact(patience=0))

    async def _write(self, source: Source, file: Path) -> Output:
        store = self._store
        path = self._extracted.outputs.path(source)
        captures = await offload(self._captures, source.key)
        if not self._extracted.counts.files:
            await offload(store_sites, self._extracted.outputs, self._recipe)
        for leftover in store.partials.glob(f"{source.identity}-*.parquet"):
            leftover.unlink(missing_ok=True)
        # A name of its own, as a killed run's worker may still be writing.
        staged = store.partials / f"{source.identity}-{uuid.uuid4().hex[:8]}.parquet"
        try:
            await self._workers.run(convert, *source, file, self._recipe, captures, staged)
            output = await offload(describe_new, staged, path, self._extracted.lost.get(source.identity))
            await offload(store.publish, staged, path)
        except ChangedSource as error:
            raise DamagedHere(f"damaged source: {error}") from None
        except DamagedSource as error:
            raise BadAtOrigin(f"damaged source: {error}") from None
        except WorkerDied as error:
            raise FileFailed(f"{error}; --workers 1 needs the least") from None
        finally:
            staged.unlink(missing_ok=True)
        return output

    def _stop_if_all_fail(self, key: str, failure: FileFailed) -> None:
        self._failures_in_a_row += not isinstance(failure, DamagedHere | BadAtOrigin)
        if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            raise IncompleteError(
                f"Stopped: {_MOST_FAILURES_IN_A_ROW} sources in a row failed, such as {key}: {failure}."
            )
