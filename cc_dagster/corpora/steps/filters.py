"""The step of the user's filters, each of which can drop a document or give it a new text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.corpora.names import has_version
from cc_dagster.corpora.options import is_from_datatrove
from cc_dagster.corpora.steps.step import Draft, Dropped, Instructions, Step
from cc_dagster.corpora.work.cache import Shelf
from cc_dagster.corpora.work.edits import EDITED_BANDS, Signer, take_edits
from cc_dagster.corpora.work.passes import Batch, Pass, run_pass
from cc_dagster.corpora.work.row_reader import POSITION, Edit
from cc_dagster.corpora.work.share import Share
from cc_dagster.corpora.work.signatures import OF_A_TEXT
from cc_dagster.corpora.work.table import DocumentTable
from cc_dagster.corpora.work.tasks import Task
from cc_dagster.corpora.work.user_filters import Filter, Memory, memory_folder
from cc_dagster.documents.document import documents_of
from cc_dagster.jobs.job import Round
from cc_dagster.store.base import Store

_VERDICTS = pa.schema([*POSITION, *((name, pa.string()) for name in ("step", "reason", "text"))])
_SIGNED_VERDICTS = pa.schema([*_VERDICTS, *OF_A_TEXT])
_ROWS_FOR_A_PULSE = 200
_BEHIND_DATATROVE = ("datatrove", "spacy", "nltk", "regex")


class Filters(Step):
    """All filters share one pass, as each sees the text and the metadata that those before it have left."""

    round = Round("filters")
    shows_reasons = True
    is_sampled = True

    def __init__(self, instructions: Instructions) -> None:
        super().__init__(instructions)
        filters = self.options.filters
        self.is_on = bool(filters)
        self.meanings = dict.fromkeys(filters, "A filter of the corpus's maker.")
        self.edit = Edit(self.name, "text", _new_text)
        self.memories = {
            name: Shelf(partial(memory_folder, name=name)) for name in filter(has_version, filters)
        }
        self.libraries = _BEHIND_DATATROVE if any(map(is_from_datatrove, filters.values())) else ()

    async def work(self, share: Share) -> None:
        await run_pass(share, self._pass(share))

    async def apply(self, draft: Draft) -> None:
        verdicts = await draft.read(self._pass(draft.share), "SELECT number FROM remaining", self.round)
        draft.begin("reading verdicts")
        await offload(self._take_verdicts, draft.table, verdicts)

    async def mask(self, share: Share, sample: list[Dropped]) -> list[Dropped]:
        maskers = [Filter(name, check) for name, check in self.options.filters.items() if _can_mask(check)]
        if not maskers:
            return sample
        (masked,) = await share.each(_masked, [Task(0, 0, (maskers, sample))], has_user_code=True)
        return list(masked)

    def _pass(self, share: Share) -> Pass:
        filters = [Filter(name, check) for name, check in self.options.filters.items()]
        return Pass(
            self.name,
            "filtering",
            partial(_verdicts, filters, share.pool.pulse),
            _SIGNED_VERDICTS,
            self.earlier_edits,
            memories={**self.memories, **EDITED_BANDS},
            has_user_code=True,
        )

    def _take_verdicts(self, table: DocumentTable, verdicts: Shelf) -> None:
        table.create("verdicts", table.numbered(verdicts, ["step", "reason", *OF_A_TEXT.names]))
        for name in self.options.filters:  # their names hold no quote
            table.drop(name, f"SELECT number, reason, NULL FROM verdicts WHERE step = '{name}'")
        table.execute("DELETE FROM verdicts WHERE step IS NOT NULL")
        take_edits(table, "verdicts")
        table.discard("verdicts")


def _new_text(_: str, text: str) -> str:
    return text


def _can_mask(check: Any) -> bool:
    """True for a formatter, and for a datatrove filter of the user's own. A function cannot edit a text."""
    is_their_filter = hasattr(check, "filter_batch") and type(check).__module__.startswith("datatrove.")
    return is_from_datatrove(check) and not is_their_filter


def _masked(store: Store, maskers: Sequence[Filter], sample: Sequence[Dropped]) -> list[Dropped]:
    """Runs in a worker. A text on which a filter fails is left out, as it never had to pass that one."""

    def masked_text(row: Dropped) -> str:
        document = row.document
        metadata: Mapping[str, Any] = {}
        for masker in maskers:
            try:
                _, text, metadata = masker.ask(document, row.crawl, metadata)
            except InputError:
                return ""
            if text is not None:
                document = replace(document, text=text)
        return document.text

    return [row._replace(document=replace(row.document, text=masked_text(row))) for row in sample]


def _verdicts(filters: Sequence[Filter], pulse: Path, batch: Batch) -> Iterator[pa.Table]:
    """A row for each document that is dropped or edited. `pulse` is touched to show that work goes on."""
    memories = {own.name: Memory(batch, own) for own in filters if has_version(own.name)}
    judges = {own.name: memories.get(own.name) or own for own in filters}
    signer = Signer(batch)
    for rows in batch.documents():
        verdicts: list[dict[str, Any]] = []
        for some in rows.to_batches(_ROWS_FOR_A_PULSE):
            verdicts += _judged(judges, some, batch.files[0].crawl)
            pulse.touch()
        signatures = signer.sign([verdict.get("text", "") for verdict in verdicts])
        yield pa.table([*pa.Table.from_pylist(verdicts, _VERDICTS).columns, *signatures], _SIGNED_VERDICTS)
    signer.save()
    for memory in memories.values():
        memory.save()


def _judged(
    judges: Mapping[str, Filter | Memory], rows: pa.RecordBatch, crawl: str
) -> Iterator[dict[str, Any]]:
    for position, original in zip(rows.select(POSITION.names).to_pylist(), documents_of(rows), strict=True):
        document = original
        metadata: Mapping[str, Any] = {}
        for name, judge in judges.items():
            reason, text, metadata = judge.ask(document, crawl, metadata)
            if reason:
                yield position | {"step": name, "reason": reason}
                break
            if text is not None:
                document = replace(document, text=text)
        else:
            if document.text != original.text:
                yield position | {"text": document.text}
