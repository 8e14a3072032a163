"""Making one key present: by finding it done, adopting a file that is there, or downloading it."""

import contextlib
from pathlib import Path
from typing import Literal

from cc_dagster.core.concurrency import offload
from cc_dagster.core.events import FileDone
from cc_dagster.core.wording import printable
from cc_dagster.mirror.job import Consumer, Job
from cc_dagster.mirror.plan import Plan, is_settled
from cc_dagster.mirror.recorder import Recorder
from cc_dagster.store.manifest import Row, time_after
from cc_dagster.transfer.backoff import parse_http_date
from cc_dagster.transfer.checks import Hashes, ObjectVersion, check_download, check_format, has_magic
from cc_dagster.transfer.download import Checked, Download, ForeignStartRejected
from cc_dagster.transfer.failures import Damaged, FileFailed
from cc_dagster.transfer.origin import Origin
from cc_dagster.transfer.partial import Partial
from cc_dagster.transfer.retrying import Traffic

Outcome = Literal["downloaded", "adopted", "skipped"]

_TAIL_BYTES = 64


class FileTask:
    """Made and run while holding the key's lock."""

    def __init__(
        self, key: str, job: Job, plan: Plan, origin: Origin, traffic: Traffic, recorder: Recorder
    ) -> None:
        self._key, self._name = key, plan.name(key)
        self._job, self._store, self._recorder = job, job.store, recorder
        self._previous = plan.previous.get(key)
        self._guess = origin.guess
        self._may_be_strangers = False
        self._lookalike_sha256: str | None = None  # of a file that has the object's size and tail
        self.partial = Partial(job.store.partials, key)
        self._download = Download(origin, traffic, key, self.partial)
        self.failure: FileFailed | None = None
        self.size: int | None = None

    async def run(self) -> FileDone:
        try:
            return FileDone(path=self._key, outcome=await self._obtain())
        except FileFailed as failure:
            self.failure = failure
        error, previous = printable(self.failure, 500), self._previous
        row = Row(self._key, self._name, "failed")
        await self._record(previous if previous and previous.status == "failed" else row, error)
        return FileDone(path=self._key, outcome="failed", error=error)

    async def _obtain(self) -> Outcome:
        store, consumer = self._store, self._job.consumer
        size = store.size(self._name) if store.is_local else await offload(store.size, self._name)
        if size is not None:
            self._previous = row = await offload(self._recorder.current_row, self._key)
            if row and row.status == "complete" and row.size == size and is_settled(self._job, row):
                return "skipped"  # another process finished it after we planned
            if checked := await self._adopt(size):
                await self._finish(checked, "complete")
                return "adopted"
        elif consumer is not None and await offload(self._was_consumed_meanwhile, consumer):
            return "skipped"
        checked = await self._fetch()
        if size is None and consumer:
            try:
                await consumer.consume(self._key, checked.sha256, self.partial.path)
            except FileFailed:
                self.partial.clear()
                raise
            await self._finish(checked, "discarded")
        else:
            await offload(self._publish)
            await self._finish(checked, "complete")
        return "downloaded"

    def _was_consumed_meanwhile(self, consumer: Consumer) -> bool:
        row = self._recorder.current_row(self._key)
        if not row or not row.sha256 or row.status != "discarded" or row == self._previous:
            return False
        self._previous = row
        return consumer.result_exists(self._key, row.sha256)

    async def _adopt(self, size: int) -> Checked | None:
        """Check the file that is there. If it is the start of the object, stage a copy to continue."""
        if self.partial.size:
            return None  # an earlier run judged this file, and began its replacement
        start = await offload(lambda: next(self._store.blocks(self._name), b""))
        if not start or not has_magic(self._key, start):
            return None
        version, tail = self.partial.version, None  # noted by a run killed between publishing and recording
        if not version or version.size != size:
            version, tail = await self._download.peek(max(0, size - _TAIL_BYTES), size)
        return await offload(self._inspect, size, version, tail)

    def _inspect(self, size: int, version: ObjectVersion, tail: bytes | None) -> Checked | None:
        """`tail` is what the origin has where this file ends. It unmasks another sound file of equal size."""
        recorded = self._previous and self._previous.sha256
        with self._store.local_copy(self._name) as file:
            fits = tail is None or _tail_of(file, size) == tail
            if fits and size == version.size:
                hashes = Hashes.of_file(file, version)
                self._download.known_sha256 = self._lookalike_sha256 = hashes.sha256
                with contextlib.suppress(Damaged):
                    verified = check_download(self._key, file, version, hashes, recorded, self._guess)
                    trusted = verified == "etag" or recorded in (None, hashes.sha256)
                    if trusted and self._job.pinned.get(self._key, hashes.sha256) == hashes.sha256:
                        return Checked(version, hashes.sha256, verified)
            elif fits and version.size and size < version.size:
                self.partial.copy_from(file, version)
            has_our_footer = self._key.endswith(".parquet") and tail and self._lookalike_sha256
            if self._job.layout != "tree" and not recorded and not has_our_footer:
                with contextlib.suppress(Damaged):
                    check_format(self._key, file)
                    self._may_be_strangers = True
        return None

    async def _fetch(self) -> Checked:
        checked, continues_it = None, self.partial.foreign
        if continues_it or self._lookalike_sha256 or not self._may_be_strangers:
            with contextlib.suppress(ForeignStartRejected):
                checked = await self._download.run()
        if self._may_be_strangers and not (
            checked and (continues_it or checked.sha256 == self._lookalike_sha256)
        ):
            self.partial.clear()
            raise FileFailed(
                f"{self._name} looks sound, but is not this key's, so it may be another key's file. "
                "It was left as it is. Move it away, or choose another destination"
            )
        checked = checked or await self._download.run()
        if (wanted := self._job.pinned.get(self._key, checked.sha256)) != checked.sha256:
            self.partial.clear()
            raise FileFailed(f"its sha256 at the origin is {checked.sha256}, and the snapshot has {wanted}")
        return checked

    def _publish(self) -> None:
        try:
            self._store.publish(self.partial.path, self._name)
        except (IsADirectoryError, NotADirectoryError, FileExistsError) as error:
            raise FileFailed(f"something else is in the way of its name: {error}. Move that away") from None

    async def _finish(self, checked: Checked, status: Literal["complete", "discarded"]) -> None:
        version, self.size = checked.version, checked.version.size
        modified = parse_http_date(version.last_modified)
        micros = None if modified is None else int(modified * 1e6)
        await self._record(
            Row(
                self._key,
                self._name,
                status,
                version.size,
                checked.sha256,
                version.etag,
                micros,
                checked.verified,
            )
        )
        self.partial.clear()

    async def _record(self, row: Row, error: str | None = None) -> None:
        retrier = self._download.retrier
        await self._recorder.record(
            row._replace(
                attempts=retrier.attempts,
                backoff_seconds=retrier.backoff_seconds,
                error=error,
                finished_at=time_after(self._previous),
                run_id=self._job.run_id,
            )
        )


def _tail_of(file: Path, size: int) -> bytes:
    with file.open("rb") as stream:
        stream.seek(max(0, size - _TAIL_BYTES))
        return stream.read()
