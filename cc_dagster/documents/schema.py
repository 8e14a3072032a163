"""The columns of a documents file."""

import pyarrow as pa

from cc_dagster.store.formats import Format

FORMAT = Format(version=1)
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
