"""What a step of a corpus is, and what a build hands it."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.events import OnEvent
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.corpora.options import Steps
from cc_dagster.corpora.output.lock import Lock
from cc_dagster.corpora.safeguards import Safeguards
from cc_dagster.corpora.work.cache import Shelf
from cc_dagster.corpora.work.passes import Pass, hand_out, run_pass
from cc_dagster.corpora.work.row_reader import Edit
from cc_dagster.corpora.work.share import Share
from cc_dagster.corpora.work.table import DocumentTable
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.documents.document import Document
from cc_dagster.jobs.job import Round, Run
from cc_dagster.store.base import Store
from cc_dagster.store.targets import Target


@dataclass(frozen=True)
class Instructions:
    """All that tells the steps what to do. `prints` are those of the destination's takedowns."""

    options: Steps
    exclusions: Exclusions = field(default_factory=Exclusions)
    prints: Sequence[bytes] = ()
    lock: Lock | None = None  # of the version that a rebuild must arrive at
    reads_every_crawl: bool = False
    safeguards: Safeguards = field(default_factory=Safeguards)


class Dropped(NamedTuple):
    """A row of dropped-sample.jsonl."""

    step: str
    reason: str | None
    crawl: str
    document: Document


class RoundIsPrepared(Exception):
    """The build has come as far as the next shards need."""


@dataclass(kw_only=True)
class Draft:
    """The corpus while it goes through the steps, in the one process that sees all documents."""

    table: DocumentTable
    share: Share
    run: Run
    until: Round | None
    facts: dict[str, Any] = field(default_factory=dict)  # fields of the report
    warnings: list[str] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)  # JSON values for `Step.for_lock` and `Step.finish`

    def begin(self, stage: str) -> None:
        self.share.meter.begin(stage, 1, "steps")

    def wait_for(self, later_round: Round) -> None:
        """Raises RoundIsPrepared if the shards of this round are what comes next."""
        if later_round == self.until:
            raise RoundIsPrepared

    async def read(self, reading: Pass, query: str, later_round: Round | None = None) -> Shelf:
        """Run the pass over the documents whose `number` the query gives, and return its results.

        The shards of `later_round` do the work, and this process only what they left undone.
        """
        await offload(hand_out, self.table, self.share, reading, query)
        if later_round:
            self.wait_for(later_round)
        return await run_pass(self.share, reading)


class Step:
    """One step of a corpus. It learns of the other steps only through the table of documents.

    A build calls the methods in the order in which they stand here, and only if the step `is_on`. With
    shards, each can be called in another process, so a step keeps nothing from one to the next.
    """

    is_on = True
    meanings: Mapping[str, str] = {}  # for each name under which it drops rows, what the card says of them
    round: Round | None = None  # of the shards that call `work`
    edit: Edit | None = None  # how it changes texts
    memories: Mapping[str, Shelf] = {}  # what it remembers of the user's code from build to build
    shows_reasons = False  # whether the report counts its rows by their reasons
    is_sampled = False  # whether dropped-sample.jsonl has some of its rows
    rules: str | None = None  # names its algorithm, which a rebuild must share
    libraries: Sequence[str] = ()  # those whose versions can change its rows

    planned: Any = None  # what `plan` returned
    earlier_edits: Sequence[Edit] = ()  # those of the steps before it

    def __init__(self, instructions: Instructions) -> None:
        self.instructions = instructions
        self.options = instructions.options

    @property
    def name(self) -> str:
        """Its class's name in snake case, under which plans and lock files know it."""
        return re.sub("(?<=.)(?=[A-Z])", "_", type(self).__name__).lower()

    async def plan(self, store: Store, columns: pa.Schema, run: Run) -> Any:
        """Decide, as JSON values, what all shards must agree on. Raises InputError if it cannot work."""

    def reads(self) -> Collection[Target]:
        """What it needs of the destination beside the documents."""
        return ()

    async def prepare(self, share: Share) -> None:
        """Compute what depends on no other step. The first round of shards calls this."""

    async def work(self, share: Share) -> None:
        """Do one shard's part of what `apply` has handed out."""

    async def apply(self, draft: Draft) -> None:
        """Drop rows, or change them. Every step has this."""
        raise NotImplementedError

    async def mask(self, share: Share, sample: list[Dropped]) -> list[Dropped]:
        """The sample of dropped rows, without what this step would have masked in their texts."""
        return sample

    def conclude(self, draft: Draft) -> None:
        """Take account of the rows that all steps have left. It may block."""

    def for_lock(self, store: Store, notes: Mapping[str, Any]) -> dict[str, Any]:
        """The fields of the lock file that it fills."""
        return {}

    def for_card(self, report: Corpus, lock: Lock) -> Iterator[str]:
        """Its paragraphs of the card. A step that is off is asked too."""
        return iter(())

    async def finish(self, share: Share, notes: Mapping[str, Any], report: Corpus, emit: OnEvent) -> Corpus:
        """Complete the report, once the version is published."""
        return report
