"""`--where` for a table, whose columns may be known only once a function has yielded them."""

import functools
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from cc_dagster.documents.conditions import check_condition, passes
from cc_dagster.documents.database import connect


def check_where(condition: str, schema: pa.Schema, *, has_more_columns: bool) -> None:
    check_condition(
        condition, _with_nulls(condition, schema.empty_table()).schema if has_more_columns else schema
    )


def kept_by(condition: str, rows: pa.Table) -> pa.Table:
    return rows.filter(passes(condition, _with_nulls(condition, rows)))


def unknown_columns(condition: str, schema: pa.Schema) -> list[str]:
    """Those that the condition names, and for which no row has had a value."""
    known = {field.name.lower() for field in schema if field.type != pa.null()}
    return sorted({path[0] for path in _references(condition)} - known)


def _with_nulls(condition: str, rows: pa.Table) -> pa.Table:
    """The rows with nulls for the unknown columns, in a type that lets `offer.price` be null too."""
    unknown = unknown_columns(condition, rows.schema)
    rows = rows.select([name for name in rows.column_names if name.lower() not in unknown])
    for name in unknown:
        kind = _type_with([path[1:] for path in _references(condition) if path[0] == name])
        rows = rows.append_column(name, pa.nulls(rows.num_rows, kind))
    return rows


def _type_with(paths: list[tuple[str, ...]]) -> pa.DataType:
    names = sorted({path[0] for path in paths if path})
    fields = {name: _type_with([path[1:] for path in paths if path[:1] == (name,)]) for name in names}
    return pa.struct(fields) if fields else pa.null()


@functools.cache
def _references(condition: str) -> set[tuple[str, ...]]:
    """Each column that the condition names, with the fields after it, in lower case."""
    with connect() as database:
        ((tree,),) = database.execute("SELECT json_serialize_sql(?)", [f"SELECT {condition}"]).fetchall()
    return set(_references_in(json.loads(tree)))


def _references_in(node: Any) -> Iterator[tuple[str, ...]]:
    if isinstance(node, dict) and node.get("class") == "COLUMN_REF":
        yield tuple(name.lower() for name in node["column_names"])
    elif isinstance(node, dict | list):
        for part in node.values() if isinstance(node, dict) else node:
            yield from _references_in(part)
