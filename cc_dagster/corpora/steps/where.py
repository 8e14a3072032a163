"""The step of `--where`, which keeps the rows that meet an SQL condition."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.corpora.names import WHERE
from cc_dagster.corpora.output.markdown import as_code
from cc_dagster.corpora.steps.step import Draft, Instructions, Step
from cc_dagster.corpora.work.passes import Batch, Pass, run_pass
from cc_dagster.corpora.work.row_reader import POSITION, with_hosts
from cc_dagster.corpora.work.share import Share
from cc_dagster.documents.conditions import check_condition, passes
from cc_dagster.documents.schema import DETAILED_SCHEMA, DETAILS
from cc_dagster.jobs.job import Round, Run
from cc_dagster.store.base import Store


class Where(Step):
    round = Round("where")
    is_sampled = True

    def __init__(self, instructions: Instructions) -> None:
        super().__init__(instructions)
        self.condition = self.options.where or ""
        self.is_on = bool(self.condition)
        self.meanings = {WHERE: f"Rows that fail {as_code(self.condition)}."}

    async def plan(self, store: Store, columns: pa.Schema, run: Run) -> None:
        await offload(check_where, self.condition, columns)

    async def work(self, share: Share) -> None:
        await run_pass(share, self._pass())

    async def apply(self, draft: Draft) -> None:
        table = draft.table
        failing = await draft.read(self._pass(), "SELECT number FROM remaining", self.round)
        await offload(table.create, "failing", table.numbered(failing), "number")
        await offload(table.drop, WHERE, "SELECT number, 'it fails the condition', NULL FROM failing")

    def _pass(self) -> Pass:
        failing = partial(_failing, self.condition)
        return Pass(self.name, "applying the condition", failing, POSITION, self.earlier_edits)


def check_where(condition: str, of_documents: pa.Schema = DETAILED_SCHEMA) -> None:
    """Raises InputError unless a corpus of documents with these columns can use the condition."""
    columns = pa.schema([*of_documents, ("crawl", pa.string()), ("host", pa.string())])
    lacking = [name for name in DETAILS.names if name not in columns.names]
    hint = f"{', '.join(lacking)} need documents extracted with --details." if lacking else ""
    check_condition(condition, columns, hint)


def _failing(condition: str, batch: Batch) -> Iterator[pa.Table]:
    for rows in batch.documents():
        meets = passes(condition, with_hosts(rows.drop_columns(POSITION.names)))
        yield rows.select(POSITION.names).filter(~meets)
