"""A digest of rows that does not depend on how Parquet stores them, nor on how they are batched.

Never change the encoding: lock files hold these digests. A value is its UTF-8 text, where integers are
decimal and times are microseconds since 1970. Each column has two SHA-256 hashes: one of its values'
lengths (64-bit little-endian, -1 for null), and one of the values themselves. A column of lists hashes the
lists' lengths, and its items count as a further column named `<name>.item`. A map is a list of structs,
and each field of a struct is a column `<name>.<field>`. The digest is the SHA-256 of the lines
`name<TAB>lengths hash<TAB>values hash<LF>`, sorted by name. A table with no rows has no lines.
"""

import hashlib
from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc


class RowDigest:
    """Feed it the rows in order, in tables or batches of any size."""

    def __init__(self) -> None:
        self._hashes = defaultdict[str, tuple["hashlib._Hash", "hashlib._Hash"]](
            lambda: (hashlib.sha256(), hashlib.sha256())
        )

    def update(self, rows: pa.Table | pa.RecordBatch) -> None:
        for batch in rows.to_batches() if isinstance(rows, pa.Table) else [rows]:
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                self._add(name, column)

    def hexdigest(self) -> str:
        lines = (
            f"{name}\t{lengths.hexdigest()}\t{values.hexdigest()}\n"
            for name, (lengths, values) in sorted(self._hashes.items())
        )
        return hashlib.sha256("".join(lines).encode()).hexdigest()

    def _add(self, name: str, column: pa.Array) -> None:
        if not len(column):
            return
        if pa.types.is_struct(column.type):
            for field, inner in zip(column.type, column.flatten(), strict=True):
                self._add(f"{name}.{field.name}", inner)
            return
        if pa.types.is_map(column.type):
            column = column.cast(
                pa.list_(pa.struct({"key": column.type.key_type, "value": column.type.item_type}))
            )
        lengths, values = self._hashes[name]
        if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
            lengths.update(_little_endian(pc.list_value_length(column)))
            self._add(f"{name}.item", column.flatten())
            return
        if pa.types.is_timestamp(column.type):
            column = column.cast(pa.timestamp("us", column.type.tz)).cast(pa.int64())
        texts = column.cast(pa.large_binary() if pa.types.is_binary(column.type) else pa.large_string())
        lengths.update(_little_endian(pc.binary_length(texts)))
        texts = texts.drop_null()
        if texts:
            _, offsets, data = texts.buffers()
            ends = memoryview(offsets).cast("q")
            values.update(data[ends[texts.offset] : ends[texts.offset + len(texts)]] if data else b"")


def _little_endian(lengths: pa.Array) -> pa.Buffer:
    numbers = lengths.cast(pa.int64()).fill_null(-1)
    return numbers.buffers()[1].slice(numbers.offset * 8, len(numbers) * 8)
