"""Reading and writing our small stored files, each of which carries its format version."""

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.errors import InputError, require_known_format
from cc_dagster.text import printable

FORMAT_VERSION = 1
_PREFIX = "cc_dagster."


def stamp_metadata(values: Mapping[str, object]) -> dict[str, str]:
    """Parquet metadata: each value as JSON, under our prefix, beside the format version."""
    stamped = {"format_version": FORMAT_VERSION, **values}
    return {_PREFIX + name: json.dumps(value) for name, value in stamped.items()}


def read_metadata(raw: Mapping[bytes, bytes] | None, where: str) -> dict[str, Any]:
    ours = {name.decode(): value for name, value in (raw or {}).items() if name.startswith(_PREFIX.encode())}
    if _PREFIX + "format_version" not in ours:
        raise ValueError("cc-dagster did not write it")
    require_known_format(ours[_PREFIX + "format_version"].decode(), FORMAT_VERSION, where)
    return {name.removeprefix(_PREFIX): json.loads(value) for name, value in ours.items()}


def to_parquet(table: pa.Table, metadata: Mapping[str, object]) -> bytes:
    sink = pa.BufferOutputStream()
    table = table.replace_schema_metadata(stamp_metadata(metadata))
    pq.write_table(table, sink, compression="zstd", row_group_size=20_000, write_page_checksum=True)
    return bytes(sink.getvalue())


def from_parquet(data: bytes, where: str, remedy: str) -> tuple[pa.Table, dict[str, Any]]:
    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        metadata = read_metadata(file.metadata.metadata, where)
        return file.read(use_threads=False).replace_schema_metadata(), metadata
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"Cannot read {where}: {printable(error)}. {remedy}") from None


def to_json(values: Mapping[str, object]) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, **values}).encode()


def from_json(data: bytes | None, where: str) -> dict[str, Any] | None:
    """None if the file is absent or was torn by a power cut."""
    try:
        values: dict[str, Any] = json.loads(data or b"")
        require_known_format(values.pop("format_version"), FORMAT_VERSION, where)
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    return values
