"""The file dropped-sample.jsonl, by which a user judges a condition or a filter."""

import json
from collections.abc import Iterator

import numpy as np

from cc_dagster.corpora.steps.step import Draft, Step
from cc_dagster.corpora.work.row_reader import RowReader

_ROWS = 20  # for each filter
_CHARACTERS = 2000


def sample_lines(draft: Draft, step: Step) -> Iterator[bytes]:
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
        return
    edits = draft.share.stored(step.earlier_edits)
    reader = RowReader(table.store, table.files, ["url", "id", "language", "text"], edits)
    rows = reader.take(np.array([number for number, _, _ in chosen]))
    for (_, name, reason), row in zip(chosen, rows.to_pylist(), strict=True):
        line = (
            {"step": name, "reason": reason if step.shows_reasons else None}
            | {column: row[column] for column in ("url", "id", "crawl", "language")}
            | {"characters": len(row["text"]), "text": row["text"][:_CHARACTERS]}
        )
        yield json.dumps(line, ensure_ascii=False).encode() + b"\n"
