"""The heavy work of a build, which shards divide. A stage stores its result, and does only what is lacking.

So any step can make up for a shard that is missing: it calls the same stages as the only shard.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from cc_dagster.core.concurrency import offload
from cc_dagster.core.disk_list import DiskList
from cc_dagster.core.progress import Meter
from cc_dagster.corpora import bands, line_counts, robots, stripping
from cc_dagster.corpora.division import Block
from cc_dagster.corpora.exchange import Exchange, send_rows
from cc_dagster.corpora.filters import Filter, memory_folder
from cc_dagster.corpora.final_rows import Changes
from cc_dagster.corpora.inputs import Inputs
from cc_dagster.corpora.names import has_version
from cc_dagster.corpora.options import Steps
from cc_dagster.corpora.packs import Coverage, DamagedPack, File, Pack, Shelf
from cc_dagster.corpora.reading import BATCH_BYTES, Input, in_batches
from cc_dagster.corpora.signatures import earlier_signatures_folder, sign, signatures_folder
from cc_dagster.corpora.table import DocumentTable, open_table
from cc_dagster.corpora.tasks import Task, TaskPool
from cc_dagster.corpora.verdicts import Judges, Marks, judge
from cc_dagster.corpora.versions import Versions
from cc_dagster.corpora.workspace import Workspace
from cc_dagster.corpora.writer import DataFile, write_data_file
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.jobs.job import Shard
from cc_dagster.store.base import Store

T = TypeVar("T")

_SMALL_BATCH = 1 << 20
_BATCHES_FOR_A_WORKER = 4


@dataclass(kw_only=True)
class Stages:
    """A stage raises DamagedPack if it lacks the result of an earlier one."""

    store: Store
    versions: Versions
    inputs: Inputs
    steps: Steps
    exclusions: Exclusions
    robots_files: Sequence[robots.RobotsFile]
    blocks: Sequence[Block]
    work: Workspace
    shard: Shard
    pool: TaskPool
    meter: Meter
    hashed: int = 0

    @property
    def needs_bands(self) -> bool:
        return self.steps.dedup in ("near", "crawl") or bool(len(self.exclusions))

    def own_files(self) -> Iterator[Input]:
        return (file for block in self._own(self.blocks) for file in self.inputs.files[block.places])

    def open_table(self) -> AbstractContextManager[DocumentTable]:
        spill = self.versions.local_work / "spill" / str(self.shard[0])
        return open_table(
            self.store, self.inputs.files, self.pool.size, spill, partial(self.meter.advance, 0)
        )

    async def first_round(self) -> None:
        """All that depends on one document alone."""
        steps = self.steps
        await self._signatures()
        await self._cover(
            "reading robots.txt",
            Shelf(robots.records_folder),
            self._own(self.robots_files),
            robots.read_files,
        )
        if steps.strip_boilerplate:
            await self._send_lines()
        elif self.needs_bands:
            await self.send_bands()
        if steps.judges and not steps.judges_need_all_documents:
            await self.verdicts()

    async def robots_answers(self, questions: Sequence[robots.Questions]) -> list[Pack]:
        shelf = Shelf(robots.answers_folder)
        own = self._own(questions)
        agents = self.steps.opt_out_agents
        await self._cover("applying robots.txt", shelf, own, robots.answer, lambda _: (agents,))
        return [slot.pack for slot in (await offload(shelf.covering, self.store, own)).values()]

    async def count_lines(self, table: DocumentTable) -> None:
        count = partial(line_counts.count_partition, table, self.work, self.blocks)
        await self._each_partition("finding shared lines", self.work.sharings, count)

    async def cuts(self) -> None:
        shelf = self.work.cuts
        remembered = Shelf(stripping.stripped_bands_folder)
        shelf.forget()
        blocks = await offload(self._blocks_lacking, shelf)
        if not blocks:
            return
        slices = await offload(self.work.sharings.slices_for, self.store, {each.number for each in blocks})

        def arguments(block: Block, batch: Sequence[Input]) -> tuple[Any, ...]:
            packs = remembered.every_pack(self.store, batch)
            return batch, block.first_document, slices[block.number], packs, shelf.folder_for(batch[0].folder)

        await self._each_block("stripping boilerplate", blocks, stripping.cut_lines, arguments)
        shelf.forget()

    async def send_bands(self) -> None:
        signatures = Shelf(signatures_folder)

        def arguments(batch: Sequence[Input]) -> tuple[Any, ...]:
            return signatures.covering(self.store, batch), self._cuts_of(batch), self.exclusions

        await self._send("sorting bands", self.work.bands, bands.band_rows, arguments)

    async def match_bands(self, table: DocumentTable) -> None:
        match = partial(bands.match_partition, table, self.work.bands, self.work.matches)
        await self._each_partition("matching bands", self.work.matches, match)

    async def verdicts(self) -> None:
        steps = self.steps
        work = self.work
        judges = Judges(
            where=steps.where,
            filters=[Filter(name, check) for name, check in steps.filters.items()],
            exclusions=self.exclusions if steps.filters else Exclusions(),
            details=self.inputs.has_details,
            pulse=self.pool.pulse,
        )
        memories = self._memories()

        def arguments(batch: Sequence[Input]) -> tuple[Any, ...]:
            dropped = work.dropped.covering(self.store, batch) if steps.judges_need_all_documents else {}
            packs = {name: shelf.every_pack(self.store, batch) for name, shelf in memories.items()}
            folder = work.verdicts.folder_for(batch[0].folder)
            return folder, judges, Marks(dropped, self._cuts_of(batch)), packs

        await self._cover("filtering", work.verdicts, self.own_files(), judge, arguments, bool(steps.filters))

    async def data_files(self, planned: Sequence[DataFile], has_edits: bool, staged: str) -> None:
        changes = Changes(
            cuts=self.work.cuts if self.steps.strip_boilerplate else None,
            edits=self.work.verdicts if has_edits else None,
        )
        present = await offload(self.store.list, staged)
        lacking = [file for file in self._own(planned) if f"{staged}/{file.name}" not in present]
        self.meter.begin("writing", len(lacking), "files")
        shared = changes, self.inputs.has_details, self.versions.name, staged
        await self._each(write_data_file, [Task(1, file.size, (file, *shared)) for file in lacking])

    def forget_verdicts(self) -> None:
        """Blocks. For a run that has shown its filters not to be what their names promise."""
        for shelf in self._memories().values():
            for folder in self.inputs.folders:
                self.store.delete(self.store.list(shelf.folder_for(folder)))

    async def _signatures(self) -> None:
        shelf = Shelf(signatures_folder)
        earlier = Shelf(earlier_signatures_folder)
        counts = await self._cover(
            "hashing", shelf, self.own_files(), sign, lambda batch: (earlier.held(self.store, batch),)
        )
        self.hashed += sum(counts)

    async def _send_lines(self) -> None:
        signatures = Shelf(signatures_folder)
        lines = Shelf(line_counts.lines_folder)
        await self._cover("hashing lines", lines, self.own_files(), line_counts.hash_lines)

        def arguments(batch: Sequence[Input]) -> tuple[Any, ...]:
            return signatures.covering(self.store, batch), lines.covering(self.store, batch)

        await self._send("sorting lines", self.work.lines, line_counts.line_rows, arguments)

    def _own(self, things: Sequence[T]) -> Sequence[T]:
        index, count = self.shard
        return things[index::count]

    def _memories(self) -> dict[str, Shelf]:
        versioned = filter(has_version, self.steps.filters)
        return {name: Shelf(partial(memory_folder, name=name)) for name in versioned}

    def _cuts_of(self, batch: Sequence[Input]) -> Coverage:
        return self.work.cuts.covering(self.store, batch) if self.steps.strip_boilerplate else {}

    def _blocks_lacking(self, shelf: Shelf) -> list[Block]:
        own = self._own(self.blocks)
        return [block for block in own if any(shelf.lacking(self.store, self.inputs.files[block.places]))]

    async def _cover(
        self,
        stage: str,
        shelf: Shelf,
        files: Iterable[File],
        task: Callable[..., Any],
        arguments: Callable[[list[File]], tuple[Any, ...]] = lambda _: (),
        has_user_code: bool = False,
    ) -> list[Any]:
        """Call `task(store, batch, *arguments(batch))` for the files that have no pack on the shelf."""
        shelf.forget()
        lacking = await offload(lambda: DiskList(shelf.lacking(self.store, files)))
        if not lacking:
            return []
        share = sum(file.size for file in lacking) // (self.pool.size * _BATCHES_FOR_A_WORKER)
        # Filters can be a thousand times as slow as hashing, so their progress is saved more often.
        most_bytes = min(share, _SMALL_BATCH) if has_user_code else min(max(share, _SMALL_BATCH), BATCH_BYTES)
        self.meter.begin(stage, len(lacking), "files")
        tasks = (
            Task(len(batch), sum(file.size for file in batch), (batch, *arguments(batch)))
            for batch in in_batches(lacking, most_bytes)
        )
        results = await self._each(task, tasks, has_user_code)
        shelf.forget()
        return results

    async def _send(
        self,
        stage: str,
        exchange: Exchange,
        rows: Callable[..., Any],
        arguments: Callable[[Sequence[Input]], tuple[Any, ...]],
    ) -> None:
        """Each block sends `rows(store, batch, first_document, partitions, *arguments(batch))`."""
        unsent = await offload(exchange.unsent, self.store, self._own(range(exchange.senders)))

        def all_arguments(block: Block, batch: Sequence[Input]) -> tuple[Any, ...]:
            for_rows = batch, block.first_document, self.work.partitions, *arguments(batch)
            return exchange, block.number, rows, *for_rows

        await self._each_block(stage, [self.blocks[number] for number in unsent], send_rows, all_arguments)

    async def _each_block(
        self,
        stage: str,
        blocks: Sequence[Block],
        task: Callable[..., None],
        arguments: Callable[[Block, Sequence[Input]], tuple[Any, ...]],
    ) -> None:
        def task_for(block: Block) -> Task:
            batch = self.inputs.files[block.places]
            return Task(len(batch), block.size, arguments(block, batch))

        if blocks:
            self.meter.begin(stage, sum(block.places.stop - block.places.start for block in blocks), "files")
            await self._each(task, map(task_for, blocks))

    async def _each_partition(self, stage: str, results: Exchange, send: Callable[[int], None]) -> None:
        """One at a time, as DuckDB uses every core."""
        unsent = await offload(results.unsent, self.store, self._own(range(results.senders)))
        if unsent:
            self.meter.begin(stage, len(unsent), "steps")
        for partition in unsent:
            await offload(send, partition)
            self.meter.advance()

    async def _each(
        self, task: Callable[..., Any], tasks: Iterable[Task], has_user_code: bool = False
    ) -> list[Any]:
        """Raises DamagedPack at the end, so that one more attempt mends all damage of a kind."""
        results = await self.pool.each(partial(_returning_damage, task), tasks, has_user_code=has_user_code)
        for result in results:
            if isinstance(result, DamagedPack):
                raise result
        return results


def _returning_damage(task: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return task(*arguments)
    except DamagedPack as damage:
        return damage
