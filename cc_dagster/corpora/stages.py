"""The heavy work of a build. Each stage is a task over batches of files, and stores its result as packs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from cc_dagster.core.concurrency import offload
from cc_dagster.core.progress import Meter
from cc_dagster.corpora import robots
from cc_dagster.corpora.filters import Filter, memory_folder
from cc_dagster.corpora.inputs import Inputs
from cc_dagster.corpora.packs import Coverage, DamagedPack, Pack, every_slot, find_packs, part_for
from cc_dagster.corpora.reading import BATCH_BYTES, File, Input, in_batches
from cc_dagster.corpora.signatures import earlier_signatures_folder, sign, signatures_folder
from cc_dagster.corpora.steps import Steps, has_version
from cc_dagster.corpora.stripping import cut_lines, hash_lines, lines_folder
from cc_dagster.corpora.tasks import Task, TaskPool
from cc_dagster.corpora.verdicts import Judges, Marks, judge
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.store.base import Store

_SMALL_BATCH = 1 << 20
_BATCHES_FOR_A_WORKER = 4


@dataclass(kw_only=True)
class Stages:
    """`work` starts the names of the folders that only this run's steps share."""

    store: Store
    inputs: Inputs
    steps: Steps
    exclusions: Exclusions
    robots_files: Sequence[robots.RobotsFile]
    work: str
    pool: TaskPool
    meter: Meter
    hashed: int = 0

    async def run_shard(self, index: int, count: int) -> None:
        """This share of each stage that needs no view of all documents."""
        files = self.inputs.files[index::count]
        await self.signatures(files)
        await self.robots_records(self.robots_files[index::count])
        if self.steps.strip_boilerplate:
            await self.lines(files)
        if self.steps.judges and not self.steps.judges_need_all_documents:
            await self.verdicts(files, Marks({}, {}))

    async def signatures(self, files: Sequence[Input]) -> Coverage:
        earlier = await offload(find_packs, self.store, map(earlier_signatures_folder, self.inputs.folders))
        folders = map(signatures_folder, self.inputs.folders)
        coverage, counts = await self._cover(
            "hashing", files, folders, sign, lambda batch: (batch, part_for(earlier, batch))
        )
        self.hashed += sum(counts)
        return coverage

    async def lines(self, files: Sequence[Input]) -> Coverage:
        folders = map(lines_folder, self.inputs.folders)
        return (await self._cover("hashing lines", files, folders, hash_lines, lambda batch: (batch,)))[0]

    async def cuts(self, shared: Coverage) -> Coverage:
        folder = f"{self.work}-cuts"

        def arguments(batch: list[Input]) -> tuple[Any, ...]:
            return batch, part_for(shared, batch), folder

        return (
            await self._cover("stripping boilerplate", self.inputs.files, [folder], cut_lines, arguments)
        )[0]

    async def robots_records(self, files: Sequence[robots.RobotsFile]) -> Coverage:
        folders = {robots.records_folder(file.folder) for file in files}
        stage = "reading robots.txt"
        return (await self._cover(stage, files, folders, robots.read_files, lambda batch: (batch,)))[0]

    async def robots_answers(self, questions: Sequence[robots.Questions]) -> list[Pack]:
        folders = {robots.answers_folder(each.folder) for each in questions}
        agents = self.steps.opt_out_agents
        coverage, _ = await self._cover(
            "applying robots.txt", questions, folders, robots.answer, lambda batch: (batch, agents)
        )
        return list(dict.fromkeys(slot.pack for slot in part_for(coverage, questions).values()))

    async def verdicts(self, files: Sequence[Input], marks: Marks) -> Coverage:
        folder = f"{self.work}-verdicts"
        judges = Judges(
            where=self.steps.where,
            filters=[Filter(name, check) for name, check in self.steps.filters.items()],
            exclusions=self.exclusions if self.steps.filters else Exclusions(),
            details=self.inputs.has_details,
            pulse=self.pool.pulse,
        )
        remembered = {
            name: await offload(self._remembered, name) for name in self.steps.filters if has_version(name)
        }

        def arguments(batch: list[Input]) -> tuple[Any, ...]:
            own = Marks(part_for(marks.dropped, batch), part_for(marks.cuts, batch))
            packs = {
                name: {pack for file in batch for pack in by_file[file.sha256]}
                for name, by_file in remembered.items()
            }
            return batch, folder, judges, own, packs

        has_user_code = bool(self.steps.filters)
        return (await self._cover("filtering", files, [folder], judge, arguments, has_user_code))[0]

    def forget_verdicts(self) -> None:
        """Blocks. For a run that has shown its filters not to be what their names promise."""
        for name in filter(has_version, self.steps.filters):
            for folder in self.inputs.folders:
                self.store.delete(self.store.list(memory_folder(folder, name)))

    def _remembered(self, name: str) -> dict[str, list[Pack]]:
        packs = defaultdict(list)
        for sha256, slot in every_slot(
            self.store, (memory_folder(each, name) for each in self.inputs.folders)
        ):
            packs[sha256].append(slot.pack)
        return packs

    async def _cover(
        self,
        stage: str,
        files: Sequence[File],
        folders: Iterable[str],
        task: Callable[..., Any],
        arguments: Callable[[list[File]], tuple[Any, ...]],
        has_user_code: bool = False,
    ) -> tuple[Coverage, list[Any]]:
        """The packs in these folders once they cover the files, and the results of the tasks that it took."""
        if not files:
            return {}, []
        folders = list(folders)
        self.meter.begin(stage, len(files), "files")
        coverage = await offload(find_packs, self.store, folders)
        lacking = [file for file in files if file.sha256 not in coverage]
        if not lacking:
            return coverage, []
        share = sum(file.size for file in lacking) // (self.pool.size * _BATCHES_FOR_A_WORKER)
        # Filters can be a thousand times as slow as hashing, so their progress is saved more often.
        most_bytes = min(share, _SMALL_BATCH) if has_user_code else min(max(share, _SMALL_BATCH), BATCH_BYTES)
        self.meter.begin(stage, len(lacking), "files")
        tasks = [
            Task(len(batch), sum(file.size for file in batch), arguments(batch))
            for batch in in_batches(lacking, most_bytes)
        ]
        results = await self.pool.each(task, tasks, has_user_code=has_user_code)
        coverage = await offload(find_packs, self.store, folders)
        gone = next((file for file in files if file.sha256 not in coverage), None)
        if gone:
            raise DamagedPack(f"What was computed for {gone.folder}")
        return coverage, results
