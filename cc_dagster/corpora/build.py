"""Building a corpus: hashing its documents, taking them through the steps, and writing what is left."""

import contextlib
import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from cc_dagster.core.concurrency import hold_lock, offload
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.events import Notice
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.corpora.output.accounts import write_accounts
from cc_dagster.corpora.output.choice import CHOSEN, Choice
from cc_dagster.corpora.output.lock import needed_pages
from cc_dagster.corpora.output.publishing import Publisher
from cc_dagster.corpora.output.sample import make_sample
from cc_dagster.corpora.output.writer import plan_data_files, write_data_files
from cc_dagster.corpora.steps.order import WRITING, all_steps
from cc_dagster.corpora.steps.step import Draft, Instructions, RoundIsPrepared, Step
from cc_dagster.corpora.work.cache import DamagedPack, Shelf
from cc_dagster.corpora.work.share import Share
from cc_dagster.corpora.work.signatures import sign, signatures_folder
from cc_dagster.corpora.work.table import open_table
from cc_dagster.jobs.job import Round, Run

T = TypeVar("T")

_TRIES = 20  # each kind of pack can turn out damaged


class Build:
    """One process's part in a build: all of it, the work of one shard, or preparing a round of shards."""

    def __init__(self, share: Share, instructions: Instructions, steps: list[Step], run: Run) -> None:
        self.hashed = 0
        self._share = share
        self._versions = share.versions
        self._instructions = instructions
        self._steps = steps
        self._run = run
        self._emit = run.emit

    async def run(self) -> Corpus:
        """Do all that is still lacking, and publish the version."""
        return await self._alone(self._attempt)

    async def prepare(self, later_round: Round) -> None:
        """Go through the steps as far as the shards of this round need."""
        with contextlib.suppress(RoundIsPrepared):
            await self._alone(partial(self._choose, later_round))

    async def work_on(self, later_round: Round | None) -> None:
        """Do one shard's work in this round, or in the first."""
        try:
            if later_round is None:
                await self._hash()
            elif later_round == WRITING:
                await self._write_share()
            else:
                await next(step for step in self._steps if step.round == later_round).work(self._share)
        except DamagedPack as error:
            self._emit(Notice(f"{error} was damaged or gone. A later step makes up for this shard."))

    async def _alone(self, attempt: Callable[[], Awaitable[T]]) -> T:
        share = self._share
        share.meter.begin("waiting", 1, "steps", waiting="another process is building this corpus")
        async with hold_lock(
            share.store.lock("corpus", hashlib.sha256(self._versions.name.encode()).hexdigest())
        ):
            await offload(self._versions.clear_other_runs, share.work.prefix)
            for _ in range(_TRIES):
                try:
                    return await attempt()
                except DamagedPack as error:
                    self._emit(Notice(f"{error} was damaged or gone, and is being computed again."))
                    await offload(share.work.forget_handouts)
        raise IncompleteError(
            f"Files that were just written to {share.store.root} do not read back. Check it."
        )

    async def _attempt(self) -> Corpus:
        choice = await self._choose(None)
        for warning in choice.warnings:
            self._emit(Notice(warning))
        publisher = Publisher(self._share, self._instructions, all_steps(self._instructions), choice)
        report = await publisher.publish(partial(self._write, choice), self._emit)
        for step in self._steps:
            report = await step.finish(self._share, choice.notes, report, self._emit)
        return report

    async def _hash(self) -> None:
        share = self._share
        self.hashed += sum(await share.cover("hashing", Shelf(signatures_folder), share.own_files(), sign))
        for step in self._steps:
            await step.prepare(share)

    async def _choose(self, until: Round | None) -> Choice:
        """Take the documents through the steps, unless this run has done so. Raises RoundIsPrepared."""
        share = self._share
        choice = await offload(Choice.handed_out, share.work)
        if choice:
            return choice
        await self._hash()
        spill = self._versions.local_work / "spill" / "tables"
        on_step = partial(share.meter.advance, 0)
        with open_table(share.store, share.inputs.files, share.pool.size, spill, on_step) as table:
            draft = Draft(table=table, share=share, run=self._run, until=until)
            draft.begin("reading signatures")
            await offload(table.load)
            for step in self._steps:
                await step.apply(draft)
            draft.begin("writing the ledger")
            choice = await offload(self._conclude, draft, await make_sample(draft, self._steps))
        await offload(choice.hand_out, share.work)
        await offload(self._versions.clear_other_staged, self._versions.staged(choice.picks))
        return choice

    def _conclude(self, draft: Draft, sample: bytes) -> Choice:
        for step in self._steps:
            step.conclude(draft)
        needs = needed_pages(draft.table, has_exclusions=bool(self._instructions.exclusions))
        draft.notes["needs"] = needs.as_text()
        report = replace(write_accounts(draft, self._steps, sample), **draft.facts)
        files, picks = plan_data_files(draft.table, list(report.by_split), self._share.work.folder(CHOSEN))
        return Choice(files=files, picks=picks, report=report, warnings=draft.warnings, notes=draft.notes)

    async def _write_share(self) -> None:
        choice = await offload(Choice.handed_out, self._share.work)
        if not choice:
            raise DamagedPack("The choice of rows")
        if not await offload(self._versions.whole_version_of, choice.picks):
            await self._write(choice)

    async def _write(self, choice: Choice) -> None:
        edits = [step.edit for step in self._steps if step.edit]
        await write_data_files(self._share, choice.files, edits, self._versions.staged(choice.picks))
