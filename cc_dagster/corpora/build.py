"""One build of a corpus: the choice of rows, the files, and the version."""

import contextlib
import hashlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cc_dagster.core.concurrency import hold_lock, offload
from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.files import file_sha256, write_atomically
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import plural
from cc_dagster.corpora.boilerplate import RULES
from cc_dagster.corpora.card import write_card
from cc_dagster.corpora.choice import Choice, choose_rows
from cc_dagster.corpora.libraries import deciding_libraries, other_version
from cc_dagster.corpora.lock import Lock, lists_of_pages, read_lock
from cc_dagster.corpora.minhash import ALGORITHM
from cc_dagster.corpora.packs import DamagedPack
from cc_dagster.corpora.splits import TRAIN
from cc_dagster.corpora.stages import Stages
from cc_dagster.corpora.takedowns import Search
from cc_dagster.corpora.tasks import Task
from cc_dagster.corpora.versions import CARD, LOCK, Latest, VersionRecord, Versions
from cc_dagster.corpora.writer import read_back, write_data_file
from cc_dagster.inventory.graph import Inventory
from cc_dagster.inventory.holding import StoredFile

_TRIES = 10  # each kind of pack can turn out damaged


class Build:
    """No other version than that of `expected` is published."""

    def __init__(
        self, stages: Stages, inventory: Inventory, versions: Versions, expected: Lock | None, emit: OnEvent
    ) -> None:
        self.stages = stages
        self.store = stages.store
        self.inputs = stages.inputs
        self.meter = stages.meter
        self.inventory = inventory
        self.versions = versions
        self.expected = expected
        self.emit = emit

    async def run(self) -> Corpus:
        self.meter.begin("waiting", 1, "steps", waiting="another process is building this corpus")
        async with hold_lock(
            self.store.lock("corpus", hashlib.sha256(self.versions.name.encode()).hexdigest())
        ):
            await offload(self.versions.clear_other_runs, self.stages.work)
            for _ in range(_TRIES):
                try:
                    return await self._attempt()
                except DamagedPack as error:
                    self.emit(Notice(f"{error} was damaged or gone, and is being computed again."))
        raise IncompleteError(
            f"Files that were just written to {self.store.root} do not read back. Check it."
        )

    async def _attempt(self) -> Corpus:
        exclusions = self.stages.exclusions
        locked = self.expected.robots if self.expected else None
        choice = await choose_rows(self.stages, self.versions, locked, self.emit)
        picks = choice.planned.digest
        latest = await offload(self.versions.latest)
        if latest and latest.picks == picks and await offload(self.versions.is_whole, latest.version):
            version = await offload(self._checked, latest.version)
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
        report = choice.report
        if choice.excluded:
            search = Search(self.inventory, self.inputs, choice.excluded, exclusions, version)
            still_held, in_archives = await search.run(self.stages.pool, self.meter, self.emit)
            account = await offload(exclusions.account, choice.matched.listed)
            report = replace(report, still_held=still_held, still_in_archives=in_archives, **account)
        record = await offload(self.versions.read, version)
        assert record
        return replace(self._located(report, version, record.data_files), is_new=is_new)

    async def _write(self, choice: Choice) -> tuple[str, bool]:
        """Returns the version, and whether it is new."""
        staged = self.versions.staging / choice.planned.digest[:32]
        await offload(_clear_all_but, staged)
        by_split = choice.planned.by_split
        planned = [file for files in by_split.values() for file in files]
        lacking = [file for file in planned if not (staged / file.name).exists()]
        self.meter.begin("writing", len(lacking), "files")
        tasks = [Task(1, file.size, (file, staged, self.inputs.has_details)) for file in lacking]
        await self.stages.pool.each(write_data_file, tasks)
        self.meter.begin("checking", len(planned), "files")
        paths = {split: [staged / file.name for file in files] for split, files in by_split.items()}
        version = await offload(self._checked, await offload(read_back, paths, self.meter.advance))
        if await offload(self.versions.is_whole, version):
            return version, False
        self.meter.begin("publishing", len(planned) + 2, "files")
        names = {split or TRAIN: [file.name for file in files] for split, files in by_split.items() if files}
        await offload(self._publish, version, staged, names, choice)
        return version, True

    def _publish(self, version: str, staged: Path, names: Mapping[str, list[str]], choice: Choice) -> None:
        def described(name: str) -> StoredFile:
            file = staged / name
            return StoredFile(
                f"{self.versions.folder(version)}/{name}", file.stat().st_size, file_sha256(file)
            )

        steps = self.stages.steps
        data_files = [described(name) for own in names.values() for name in own]
        report = self._located(choice.report, version, data_files)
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
            robots=choice.robots,
        )
        write_atomically(staged / LOCK, lock.to_bytes())
        write_atomically(staged / CARD, write_card(report, lock, names).encode())
        record = VersionRecord(
            files=[described(CARD), *data_files, described(LOCK)],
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
            is_as_covered = (lock.robots and lock.robots[1:]) == (choice.robots and choice.robots[1:])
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


def _clear_all_but(staged: Path) -> None:
    """A killed build can have left temporary files, and the files of another choice of rows."""
    staged.mkdir(parents=True, exist_ok=True)
    for path in [*staged.parent.iterdir(), *staged.iterdir()]:
        if path.is_file():
            path.unlink()
        elif path not in (staged, staged / "data"):
            shutil.rmtree(path)
