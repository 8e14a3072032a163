"""One build of a corpus: signatures and verdicts, the choice of rows, the files, and the version."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import duckdb

from cc_dagster.core.concurrency import hold_lock, offload
from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.events import Notice, OnEvent
from cc_dagster.core.files import file_sha256, write_atomically
from cc_dagster.core.progress import Meter
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.version import __version__
from cc_dagster.core.wording import plural, printable
from cc_dagster.corpora.card import write_card
from cc_dagster.corpora.database import connect
from cc_dagster.corpora.inputs import Inputs
from cc_dagster.corpora.lock import Lock, lists_of_pages, other_version
from cc_dagster.corpora.minhash import ALGORITHM, BANDS
from cc_dagster.corpora.packs import Coverage, DamagedPack, find_packs
from cc_dagster.corpora.picking import KeptRows, RowPicker
from cc_dagster.corpora.reading import BATCH_BYTES, Input, in_batches
from cc_dagster.corpora.signatures import sign, signatures_folder
from cc_dagster.corpora.steps import Steps
from cc_dagster.corpora.takedowns import Search
from cc_dagster.corpora.tasks import Task, TaskPool
from cc_dagster.corpora.verdicts import judge
from cc_dagster.corpora.versions import CARD, LOCK, Latest, VersionRecord, Versions
from cc_dagster.corpora.writer import plan_data_files, read_back, sample_lines, write_data_file
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.inventory.graph import Inventory
from cc_dagster.inventory.holding import StoredFile
from cc_dagster.store.base import Store

_SMALL_BATCH = 1 << 20
_BATCHES_FOR_A_WORKER = 4
_TRIES = 4  # signatures and verdicts can each turn out damaged, and so can the edits among them


@dataclass(kw_only=True)
class Build:
    """`verdicts_key` names the steps and exclusions, so that a rerun reuses only verdicts that still hold."""

    store: Store
    inventory: Inventory
    versions: Versions
    inputs: Inputs
    steps: Steps
    exclusions: Exclusions
    verdicts_key: str
    pool: TaskPool
    meter: Meter
    emit: OnEvent
    expected: Lock | None  # no other version than its own is published
    hashed: int = 0

    async def prepare(self, files: Sequence[Input]) -> tuple[Coverage, Coverage]:
        """Compute the signatures and verdicts that these files lack. Shards do only this."""
        await offload(self.store.prepare)
        folders = [signatures_folder(folder) for folder in self.inputs.folders]
        signatures, signed = await self._cover("hashing", files, folders, sign)
        self.hashed += sum(file.rows for file in signed)
        if not self.steps.judges:
            return signatures, {}
        folder = f"{self.versions.work}/verdicts-{self.verdicts_key}"
        arguments = (
            folder,
            self.steps,
            self.exclusions if self.steps.filters else Exclusions(),
            self.pool.pulse,
            self.inputs.has_details,
        )
        return signatures, (await self._cover("filtering", files, [folder], judge, *arguments))[0]

    async def run(self) -> Corpus:
        await offload(self.store.prepare)
        self.meter.begin("waiting", 1, "steps", waiting="another process is building this corpus")
        async with hold_lock(
            self.store.lock("corpus", hashlib.sha256(self.versions.name.encode()).hexdigest())
        ):
            for _ in range(_TRIES):
                try:
                    return await self._attempt()
                except DamagedPack as error:
                    self.emit(Notice(f"{error} was damaged or gone, and is being computed again."))
        raise IncompleteError(
            f"Files that were just written to {self.store.root} do not read back. Check it."
        )

    async def _cover(
        self,
        stage: str,
        files: Sequence[Input],
        folders: Iterable[str],
        task: Callable[..., None],
        *more: Any,
    ) -> tuple[Coverage, list[Input]]:
        """The packs in these folders once they cover the files, and the files that had been lacking."""
        self.meter.begin(stage, len(files), "files")
        coverage = await offload(find_packs, self.store, folders)
        lacking = [file for file in files if file.sha256 not in coverage]
        if not lacking:
            return coverage, []
        share = sum(file.size for file in lacking) // (self.pool.size * _BATCHES_FOR_A_WORKER)
        # Filters can be a thousand times as slow as hashing, so their progress is saved more often.
        has_user_code = task is judge and bool(self.steps.filters)
        most_bytes = _SMALL_BATCH if has_user_code else BATCH_BYTES
        batches = in_batches(lacking, min(share if has_user_code else max(share, _SMALL_BATCH), most_bytes))
        self.meter.begin(stage, len(lacking), "files")
        tasks = [Task(len(batch), sum(file.size for file in batch), (batch, *more)) for batch in batches]
        await self.pool.each(task, tasks, has_user_code=has_user_code)
        coverage = await offload(find_packs, self.store, folders)
        gone = next((file for file in files if file.sha256 not in coverage), None)
        if gone:
            raise DamagedPack(f"What was computed for {gone.path}")
        return coverage, lacking

    async def _attempt(self) -> Corpus:
        signatures, verdicts = await self.prepare(self.inputs.files)
        packs = {slot.pack for coverage in (signatures, verdicts) for slot in coverage.values()}
        passes = (1 + BANDS) * (2 if len(self.exclusions) else 1)
        self.meter.begin("finding duplicates", len(packs) + passes, "steps")
        kept = await offload(self._pick, signatures, verdicts)
        report = await offload(self._report, kept)
        latest = await offload(self.versions.latest)
        if latest and latest.picks == kept.digest and await offload(self.versions.is_whole, latest.version):
            version, is_new = self._checked(latest.version), False
        else:
            version, is_new = await self._write(kept, report)
        await offload(self.versions.mark_latest, Latest(version, kept.digest, len(self.exclusions)))
        await offload(self.versions.clear_work)
        if latest and latest.exclusions and not len(self.exclusions) and not self.expected:
            self.emit(Notice("The last build of this corpus had an exclusion file, and this one has none."))
        if len(self.exclusions):
            search = Search(self.inventory, self.inputs, kept, self.exclusions, version)
            still_held, in_archives = await search.run(self.pool, self.meter, self.emit)
            account = await offload(self.exclusions.account, kept.listed)
            report = replace(report, still_held=still_held, still_in_archives=in_archives, **account)
        record = await offload(self.versions.read, version)
        assert record
        return replace(self._located(report, version, record.data_files), is_new=is_new)

    def _pick(self, signatures: Coverage, verdicts: Coverage) -> KeptRows:
        spill = self.versions.staging.with_name("spill")
        shutil.rmtree(spill, ignore_errors=True)
        spill.parent.mkdir(parents=True, exist_ok=True)
        try:
            with connect(self.pool.size, spill) as database:
                picker = RowPicker(
                    self.store, database, self.inputs.files, self.meter.advance, self.inputs.detailed_recipes
                )
                return picker.pick(signatures, verdicts, self.exclusions, self.steps)
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise OSError(f"DuckDB ran out of room in {spill}, or of memory: {printable(error)}") from None

    def _report(self, kept: KeptRows) -> Corpus:
        """Also replaces the sample, first of all, since the old one may hold a page that is now excluded."""
        store, sample = self.store, self.versions.sample
        store.delete([sample])
        if kept.sample:
            store.write(sample, sample_lines(store, self.inputs.files, kept))
        if not len(kept.numbers):
            dropped = ", ".join(f"{step} {count:,}" for step, count in kept.dropped.items() if count)
            hint = f" {store.location(sample)} has a sample of them." if kept.sample else ""
            raise InputError(f"The steps dropped every document ({dropped}), so nothing was written.{hint}")
        return replace(
            self.inputs.report(self.versions.name),
            documents_hashed=self.hashed,
            documents_kept=len(kept.numbers),
            documents_dropped=sum(kept.dropped.values()),
            dropped_by_step=kept.dropped,
            dropped_by_reason=kept.reasons,
            languages=kept.languages,
            top_hosts=kept.top_hosts,
            sample_file=store.location(sample) if kept.sample else None,
        )

    async def _write(self, kept: KeptRows, report: Corpus) -> tuple[str, bool]:
        """Returns the version, and whether it is new."""
        staged = self.versions.staging / kept.digest[:32]
        await offload(_clear_all_but, staged)
        planned = await offload(plan_data_files, self.inputs.files, kept)
        lacking = [file for file in planned if not (staged / file.name).exists()]
        self.meter.begin("writing", len(lacking), "files")
        tasks = [Task(1, int(file.sizes.sum()), (file, staged, self.inputs.has_details)) for file in lacking]
        await self.pool.each(write_data_file, tasks)
        self.meter.begin("checking", len(planned), "files")
        names = [file.name for file in planned]
        version = self._checked(
            await offload(read_back, [staged / name for name in names], self.meter.advance)
        )
        if await offload(self.versions.is_whole, version):
            return version, False
        self.meter.begin("publishing", len(planned) + 2, "files")
        await offload(self._publish, version, staged, names, kept, report)
        return version, True

    def _publish(self, version: str, staged: Path, names: list[str], kept: KeptRows, report: Corpus) -> None:
        def described(name: str) -> StoredFile:
            file = staged / name
            return StoredFile(
                f"{self.versions.folder(version)}/{name}", file.stat().st_size, file_sha256(file)
            )

        steps, data_files = self.steps, [described(name) for name in names]
        lock = Lock(
            version=version,
            inputs=self.inputs.with_sites(self.store, self.expected.inputs if self.expected else None),
            pages=lists_of_pages(self.inventory, self.inputs, self.expected),
            exclusions=kept.matched,
            where=steps.where,
            filters=[*steps.filters],
            dedup=steps.dedup,
            minhash=ALGORITHM,
            written_by={"cc-dagster": __version__, "rensa": metadata.version("rensa")},
        )
        write_atomically(staged / LOCK, lock.to_bytes())
        write_atomically(
            staged / CARD, write_card(self._located(report, version, data_files), lock, names).encode()
        )
        record = VersionRecord(
            files=[described(CARD), *data_files, described(LOCK)],
            rows=report.documents_kept,
            description=f"{plural(len(report.crawls), 'crawl')}; steps: {', '.join(kept.dropped) or 'none'}",
            built_from=self.inputs.folders,
        )
        self.versions.publish(version, staged, record, self.meter.advance)

    def _checked(self, version: str) -> str:
        if self.expected and version != self.expected.version:
            self.versions.clear_work()
            raise other_version(self.expected, version)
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
