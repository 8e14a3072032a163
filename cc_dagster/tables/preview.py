"""A few rows of a table, for a terminal or for Dagster."""

import contextlib
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cc_dagster.core.wording import as_written
from cc_dagster.sources.examining import UNREADABLE
from cc_dagster.store.base import Store
from cc_dagster.tables.columns import PAGE_COLUMNS

_ROWS = 5
_CHARACTERS = 200


def first_rows(store: Store, snapshot_rows: Iterable[pa.Table]) -> list[dict[str, str | None]]:
    """Each has the table's own columns and the page's URL and address, as short and printable texts."""
    rows: list[dict[str, Any]] = []
    for files in snapshot_rows:
        for path in files.filter(pc.greater(files["rows"], 0))["path"].to_pylist():
            with (
                contextlib.suppress(*UNREADABLE),
                store.local_copy(path) as file,
                pq.ParquetFile(file) as data,
            ):
                rows += next(data.iter_batches(_ROWS - len(rows))).to_pylist()
            if len(rows) == _ROWS:
                return list(map(_shown, rows))
    return list(map(_shown, rows))


def _shown(row: dict[str, Any]) -> dict[str, str | None]:
    own = {name: value for name, value in row.items() if name not in PAGE_COLUMNS.names}
    shown = {
        as_written(name): None if one is None else as_written(str(one), _CHARACTERS)
        for name, one in own.items()
    }
    return shown | {
        "url": as_written(row["url"]),
        "file_path:offset": as_written(f"{row['file_path']}:{row['offset']}"),
    }
