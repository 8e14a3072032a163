"""Making one key present: by finding it done, adopting a file that is there, or downloading it."""

import copy
from dataclasses import replace
from typing import Literal

import filelock

from cc_dagster.core.concurrency import acquire_lock, offload
from cc_dagster.core.events import FileDone
from cc_dagster.core.wording import printable
from cc_dagster.mirror.adoption import (
    TAIL_BYTES,
    Adopt,
    Continue,
    Evidence,
    RefuseUnlessEqual,
    Replace,
    Verdict,
    judge,
)
from cc_dagster.mirror.order import DownloadOrder, Handover
from cc_dagster.mirror.plan import DownloadPlan, is_settled
from cc_dagster.mirror.recorder import Recorder
from cc_dagster.store.manifest import Row, time_after
from cc_dagster.transfer.backoff import parse_http_date
from cc_dagster.transfer.checks import has_magic
from cc_dagster.transfer.download import Checked, Download, ForeignStartRejected
from cc_dagster.transfer.failures import FileFailed, Retryable
from cc_dagster.transfer.origin import Origin
from cc_dagster.transfer.partial import Partial, StagedFileLost
from cc_dagster.transfer.retrying import Traffic

HowObtained = Literal["downloaded", "adopted", "skipped"]


class FileTask:
    """Makes one key present, and records the result. It is made and run under the key's lock."""

    def __init__(
        self,
        key: str,
        order: DownloadOrder,
        plan: DownloadPlan,
        origin: Origin,
        traffic: Traffic,
        recorder: Recorder,
    ) -> None:
        self._key = key
        self._name = plan.name(key)
        self._order = order
        self._store = order.store
        self._recorder = recorder
        self._previous = plan.previous.get(key)
        self.partial = Partial(order.store.partials, key)
        self._download = Download(origin, traffic, key, self.partial)
        self.failure: FileFailed | None = None
        self.size: int | None = None

    async def run(self, lock: filelock.BaseFileLock) -> FileDone:
        """`lock` is the key's lock, which the caller holds."""
        try:
            return FileDone(path=self._key, outcome=await self._obtain_despite_cleaners(lock))
        except FileFailed as failure:
            self.failure = failure
        error = printable(self.failure, 500)
        previous = self._previous
        row = Row(self._key, self._name, "failed")
        await self._record(previous if previous and previous.status == "failed" else row, error)
        return FileDone(path=self._key, outcome="failed", error=error)

    async def _obtain_despite_cleaners(self, lock: filelock.BaseFileLock) -> HowObtained:
        """Starts again whenever the partial file turns out to have been deleted or changed."""
        while True:
            try:
                return await self._obtain()
            except StagedFileLost:
                pass
            except FileNotFoundError:
                if not self.partial.size or self.partial.is_intact():
                    raise
            finally:
                self._download.close()
            lock.release()  # if its file was deleted too, another process may have the key by now
            await acquire_lock(lock)
            self.partial.clear()
            lost = f"something deleted or changed {self.partial.path} during the download"
            await self._download.retrier.wait_after(Retryable("staged_file_lost", lost))

    async def _obtain(self) -> HowObtained:
        store = self._store
        handover = self._order.handover
        size = store.size(self._name) if store.is_local else await offload(store.size, self._name)
        verdict: Verdict = Replace()
        if size is not None:
            self._previous = row = await offload(self._recorder.current_row, self._key)
            if row and row.status == "complete" and row.size == size and is_settled(self._order, row):
                return "skipped"  # another process finished it after we planned
            verdict = await self._judge(size)
        elif handover is not None and await offload(self._was_taken_meanwhile, handover):
            return "skipped"
        if isinstance(verdict, Adopt):
            if await self._may_adopt(verdict.checked):
                await self._finish(verdict.checked, "complete")
                return "adopted"
            verdict = verdict.otherwise
        await self._drop_outdated_copy()
        checked = await self._fetch(verdict)
        wanted = self._order.pinned.get(self._key, checked.sha256)
        if wanted != checked.sha256:
            self.partial.clear()
            raise FileFailed(f"its sha256 at the origin is {checked.sha256}, and the snapshot has {wanted}")
        if size is None and handover:
            await self._hand_to(handover, checked)
            await self._finish(checked, "discarded")
        else:
            await offload(self._publish)
            await self._finish(checked, "complete")
        return "downloaded"

    def _was_taken_meanwhile(self, handover: Handover) -> bool:
        """Whether another process has downloaded and discarded the key since we planned."""
        row = self._recorder.current_row(self._key)
        if not row or not row.sha256 or row.status != "discarded" or row == self._previous:
            return False
        handover.taken_by_others.append((self._key, row.sha256))
        return True

    async def _judge(self, size: int) -> Verdict:
        """The verdict on the file that is already there."""
        if self.partial.size:
            return Replace()  # an earlier run judged this file, and began its replacement
        start = await offload(lambda: next(self._store.blocks(self._name), b""))
        if not start or not has_magic(self._key, start):
            return Replace()
        version, tail = self.partial.version, None  # noted by a run killed between publishing and recording
        if not version or version.size != size:
            version, tail = await self._download.peek(max(0, size - TAIL_BYTES), size)
        evidence = Evidence(
            key=self._key,
            version=version,
            tail=tail,
            recorded_sha256=self._previous.sha256 if self._previous else None,
            pinned_sha256=self._order.pinned.get(self._key),
            name_is_unique=self._order.layout == "tree",
        )

        def judge_local_copy() -> Verdict:
            with self._store.local_copy(self._name) as file:
                return judge(file, size, evidence, self.partial)

        return await offload(judge_local_copy)

    async def _may_adopt(self, checked: Checked) -> bool:
        was_verified_before = self._previous and self._previous.sha256 == checked.sha256
        return bool(was_verified_before) or await self._download.is_beyond_doubt(checked)

    async def _drop_outdated_copy(self) -> None:
        """A whole download that could not be used is kept, but the origin may have mended its copy since."""
        held = self.partial.version
        if held and held.size == self.partial.size and self._previous and self._previous.status == "failed":
            version, _ = await self._download.peek(0, 1)
            if not (held.is_identified and held.matches(version)):
                self.partial.clear()

    async def _fetch(self, verdict: Continue | Replace | RefuseUnlessEqual) -> Checked:
        download = self._download
        match verdict:
            case Continue(otherwise):
                try:
                    return await download.run()
                except ForeignStartRejected:
                    return await self._fetch(replace(otherwise, sha256=download.known_sha256))
            case Replace(sha256):
                download.known_sha256 = sha256
                try:
                    return await download.run()
                except ForeignStartRejected:  # it was staged by an earlier run
                    return await download.run()
            case RefuseUnlessEqual(sha256):
                download.known_sha256 = sha256
                checked = await download.run() if sha256 else None
                if checked and checked.sha256 == sha256:
                    return checked
                self.partial.clear()
                raise FileFailed(
                    f"{self._name} looks sound, but is not this key's, so it may be another key's file. "
                    "It was left as it is. Move it away, or choose another destination"
                )

    async def _hand_to(self, handover: Handover, checked: Checked) -> None:
        """On failure the download stays staged, so that trying again costs no second one."""
        self.partial.require_intact()
        failure = await handover.lend(self._key, checked.sha256, self.partial.path)
        if failure:
            self.partial.require_intact()
            raise copy.copy(failure)  # a traceback on the original would keep this download in memory

    def _publish(self) -> None:
        self.partial.require_intact()
        try:
            self._store.publish(self.partial.path, self._name)
        except (IsADirectoryError, NotADirectoryError, FileExistsError) as error:
            raise FileFailed(f"something else is in the way of its name: {error}. Move that away") from None
        except OSError:
            self.partial.require_intact()
            raise
        if self._store.is_local and self._store.size(self._name) != self.partial.size:
            self._store.delete([self._name])  # it was changed while it was being synced
            raise StagedFileLost

    async def _finish(self, checked: Checked, status: Literal["complete", "discarded"]) -> None:
        version = checked.version
        self.size = checked.version.size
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
                run_id=self._order.run_id,
            )
        )
