"""Applying `where` and the user's filters to documents. A verdict drops a row, or gives it a new text."""

import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.corpora.database import connect
from cc_dagster.corpora.packs import write_pack
from cc_dagster.corpora.reading import Input, read_numbered
from cc_dagster.corpora.steps import WHERE, Steps, is_from_datatrove
from cc_dagster.crawls.exclusions import Exclusions, hosts_of, places_of
from cc_dagster.documents.document import Document, documents_of
from cc_dagster.documents.schema import DETAILS, SCHEMA, has_details, schema_of
from cc_dagster.store.base import Store

_SCHEMA = pa.schema(
    {"slot": pa.int32(), "row": pa.int32(), "step": pa.string(), "reason": pa.string(), "text": pa.string()}
)
_POSITION = "position in the batch"
_LONGEST_REASON = 100
_ROWS_FOR_A_PULSE = 200


def judge(
    store: Store,
    batch: Sequence[Input],
    folder: str,
    steps: Steps,
    exclusions: Exclusions,
    pulse: Path,
    details: bool,
) -> None:
    """Store the verdicts on these files as one pack. This runs in a worker."""

    def verdicts() -> Iterator[pa.Table]:
        for rows in read_numbered(store, batch, details):
            if steps.filters and len(exclusions):
                matches = exclusions.match(places_of(rows))
                rows = rows.filter(~(matches.sites | matches.pages))
            if steps.where:
                passes = _passes(steps.where, rows, batch[0].crawl)
                failed = rows.select(["slot", "row"]).filter(~passes).to_pylist()
                yield pa.Table.from_pylist([row | {"step": WHERE} for row in failed], _SCHEMA)
                rows = rows.filter(passes)
            for some in rows.to_batches(_ROWS_FOR_A_PULSE) if steps.filters else ():
                yield pa.Table.from_pylist(list(_filtered(steps, some, batch[0].crawl)), _SCHEMA)
                pulse.touch()

    write_pack(store, folder, batch, _SCHEMA, verdicts(), {})


def check_where(condition: str, details: bool = True) -> None:
    """Raises InputError if DuckDB cannot use the condition."""
    _passes(condition, schema_of(details).empty_table(), "")


def _passes(condition: str, rows: pa.Table, crawl: str) -> np.ndarray[Any, np.dtype[np.bool_]]:
    extra = {
        "crawl": pa.repeat(crawl, rows.num_rows),
        "host": hosts_of(rows["url"].to_pylist()),
        _POSITION: np.arange(rows.num_rows),
    }
    details = has_details(rows.schema)
    names = schema_of(details).names
    table = pa.table({name: rows[name] for name in names} | extra)
    try:
        with connect() as database:
            # A relation's filter takes one expression, so the text cannot add a statement or a clause.
            chosen = database.from_arrow(table).filter(condition).project(f'"{_POSITION}"').fetchnumpy()
    except (duckdb.Error, pa.ArrowException) as error:
        hint = "" if details else f" {', '.join(DETAILS.names)} need documents extracted with --details."
        raise InputError(
            f"Cannot use the condition of --where: {printable(error, 400)} Write one SQL expression over the "
            f"columns {', '.join(names)}, crawl, host. It can use no file and no extension of DuckDB.{hint}"
        ) from None
    passes = np.zeros(rows.num_rows, np.bool_)
    passes[chosen[_POSITION]] = True
    return passes


def _filtered(steps: Steps, rows: pa.RecordBatch, crawl: str) -> Iterator[dict[str, Any]]:
    checks = [(name, check, is_from_datatrove(check)) for name, check in steps.filters.items()]
    for place, original in zip(rows.select(["slot", "row"]).to_pylist(), documents_of(rows), strict=True):
        document = original
        for name, check, from_datatrove in checks:
            try:
                reason, document = (
                    _ask_datatrove(check, document, crawl)
                    if from_datatrove
                    else (
                        check(document),
                        document,
                    )
                )
            except Exception as error:
                raise _failed(name, document, error) from None
            if reason is not None and not isinstance(reason, str):
                raise InputError(
                    f"The filter {name} returned {printable(repr(reason), 50)}. Return a reason, such as "
                    '"too_short", to drop the document, and None to keep it.'
                )
            if reason:
                yield place | {"step": name, "reason": printable(reason, _LONGEST_REASON)}
                break
        else:
            if document.text != original.text:
                yield place | {"text": document.text}


def _ask_datatrove(check: Any, document: Document, crawl: str) -> tuple[str | None, Document]:
    """Some of datatrove's filters, such as C4's, also remove lines from the text."""
    from datatrove.data import Document as TheirDocument

    columns = {name: getattr(document, name) for name in SCHEMA.names if name not in ("text", "id")}
    columns |= {
        name: getattr(document, name) for name in DETAILS.names if getattr(document, name) is not None
    }
    theirs = TheirDocument(text=document.text, id=document.id, metadata=columns | {"crawl": crawl})
    answer = check.filter_batch([theirs])[0]
    keeps, reason = answer if isinstance(answer, tuple) else (answer, None)
    return None if keeps else str(reason or "dropped"), replace(document, text=theirs.text)


def _failed(name: str, document: Document, error: Exception) -> InputError:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return InputError(
        f"The filter {name} raised {type(error).__name__} on the document {printable(document.id)} "
        f"(in {frame.name}, line {frame.lineno}): {printable(error)}. Fix the filter and run again."
    )
