"""The file dropped-sample.jsonl, by which a user judges a condition or a filter."""

import json
from collections.abc import Sequence

import numpy as np

from cc_dagster.core.concurrency import offload
from cc_dagster.corpora.steps.step import Draft, Dropped, Step
from cc_dagster.corpora.work.row_reader import RowReader
from cc_dagster.documents.document import documents_of
from cc_dagster.documents.schema import DETAILED_SCHEMA

_ROWS = 20  # for each filter
_CHARACTERS = 2000


async def make_sample(draft: Draft, steps: Sequence[Step]) -> bytes:
    """The file's content. Each text is masked as the corpus would have had it."""
    dropped = [row for step in steps if step.is_sampled for row in await offload(_dropped_by, draft, step)]
    for step in steps:
        dropped = await step.mask(draft.share, dropped) if dropped else []
    return b"".join(map(_line, dropped))


def _dropped_by(draft: Draft, step: Step) -> list[Dropped]:
    """Some rows that the step dropped, spread over the documents and taking each reason in turn."""
    table = draft.table
    chosen = table.execute(
        f"""SELECT number, step, reason FROM (
                SELECT *, row_number() OVER (PARTITION BY step, reason ORDER BY hash(number)) AS turn
                FROM drops WHERE list_contains(?, step)
            ) WHERE turn <= {_ROWS}
            QUALIFY row_number() OVER (PARTITION BY step ORDER BY turn, reason) <= {_ROWS}
            ORDER BY step, reason, number""",
        list(step.meanings),
    )
    if not chosen:
        return []
    reader = RowReader(
        table.store, table.files, DETAILED_SCHEMA.names, draft.share.stored(step.earlier_edits)
    )
    rows = reader.take(np.array([number for number, _, _ in chosen]))
    return [
        Dropped(name, reason if step.shows_reasons else None, crawl, document)
        for (_, name, reason), crawl, document in zip(
            chosen, rows["crawl"].to_pylist(), documents_of(rows), strict=True
        )
    ]


def _line(dropped: Dropped) -> bytes:
    document = dropped.document
    line = {
        "step": dropped.step,
        "reason": dropped.reason,
        "url": document.url,
        "id": document.id,
        "crawl": dropped.crawl,
        "language": document.language,
        "characters": len(document.text),
        "text": document.text[:_CHARACTERS],
    }
    return json.dumps(line, ensure_ascii=False).encode() + b"\n"
