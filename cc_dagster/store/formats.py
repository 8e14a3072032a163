"""Reading and writing our small stored files, each of which carries the version of its format."""

import contextlib
import hashlib
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.core.errors import InputError, require_known_format
from cc_dagster.core.wording import printable

BATCH_ROWS = 5000  # tables are handled in pieces of this size, which bounds memory
_GROUP_BYTES = 8 << 20
_PREFIX = "cc_dagster."


@dataclass(frozen=True, kw_only=True)
class Format:
    """One kind of stored file. The module that owns the kind declares it, so each has its own version."""

    version: int

    def stamp_metadata(self, values: Mapping[str, object]) -> dict[str, str]:
        """Parquet metadata: each value as JSON, under our prefix, beside the format version."""
        stamped = {"format_version": self.version, **values}
        return {_PREFIX + name: json.dumps(value) for name, value in stamped.items()}

    def read_metadata(self, raw: Mapping[bytes, bytes] | None, where: str) -> dict[str, Any]:
        ours = {
            name.decode(): value for name, value in (raw or {}).items() if name.startswith(_PREFIX.encode())
        }
        if _PREFIX + "format_version" not in ours:
            raise ValueError("cc-dagster did not write it")
        require_known_format(ours[_PREFIX + "format_version"].decode(), self.version, where)
        return {name.removeprefix(_PREFIX): json.loads(value) for name, value in ours.items()}

    def to_parquet(
        self, schema: pa.Schema, batches: Iterable[pa.Table], metadata: Mapping[str, object]
    ) -> bytes:
        sink = io.BytesIO()
        self.write_parquet(sink, schema, batches, metadata)
        return sink.getvalue()

    def write_parquet(
        self, sink: IO[bytes], schema: pa.Schema, batches: Iterable[pa.Table], metadata: Mapping[str, object]
    ) -> None:
        held = schema.empty_table()
        schema = schema.with_metadata(self.stamp_metadata(metadata))
        with pq.ParquetWriter(sink, schema, compression="zstd", write_page_checksum=True) as writer:
            for batch in batches:
                held = pa.concat_tables([held, batch])
                while held.num_rows > BATCH_ROWS:
                    writer.write_table(held.slice(0, BATCH_ROWS))
                    held = held.slice(BATCH_ROWS)
            # A row of a snapshot of pages has 400 kB, and the writer holds several copies of a row group.
            writer.write_table(held, max(1, held.num_rows * _GROUP_BYTES // max(held.nbytes, _GROUP_BYTES)))

    def from_parquet(
        self,
        data: bytes,
        where: str,
        remedy: str,
        schema: pa.Schema | None = None,
        *,
        columns: Sequence[str] | None = None,
    ) -> tuple[Iterator[pa.Table], dict[str, Any]]:
        """The row groups, decoded as they are asked for, and our metadata. Damage raises InputError."""

        @contextlib.contextmanager
        def refusing() -> Iterator[None]:
            try:
                yield
            except (pa.ArrowException, OSError, ValueError, KeyError) as error:
                raise InputError(f"Cannot read {where}: {printable(error)}. {remedy}") from None

        def row_groups() -> Iterator[pa.Table]:
            with refusing():
                rows = 0
                for position in range(file.num_row_groups):
                    table = file.read_row_group(
                        position, columns, use_threads=False
                    ).replace_schema_metadata()
                    # Checksums cover the pages, but neither their headers nor the footer.
                    table.validate(full=True)
                    if schema and not table.schema.equals(schema):
                        raise ValueError("it has other columns than it should")
                    rows += table.num_rows
                    yield table
                if rows != file.metadata.num_rows:
                    raise ValueError("some of its rows are gone")

        with refusing():
            file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True, pre_buffer=False)
            return row_groups(), self.read_metadata(file.metadata.metadata, where)

    def to_json(self, values: Mapping[str, object]) -> bytes:
        return json.dumps({"format_version": self.version, **values}).encode()

    def to_checked_json(self, values: Mapping[str, object]) -> bytes:
        return self.to_json({**values, "checksum": _checksum(values)})

    def from_checked_json(self, data: bytes | None, where: str) -> dict[str, Any] | None:
        """None if the file is absent or damaged in any way."""
        values = self.from_json(data, where)
        return values if values and values.pop("checksum", None) == _checksum(values) else None

    def from_json(self, data: bytes | None, where: str) -> dict[str, Any] | None:
        """None if the file is absent or was torn by a power cut."""
        try:
            values: dict[str, Any] = json.loads(data or b"")
            require_known_format(values.pop("format_version"), self.version, where)
        except (ValueError, KeyError, TypeError, AttributeError):
            return None
        return values


def _checksum(values: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def compress(table: pa.Table) -> pa.Buffer:
    """Shrink a table in memory. A whole crawl's keys and hashes then take a third of the room."""
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return pa.py_buffer(sink.getvalue().to_pybytes())  # a copy, as the sink's buffer has spare room


def decompress(compressed: pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(compressed, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
