"""Applying the SQL condition of `--where` to rows."""

import functools
import json
from collections.abc import Iterator
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.documents.database import connect

_POSITION = "position in the batch"
# DuckDB marks its random functions, but does not tell those that read the clock from `year(date)`.
_CLOCKS = {
    *("now", "today", "ago", "transaction_timestamp", "pg_conf_load_time", "pg_postmaster_start_time"),
    *("current_date", "current_time", "current_timestamp", "get_current_time", "get_current_timestamp"),
    *("localtime", "localtimestamp", "current_localtime", "current_localtimestamp"),
}
_OF_THIS_MACHINE = {"version", "current_setting", "txid_current", "query"}  # `query` could hide any other


def check_condition(condition: str, schema: pa.Schema, hint: str = "") -> None:
    """Raises InputError unless the condition fits these columns, and gives the same result every time."""
    passes(condition, schema.empty_table(), hint)
    with connect() as database:
        ((tree,),) = database.execute("SELECT json_serialize_sql(?)", [f"SELECT {condition}"]).fetchall()
    parsed = json.loads(tree)
    if parsed["error"]:
        raise _unusable(parsed["error_message"], schema, hint)
    changing = next(_changing_parts(parsed), None)
    if changing:
        raise InputError(
            f"The condition of --where uses {changing}, so its result could not be repeated. Write a fixed "
            "date, as in \"date > '2026-01-01'\", or take a share by a hash, as in "
            '"md5_number_lower(url) % 100 < 5".'
        )


def passes(condition: str, rows: pa.Table, hint: str = "") -> NDArray[np.bool_]:
    """Whether each row meets the condition. Raises InputError, which ends in `hint`, if that fails."""
    numbered = rows.append_column(_POSITION, [np.arange(rows.num_rows)])
    try:
        with connect() as database:
            # A relation's filter takes one expression, so the text cannot add a statement or a clause.
            chosen = database.from_arrow(numbered).filter(condition).project(f'"{_POSITION}"').fetchnumpy()
    except (duckdb.Error, pa.ArrowException) as error:
        raise _unusable(error, rows.schema, hint) from None
    found = np.zeros(rows.num_rows, np.bool_)
    found[chosen[_POSITION]] = True
    return found


def _unusable(problem: object, schema: pa.Schema, hint: str) -> InputError:
    return InputError(
        f"Cannot use the condition of --where: {printable(problem, 400)} Write one SQL expression over the "
        f"columns {', '.join(schema.names)}. It can use no file and no extension of DuckDB. {hint}".rstrip()
    )


def _changing_parts(node: Any) -> Iterator[str]:
    """The parts of a parsed statement whose value can differ from one run to the next."""
    if isinstance(node, dict):
        function = node.get("function_name", "").lower()
        if function and function in _CLOCKS | _OF_THIS_MACHINE | _random_functions():
            yield f"{function}()"
        if function == "age" and _count_arguments(node) == 1:
            yield "age() with one argument, which counts from today"
        yield from (name for name in node.get("column_names", ())[:1] if name.lower() in _CLOCKS)
        if node.get("sample"):
            yield "a sample"
        node = list(node.values())
    if isinstance(node, list):
        for part in node:
            yield from _changing_parts(part)


def _count_arguments(call: dict[str, Any]) -> int:
    """In `date.age()`, the parser takes the first argument for a schema."""
    return len(call.get("arguments") or call.get("children") or ()) + bool(call["schema"])


@functools.cache
def _random_functions() -> set[str]:
    with connect() as database:
        rows = database.sql("SELECT function_name FROM duckdb_functions() WHERE stability = 'VOLATILE'")
        return {name for (name,) in rows.fetchall()} - {"error"}
