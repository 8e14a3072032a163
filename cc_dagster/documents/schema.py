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
_OPT_OUT = pa.field("opt_out", pa.list_(pa.string()))
DETAILS = pa.schema(
    {
        "title": pa.string(),
        "author": pa.string(),
        "published": pa.date32(),
        "mime": pa.string(),
        "digest": pa.string(),
        "length": pa.int64(),
        "truncated": pa.bool_(),
    }
).append(_OPT_OUT)
DETAILED_SCHEMA = pa.schema([*SCHEMA, *DETAILS])


def schema_of(details: bool, *, from_responses: bool = False) -> pa.Schema:
    """Whether a page opted out is always kept, if its response was read. A WET record does not tell."""
    if details:
        return DETAILED_SCHEMA
    return SCHEMA.append(_OPT_OUT) if from_responses else SCHEMA
