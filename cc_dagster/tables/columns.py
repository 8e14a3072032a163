"""The columns of a table: those that every row has, and how the types of a function's values are found."""

import base64
import hashlib
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import pyarrow as pa

from cc_dagster.core.wording import printable

PAGE_COLUMNS = pa.schema(
    {
        "url": pa.string(),
        "date": pa.timestamp("us", tz="UTC"),
        "file_path": pa.string(),
        "offset": pa.int64(),
        "record_id": pa.string(),
    }
)
TAKEN_NAMES = (*PAGE_COLUMNS.names, "crawl")  # readers take the last from the folder's name
MOST_COLUMNS = 1000
NOT_CONVERTIBLE = (pa.ArrowException, ValueError, TypeError, OverflowError, RecursionError)


class Misfit(Exception):
    """A value that its column cannot hold."""

    def __init__(self, column: str, problem: str) -> None:
        super().__init__(column, problem)
        self.column = column
        self.problem = problem

    def __str__(self) -> str:
        return f"the column '{printable(self.column)}' {self.problem}"


def widened(schema: pa.Schema, fields: Iterable[pa.Field]) -> pa.Schema:
    """The schema that also holds these columns. Nulls fit any type, and whole numbers become floats.

    Raises:
        Misfit: No type holds the old and the new values of a column.
    """
    for field in fields:
        position = schema.get_field_index(field.name)
        if position < len(PAGE_COLUMNS):
            _check_name(schema, field.name)
            schema = schema.append(field)
        elif schema.types[position] != field.type:
            schema = schema.set(position, _widened_field(schema.field(position), field))
    return schema


def _check_name(schema: pa.Schema, name: str) -> None:
    same = [other for other in (*schema.names, *TAKEN_NAMES) if other.lower() == name.lower()]
    if same:
        raise Misfit(name, f"has the name of the table's column '{printable(same[0])}'. Rename it")
    if len(schema) >= MOST_COLUMNS:
        raise Misfit(name, f"is one more than the {MOST_COLUMNS:,} that a table can have. Yield JSON as text")


def _widened_field(old: pa.Field, new: pa.Field) -> pa.Field:
    try:
        if {old.type, new.type} != {pa.string(), pa.binary()}:  # which Arrow would make bytes
            return pa.unify_schemas([pa.schema([old]), pa.schema([new])], promote_options="permissive")[0]
    except pa.ArrowException:
        pass
    raise Misfit(new.name, f"has the type {printable(old.type)}, and this value is {printable(new.type)}")


def conformed(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """The rows in a schema that `widened` made from theirs. Raises Misfit if a number would lose digits."""
    columns = []
    for field in schema:
        if field.name not in rows.column_names:
            columns.append(pa.nulls(rows.num_rows, field.type))
        elif rows[field.name].type == field.type:
            columns.append(rows[field.name])
        else:
            columns.append(column_of(field, rows[field.name].to_pylist()))
    return pa.table(columns, schema=schema)


def column_of(field: pa.Field, values: list[Any]) -> pa.Array:
    try:
        return pa.array(values, field.type)
    except NOT_CONVERTIBLE as error:
        raise Misfit(field.name, f"cannot hold a value as {field.type}: {printable(error)}") from None


def storable(value: Any) -> Any:
    """A copy that later changes do not reach, in types that Parquet holds. An empty mapping becomes None."""
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC)
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Mapping):
        return {name: storable(one) for name, one in value.items()} or None
    if isinstance(value, set | frozenset):
        value = sorted(value)
    return [storable(one) for one in value] if isinstance(value, list | tuple) else value


def schema_as_text(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize().to_pybytes()).decode()


def schema_from_text(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def fingerprint(schema: pa.Schema) -> str:
    """What a file's row in the manifest holds of its schema."""
    types = [str(one).replace("<item: ", "<element: ") for one in schema.types]  # as Parquet renames them
    return hashlib.sha256(repr([schema.names, types]).encode()).hexdigest()[:16]
