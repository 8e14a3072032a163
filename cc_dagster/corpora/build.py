"""One build of a corpus: the choice of rows, the files, and the version."""

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from cc_dagster.core.concurrency import hold_lock, offload
from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.files import file_sha256
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import plural
from cc_dagster.corpora.boilerplate import RULES
from cc_dagster.corpora.card import write_card
from cc_dagster.corpora.choice import Choice
from cc_dagster.corpora.choosing import choose_rows
from cc_dagster.corpora.libraries import deciding_libraries, other_version
from cc_dagster.corpora.lock import Lock, lists_of_pages, read_lock
from cc_dagster.corpora.minhash import ALGORITHM
from cc_dagster.corpora.packs import DamagedPack, read_pack
from cc_dagster.corpora.splits import TRAIN
from cc_dagster.corpora.stages import Stages
from cc_dagster.corpora.takedowns import Search
from cc_dagster.corpora.versions import CARD, LOCK, Latest, VersionRecord
from cc_dagster.corpora.writer import read_back
from cc_dagster.inventory.graph import Inventory
from cc_dagster.inventory.holding import StoredFile
from cc_dagster.jobs.job import Round

T = TypeVar("T")

_TRIES = 10  # each kind of pack can turn out damaged


class Build:
    """No other version than that of `expected` is published."""

    def __init__(self, stages: Stages, inventory: Inventory, expected: Lock | None, emit: OnEvent) -> None:
        self.stages = stages
        self.store = stages.store
        self.inputs = stages.inputs
        self.meter = stages.meter
        self.versions = stages.versions
        self.inventory = inventory
        self.expected = expected
        self.emit = emit

    async def run(self) -> Corpus:
        return await self._alone(self._attempt)

    async def prepare(self, later_round: Round) -> None:
        """Go through the steps as far as the shards of this round need."""
        await self._alone(partial(self._choose, later_round))

    async def _alone(self, attempt: Callable[[], Awaitable[T]]) -> T:
        self.meter.begin("waiting", 1, "steps", waiting="another process is building this corpus")
        async with hold_lock(
            self.store.lock("corpus", hashlib.sha256(self.versions.name.encode()).hexdigest())
        ):
            await offload(self.versions.clear_other_runs, self.stages.work.prefix)
            for _ in range(_TRIES):
                try:
                    return await attempt()
                except DamagedPack as error:
                    self.emit(Notice(f"{error} was damaged or gone, and is being computed again."))
                    await offload(self.stages.work.forget_packs)
        raise IncompleteError(
            f"Files that were just written to {self.store.root} do not read back. Check it."
        )

    async def _choose(self, until: Round | None) -> Choice | None:
        choice = await choose_rows(self.stages, self.expected.robots if self.expected else None, until)
        if choice:
            await offload(self.versions.clear_other_staged, self.versions.staged(choice.picks))
        return choice

    async def _attempt(self) -> Corpus:
        exclusions = self.stages.exclusions
        choice = await self._choose(None)
        assert choice
        for warning in choice.warnings:
            self.emit(Notice(warning))
        copies = choice.excluded and await offload(read_pack, self.store, choice.excluded.records)
        picks = choice.picks
        latest = await offload(self.versions.latest)
        version = await offload(self.versions.whole_version_of, picks)
        if version:
            await offload(self._checked, version)
            is_new = False
        else:
            version, is_new = await self._write(choice)
        await offload(self.versions.mark_latest, Latest(version, picks, len(exclusions)))
        if not self.stages.steps.opt_outs:
            await offload(self.versions.clear_robots_urls)
        await offload(self.versions.clear_work)
        if latest and latest.exclusions and not len(exclusions) and not self.expected:
            self.emit(Notice("The last build of this corpus had an exclusion file, and this one has none."))
        if not is_new and not await offload(self._is_described, version, choice):
            self.emit(
                Notice(
                    "An earlier build arrived at the same rows, so the card and the lock file still give its "
                    "steps and its coverage of robots.txt. For new ones, build under another name."
                )
            )
        report = replace(choice.report, documents_hashed=self.stages.hashed)
        if choice.excluded:
            search = Search(self.inventory, self.inputs, choice.excluded, copies, exclusions, version)
            still_held, in_archives = await search.run(self.stages.pool, self.meter, self.emit)
            account = await offload(exclusions.account, choice.matched.listed)
            report = replace(report, still_held=still_held, still_in_archives=in_archives, **account)
        record = await offload(self.versions.read, version)
        assert record
        return replace(self._located(report, version, record.data_files), is_new=is_new)

    async def _write(self, choice: Choice) -> tuple[str, bool]:
        """Returns the version, and whether it is new."""
        staged = self.versions.staged(choice.picks)
        await self.stages.data_files(choice.files, choice.has_edits, staged)
        self.meter.begin("checking", len(choice.files), "files")
        is_split = self.stages.steps.validation is not None
        try:
            version, stored = await offload(
                read_back, self.store, staged, choice.files, is_split, self.meter.advance
            )
        except FileNotFoundError:
            raise DamagedPack(f"A file in {self.store.location(staged)}") from None
        await offload(self._checked, version)
        if await offload(self.versions.is_whole, version):
            return version, False
        self.meter.begin("publishing", len(stored) + 2, "files")
        await offload(self._publish, version, staged, stored, choice)
        return version, True

    def _publish(self, version: str, staged: str, stored: Sequence[StoredFile], choice: Choice) -> None:
        folder = self.versions.folder(version)

        def stage(name: str, write: Callable[[Path], object]) -> StoredFile:
            with self.versions.temporary_file() as file:
                write(file)
                described = StoredFile(f"{folder}/{name}", file.stat().st_size, file_sha256(file))
                self.store.publish(file, f"{staged}/{name}")
            return described

        steps = self.stages.steps
        data_files = [file._replace(path=f"{folder}/{file.path}") for file in stored]
        report = self._located(choice.report, version, data_files)
        names = defaultdict(list)
        for planned in choice.files:
            names[planned.split or TRAIN].append(planned.name)
        lock = Lock(
            version=version,
            inputs=self.inputs.with_sites(self.store, self.expected.inputs if self.expected else None),
            pages=lists_of_pages(self.inventory, self.inputs, self.expected),
            exclusions=choice.matched.for_lock,
            where=steps.where,
            filters=[*steps.filters],
            dedup=steps.dedup,
            minhash=ALGORITHM,
            written_by=deciding_libraries(steps, self.inputs),
            optional_steps=steps.optional(),
            boilerplate_rules=RULES if steps.strip_boilerplate else None,
            robots=choice.robots(self.store),
        )
        card = write_card(report, lock, names).encode()
        record = VersionRecord(
            files=[stage(CARD, lambda file: file.write_bytes(card)), *data_files, stage(LOCK, lock.write)],
            rows=report.documents_kept,
            description=f"{plural(len(report.crawls), 'crawl')}; "
            f"steps: {', '.join(report.dropped_by_step) or 'none'}",
            built_from=self.inputs.folders,
        )
        self.versions.publish(version, staged, record, self.meter.advance)

    def _is_described(self, version: str, choice: Choice) -> bool:
        """Whether the version's lock file has this build's optional steps. `verify` finds a damaged one."""
        path = f"{self.versions.folder(version)}/{LOCK}"
        with contextlib.suppress(InputError), self.store.local_copy(path) as file:
            lock = read_lock(file)
            robots = choice.robots(self.store)
            is_as_covered = (lock.robots and lock.robots[1:]) == (robots and robots[1:])
            return is_as_covered and lock.optional_steps == self.stages.steps.optional()
        return True

    def _checked(self, version: str) -> str:
        if self.expected and version != self.expected.version:
            self.versions.clear_work()
            self.versions.mark_begun()  # the ledger stays, and can show where the two differ
            self.stages.forget_verdicts()
            raise other_version(self.expected, version, self.inputs)
        return version

    def _located(self, report: Corpus, version: str, data_files: Sequence[StoredFile]) -> Corpus:
        folder = self.versions.folder(version)
        return replace(
            report,
            data_version=version,
            location=self.store.location(folder),
            locations=[self.store.location(file.path) for file in data_files],
            bytes_stored=sum(file.size for file in data_files),
            lock_file=self.store.location(f"{folder}/{LOCK}"),
        )
