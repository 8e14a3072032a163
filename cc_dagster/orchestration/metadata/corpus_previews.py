"""Some documents that a corpus kept, and an example of each reason for which it dropped others."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.corpora.names import COPIES, EXCLUDE, WHERE
from cc_dagster.jobs.job import Job
from cc_dagster.orchestration.metadata.previews import (
    ROWS_READ,
    HiddenPages,
    Row,
    beginning_of,
    blocks_of,
    columns_to_read,
    document_lines,
    preview_of,
    url_lines,
)
from cc_dagster.orchestration.metadata.values import Metadata
from cc_dagster.store.base import Store

_NEVER_SHOWN = (EXCLUDE, COPIES)
_REASONS_FOR_A_STEP = 20  # a user's filter can give each document a reason of its own


def corpus_previews(job: Job[Any], result: Corpus, hidden: HiddenPages) -> Metadata:
    kept = hidden.leave_out(_first_rows(job.store, result))
    previews = preview_of(map(document_lines, kept), result.documents_kept)
    for number, block in enumerate(blocks_of(_examples(job.store, result, hidden)), 1):
        previews["dropped_preview" if number == 1 else f"dropped_preview_{number}"] = block
    return previews


def _first_rows(store: Store, result: Corpus) -> list[Row]:
    for location in result.locations[:1]:
        with store.local_copy(_path(store, location)) as file, pq.ParquetFile(file) as data:
            for batch in data.iter_batches(ROWS_READ, columns=columns_to_read(data.schema_arrow)):
                return list(batch.to_pylist())
    return []


def _examples(store: Store, result: Corpus, hidden: HiddenPages) -> Iterator[list[str]]:
    """Only the sample's rows have a text. Any other would not be masked as the corpus's filters ask."""
    found: dict[str, dict[str | None, Row]] = {step: {} for step in result.dropped_by_step}
    for rows in chain([_sampled(store, result)], _from_ledger(store, result)):
        for row in hidden.leave_out(rows):
            reasons = found.setdefault(row["step"], {})
            if row["step"] not in _NEVER_SHOWN and len(reasons) < _REASONS_FOR_A_STEP:
                reasons.setdefault(None if row["step"] == WHERE else row["reason"], row)
    for step, count in result.dropped_by_step.items():
        for reason, row in found[step].items():
            cause = ": ".join(dict.fromkeys(filter(None, (step, reason))))
            yield [*beginning_of(cause), *url_lines(row["url"]), *beginning_of(row.get("text") or "", "> ")]
        if count and not found[step]:
            yield [*beginning_of(step), "(excluded pages are not shown)"]


def _sampled(store: Store, result: Corpus) -> list[Row]:
    lines = store.read(_path(store, result.sample_file)) if result.sample_file else None
    return [json.loads(line) for line in (lines or b"").splitlines()]


def _from_ledger(store: Store, result: Corpus) -> Iterator[list[Row]]:
    """For each batch of the ledger, the first and the last row of each reason, in case one is hidden."""
    for location in result.ledger_files:
        with store.local_copy(_path(store, location)) as file, pq.ParquetFile(file) as data:
            for batch in data.iter_batches(columns=["step", "reason", "url", "id"]):
                rows = pa.table(batch).filter(pc.is_valid(batch["url"]))
                numbered = rows.append_column("number", pa.array(range(rows.num_rows), pa.int64()))
                groups = numbered.group_by(["step", "reason"]).aggregate(
                    [("number", "min"), ("number", "max")]
                )
                numbers = {*groups["number_min"].to_pylist(), *groups["number_max"].to_pylist()}
                yield rows.take(pa.array(sorted(numbers)[:ROWS_READ], pa.int64())).to_pylist()


def _path(store: Store, location: str) -> str:
    return location.removeprefix(store.root).replace("\\", "/").lstrip("/")
