"""The columns of a documents file."""

import pyarrow as pa

SCHEMA = pa.schema(
    {
        "text": pa.string(),
        "id": pa.string(),
        "url": pa.string(),
        "date": pa.timestamp("us", tz="UTC"),
        "language": pa.string(),
        "languages": pa.list_(pa.string()),
        "refers_to": pa.string(),
        "file_path": pa.string(),
        "offset": pa.int64(),
    }
)
DETAILS = pa.schema(
    {
        "title": pa.string(),
        "author": pa.string(),
        "published": pa.date32(),
        "mime": pa.string(),
        "digest": pa.string(),
        "length": pa.int64(),
        "truncated": pa.bool_(),
        "opt_out": pa.list_(pa.string()),
    }
)
DETAILED_SCHEMA = pa.schema([*SCHEMA, *DETAILS])


def schema_of(details: bool) -> pa.Schema:
    return DETAILED_SCHEMA if details else SCHEMA


def with_detail_columns(rows: pa.Table) -> pa.Table:
    """Rows that were extracted without details get nulls."""
    if not has_details(rows.schema):
        for column in DETAILS:
            rows = rows.append_column(column, pa.nulls(rows.num_rows, column.type))
    return rows


def has_details(schema: pa.Schema) -> bool:
    return set(DETAILS.names) <= set(schema.names)
