"""Making a version of the rows that the steps have chosen: its data files, its card and its lock file."""

import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.files import file_sha256
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import plural
from cc_dagster.corpora.changes import Comparison, UnreadableFile, keep_outline
from cc_dagster.corpora.holdings import FINDERS
from cc_dagster.corpora.output.card import write_card
from cc_dagster.corpora.output.choice import Choice
from cc_dagster.corpora.output.libraries import deciding_libraries, other_version, rules_of
from cc_dagster.corpora.output.lock import Lock, lists_of_pages, read_lock
from cc_dagster.corpora.output.writer import read_back
from cc_dagster.corpora.steps.step import Instructions, Step
from cc_dagster.corpora.versions import CARD, LOCK, NOTHING, Latest, VersionRecord
from cc_dagster.corpora.work.cache import DamagedPack
from cc_dagster.corpora.work.share import Share
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.inventory.graph import Inventory
from cc_dagster.inventory.holding import StoredFile
from cc_dagster.jobs.takedowns import read_takedowns


class Publisher:
    """Publishes a choice, but in a rebuild only as the lock file's version. `steps` are all, on or off."""

    def __init__(
        self, share: Share, instructions: Instructions, steps: Sequence[Step], choice: Choice
    ) -> None:
        self._share = share
        self._store = share.store
        self._versions = share.versions
        self._instructions = instructions
        self._expected = instructions.lock
        self._all_steps = steps
        self._steps = [step for step in steps if step.is_on]
        self._choice = choice
        self._staged = share.versions.staged(choice.picks)

    async def publish(self, write_files: Callable[[], Awaitable[None]], emit: OnEvent) -> Corpus:
        """`write_files` stages the data files. It is not called if the last build kept the same rows."""
        versions = self._versions
        picks = self._choice.picks
        earlier = await offload(versions.builds_so_far)
        version = await offload(versions.whole_version_of, picks)
        stored: list[StoredFile] = []
        if not version:
            await write_files()
            version, stored = await offload(self._read_back)
        await offload(self._check, version)
        is_new = not await offload(versions.is_whole, version)
        if is_new:
            self._share.meter.begin("publishing", len(stored) + 2, "files")
            await offload(self._publish, version, stored)
        changes = await offload(self._count_changes, earlier[-1], version) if earlier else {}
        await offload(versions.mark_latest, Latest(version, picks, earlier, self._instructions.safeguards))
        await offload(versions.clear_work)
        if not is_new and not await offload(self._is_described, version):
            emit(
                Notice(
                    "An earlier build arrived at the same rows, so the card and the lock file still give its "
                    "steps and its coverage of robots.txt. For new ones, build under another name."
                )
            )
        record = await offload(versions.read, version)
        assert record
        return replace(self._located(version, record.data_files), is_new=is_new, **changes)

    def _count_changes(self, earlier: str, version: str) -> dict[str, Any]:
        """Those fields of the report. There are none if the earlier version cannot be read."""
        name = self._versions.name
        comparison = Comparison(self._store, name, earlier, version)
        self._share.meter.begin("comparing with the last build", 1, "steps")
        with contextlib.suppress(UnreadableFile):
            if earlier not in (NOTHING, version) and comparison.is_possible:
                keep_outline(self._store, name, earlier)
                keep_outline(self._store, name, version)
            if comparison.is_possible:
                return {f"pages_{kind}": count for kind, count in comparison.counts().items()}
        return {}

    def _read_back(self) -> tuple[str, list[StoredFile]]:
        files = self._choice.files
        meter = self._share.meter
        meter.begin("checking", len(files), "files")
        try:
            return read_back(
                self._store, self._staged, files, list(self._choice.report.by_split), meter.advance
            )
        except FileNotFoundError:
            raise DamagedPack(f"A file in {self._store.location(self._staged)}") from None

    def _check(self, version: str) -> None:
        if not self._expected or version == self._expected.version:
            return
        self._versions.clear_work()
        self._versions.mark_begun()  # the ledger stays, and can show where the two differ
        # The user's filters may not be what their names promise.
        for shelf in (shelf for step in self._steps for shelf in step.memories.values()):
            for folder in self._share.inputs.folders:
                self._store.delete(self._store.list(shelf.folder_for(folder)))
        error = other_version(self._expected, version, self._share.inputs)
        if read_takedowns(self._store):
            raise InputError(f"The lock file may need a page that is taken down in this destination. {error}")
        raise error

    def _publish(self, version: str, stored: Sequence[StoredFile]) -> None:
        folder = self._versions.folder(version)

        def stage(name: str, write: Callable[[Path], object]) -> StoredFile:
            with self._versions.temporary_file() as file:
                write(file)
                described = StoredFile(f"{folder}/{name}", file.stat().st_size, file_sha256(file))
                self._store.publish(file, f"{self._staged}/{name}")
            return described

        data_files = [file._replace(path=f"{folder}/{file.path}") for file in stored]
        report = self._located(version, data_files)
        names = defaultdict(list)
        for planned in self._choice.files:
            names[planned.split].append(planned.name)
        lock = self._lock(version)
        card = write_card(report, lock, self._all_steps, names).encode()
        record = VersionRecord(
            files=[stage(CARD, lambda file: file.write_bytes(card)), *data_files, stage(LOCK, lock.write)],
            rows=report.documents_kept,
            description=f"{plural(len(report.crawls), 'crawl')}; "
            f"steps: {', '.join(report.dropped_by_step) or 'none'}",
            built_from=self._share.inputs.folders,
        )
        self._versions.publish(version, self._staged, record, self._share.meter.advance)

    @cached_property
    def _of_steps(self) -> dict[str, Any]:
        """The fields of the lock file that steps fill."""
        filled = (step.for_lock(self._store, self._choice.notes) for step in self._steps)
        return {name: value for fields in filled for name, value in fields.items()}

    def _lock(self, version: str) -> Lock:
        inputs = self._share.inputs
        options = self._instructions.options
        return Lock(
            version=version,
            inputs=inputs.with_sites(self._store, self._expected.inputs if self._expected else None),
            pages=lists_of_pages(Inventory(self._store, "tree", FINDERS), inputs, self._expected),
            where=options.where,
            filters=[*options.filters],
            dedup=options.dedup,
            optional_steps=options.optional(),
            rules=rules_of(self._steps),
            written_by=deciding_libraries(self._steps, inputs),
            needs=Exclusions.from_text(self._choice.notes["needs"]),
            **self._of_steps,
        )

    def _is_described(self, version: str) -> bool:
        """Whether the version's lock file has this build's optional steps. `verify` finds a damaged one."""
        path = f"{self._versions.folder(version)}/{LOCK}"
        with contextlib.suppress(InputError), self._store.local_copy(path) as file:
            lock = read_lock(file)
            robots = self._of_steps.get("robots")
            is_as_covered = (lock.robots and lock.robots[1:3]) == (robots and robots[1:3])
            return is_as_covered and lock.optional_steps == self._instructions.options.optional()
        return True

    def _located(self, version: str, data_files: Sequence[StoredFile]) -> Corpus:
        folder = self._versions.folder(version)
        return replace(
            self._choice.report,
            data_version=version,
            location=self._store.location(folder),
            locations=[self._store.location(file.path) for file in data_files],
            bytes_stored=sum(file.size for file in data_files),
            lock_file=self._store.location(f"{folder}/{LOCK}"),
        )
