"""Applying `where` and the user's filters to documents. A verdict drops a row, or gives it a new text."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.corpora.database import connect
from cc_dagster.corpora.filters import Filter, Memory
from cc_dagster.corpora.names import WHERE
from cc_dagster.corpora.packs import Coverage, Pack, rows_by_pack, write_pack
from cc_dagster.corpora.reading import Input, first_numbers, numbers_of, read_numbered
from cc_dagster.corpora.signatures import MEASURES, measures_of
from cc_dagster.corpora.stripping import with_cuts
from cc_dagster.crawls.exclusions import Exclusions, hosts_of, places_of
from cc_dagster.documents.document import documents_of
from cc_dagster.documents.schema import DETAILS, has_details, schema_of
from cc_dagster.store.base import Store

_VERDICTS = pa.schema(
    {"slot": pa.int32(), "row": pa.int32(), "step": pa.string(), "reason": pa.string(), "text": pa.string()}
)
_SCHEMA = pa.schema([*_VERDICTS, *MEASURES])  # those of the new text
_FAILS = {"step": WHERE, "reason": "it fails the condition"}
_POSITION = "position in the batch"
_ROWS_FOR_A_PULSE = 200


class Judges(NamedTuple):
    """The filters see no row that `exclusions` match. `pulse` is touched as they go."""

    where: str | None
    filters: Sequence[Filter]
    exclusions: Exclusions
    details: bool
    pulse: Path


class Marks(NamedTuple):
    """The rows that earlier steps dropped, and the lines that they cut. Either can be empty."""

    dropped: Coverage
    cuts: Coverage


def judge(
    store: Store,
    batch: Sequence[Input],
    folder: str,
    judges: Judges,
    marks: Marks,
    remembered: Mapping[str, Collection[Pack]],
) -> None:
    """Store the verdicts on these files as one pack. This runs in a worker.

    `remembered` has the earlier verdicts of each filter that has a version.
    """
    crawl = batch[0].crawl
    memories = {
        own.name: Memory(store, own, remembered[own.name]) for own in judges.filters if own.name in remembered
    }
    filters = {own.name: memories.get(own.name) or own for own in judges.filters}

    def verdicts() -> Iterator[list[dict[str, Any]]]:
        for rows in _arriving(store, batch, judges, marks):
            if judges.where:
                passes = _passes(judges.where, rows, crawl)
                yield [row | _FAILS for row in rows.select(["slot", "row"]).filter(~passes).to_pylist()]
                rows = rows.filter(passes)
            if filters:
                for some in rows.to_batches(_ROWS_FOR_A_PULSE):
                    yield list(_filtered(filters, some, crawl))
                    judges.pulse.touch()
        for memory in memories.values():
            memory.save(batch)

    write_pack(store, folder, batch, _SCHEMA, map(_measured, verdicts()), {})


def _arriving(store: Store, batch: Sequence[Input], judges: Judges, marks: Marks) -> Iterator[pa.Table]:
    """The rows as the earlier steps have left them."""
    firsts = first_numbers(batch)
    is_dropped = np.zeros(firsts[-1], np.bool_)
    if marks.dropped:
        for dropped in rows_by_pack(store, marks.dropped, batch):
            is_dropped[numbers_of(dropped, firsts)] = True
    cuts = pa.concat_tables(rows_by_pack(store, marks.cuts, batch, ["row", "cut"])) if marks.cuts else None
    for rows in read_numbered(store, batch, judges.details):
        rows = rows.filter(~is_dropped[numbers_of(rows, firsts)])
        if len(judges.exclusions):
            matches = judges.exclusions.match(places_of(rows))
            rows = rows.filter(~(matches.sites | matches.pages))
        if cuts is not None:
            places = pc.index_in(numbers_of(rows, firsts), pa.array(numbers_of(cuts, firsts)))
            rows = with_cuts(rows, cuts["cut"].take(places))
        yield rows


def _measured(verdicts: list[dict[str, Any]]) -> pa.Table:
    rows = pa.Table.from_pylist(verdicts, _VERDICTS)
    measures = measures_of([verdict.get("text", "") for verdict in verdicts])
    return pa.table([*rows.columns, *measures.values()], _SCHEMA)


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


def _filtered(
    filters: Mapping[str, Filter | Memory], rows: pa.RecordBatch, crawl: str
) -> Iterator[dict[str, Any]]:
    for place, original in zip(rows.select(["slot", "row"]).to_pylist(), documents_of(rows), strict=True):
        document = original
        metadata: Mapping[str, Any] = {}
        for name, own in filters.items():
            reason, text, metadata = own.ask(document, crawl, metadata)
            if reason:
                yield place | {"step": name, "reason": reason}
                break
            if text is not None:
                document = replace(document, text=text)
        else:
            if document.text != original.text:
                yield place | {"text": document.text}
