"""One process's share of the work that is done for each document.

Work stores its result, and does only what is lacking. So the process that sees all documents can make up for
a shard that is missing: it is the only shard of one.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from cc_dagster.core.concurrency import offload
from cc_dagster.core.disk_list import DiskList
from cc_dagster.core.progress import Meter
from cc_dagster.corpora.inputs import Inputs
from cc_dagster.corpora.reading import BATCH_BYTES, Input, in_batches
from cc_dagster.corpora.versions import Versions
from cc_dagster.corpora.work.cache import DamagedPack, File, Shelf
from cc_dagster.corpora.work.row_reader import Edit, StoredEdit
from cc_dagster.corpora.work.tasks import Task, TaskPool
from cc_dagster.corpora.work.workspace import Workspace
from cc_dagster.jobs.job import Shard
from cc_dagster.store.base import Store

T = TypeVar("T")

_SMALL_BATCH = 1 << 20
_BATCHES_FOR_A_WORKER = 4
_BLOCKS_FOR_A_WORKER = 2


@dataclass(kw_only=True)
class Share:
    """Its methods raise DamagedPack if the result of earlier work is lacking."""

    store: Store
    versions: Versions
    inputs: Inputs
    blocks: Sequence[slice]  # runs of the input files, which the shards take in turn
    work: Workspace
    shard: Shard
    pool: TaskPool
    meter: Meter

    def own(self, things: Sequence[T]) -> Sequence[T]:
        number, count = self.shard
        return things[number::count]

    def own_files(self) -> Iterator[Input]:
        return (file for block in self.own(self.blocks) for file in self.inputs.files[block])

    def stored(self, edits: Iterable[Edit]) -> list[StoredEdit]:
        """The edits, each with the shelf on which this run has them."""
        return [StoredEdit(edit, self.work.shelf(edit.pass_name)) for edit in edits]

    async def cover(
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
        results = await self.each(task, tasks, has_user_code)
        shelf.forget()
        return results

    async def each(
        self, task: Callable[..., Any], tasks: Iterable[Task], has_user_code: bool = False
    ) -> list[Any]:
        """Run the tasks. DamagedPack comes at the end, so that one attempt mends all damage of a kind."""
        results = await self.pool.each(partial(_returning_damage, task), tasks, has_user_code=has_user_code)
        for result in results:
            if isinstance(result, DamagedPack):
                raise result
        return results


def block_bytes(size: int, shards: int, workers: int) -> int:
    """How large the blocks of inputs of this size are. The plan fixes it, so that all shards agree."""
    return min(BATCH_BYTES, size // (shards * workers * _BLOCKS_FOR_A_WORKER))


def blocks_of(files: Sequence[Input], most_bytes: int) -> list[slice]:
    blocks = []
    start = 0
    for batch in in_batches(files, most_bytes):
        blocks.append(slice(start, start + len(batch)))
        start += len(batch)
    return blocks


def _returning_damage(task: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return task(*arguments)
    except DamagedPack as damage:
        return damage
