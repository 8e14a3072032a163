"""Some documents that a corpus kept, and some that it dropped."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow.parquet as pq

from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import as_written, printable
from cc_dagster.corpora.names import COPIES, EXCLUDE, OPTED_OUT
from cc_dagster.corpora.reading import Input
from cc_dagster.orchestration.metadata.documents import beginning_of
from cc_dagster.orchestration.metadata.values import Metadata, table
from cc_dagster.store.base import Store

_KEPT_ROWS = 5
_ROWS_FOR_A_STEP = 2
_NEVER_SHOWN = (EXCLUDE, COPIES, OPTED_OUT)
# The ledger has no text, and is in the order of the inputs, so its start is looked up in theirs.
_LEDGER_ROWS = 200_000
_INPUT_FILES = 5
_INPUT_ROWS = 2000

_Row = dict[str, Any]


def corpus_previews(store: Store, result: Corpus, inputs: Sequence[Input]) -> Metadata:
    kept = _first_rows(store, _path(store, result.locations[0]), ["language", "text", "url"], _KEPT_ROWS)
    kept_rows = [(row["language"], beginning_of(row["text"]), row["url"]) for row in kept]
    previews = {"preview": table(dict.fromkeys(("language", "text", "url"), "string"), kept_rows)}

    by_step: dict[str, dict[str, _Row]] = defaultdict(dict)
    for row in chain(_sampled(store, result), _from_ledger(store, result, inputs)):
        if row["step"] not in _NEVER_SHOWN and len(by_step[row["step"]]) < _ROWS_FOR_A_STEP:
            by_step[row["step"]].setdefault(row["id"], row)
    dropped = [
        (_cause(row), beginning_of(row["text"]), as_written(row["url"] or ""))
        for step in result.dropped_by_step
        for row in by_step[step].values()
    ]
    if dropped:
        previews["dropped_preview"] = table(dict.fromkeys(("cause", "text", "url"), "string"), dropped)
    return previews


def _cause(row: _Row) -> str:
    return printable(": ".join(dict.fromkeys(filter(None, (row["step"], row["reason"])))), 60)


def _sampled(store: Store, result: Corpus) -> Iterator[_Row]:
    """What the filters dropped, however rarely."""
    lines = store.read(_path(store, result.sample_file)) if result.sample_file else None
    return map(json.loads, (lines or b"").splitlines())


def _from_ledger(store: Store, result: Corpus, inputs: Sequence[Input]) -> Iterator[_Row]:
    if not result.documents_dropped:
        return
    ledger = _first_rows(store, _path(store, result.ledger_files[0]), ["id", "step", "reason"], _LEDGER_ROWS)
    drops = {row["id"]: row for row in ledger}
    for file in inputs[:_INPUT_FILES]:
        for row in _first_rows(store, file.path, ["id", "text", "url"], _INPUT_ROWS):
            if row["id"] in drops:
                yield row | drops[row["id"]]


def _first_rows(store: Store, path: str, columns: list[str], count: int) -> list[_Row]:
    with store.local_copy(path) as file, pq.ParquetFile(file) as data:
        batch = next(data.iter_batches(count, columns=columns), None)
        return list(batch.to_pylist()) if batch else []


def _path(store: Store, location: str) -> str:
    return location.removeprefix(store.root).replace("\\", "/").lstrip("/")
