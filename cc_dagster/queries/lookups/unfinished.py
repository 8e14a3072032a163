"""What a search has found so far, kept in the state folder so that a rerun continues."""

import contextlib
import hashlib
import shutil
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from cc_dagster.core.errors import InputError
from cc_dagster.core.files import move_into_place, temporary_beside
from cc_dagster.core.settings import state_dir
from cc_dagster.queries.hits import KEYED_HITS
from cc_dagster.store.formats import Format

_FORMAT = Format(version=1)
_SECONDS_KEPT = 7 * 24 * 3600
_ROOM_TO_LEAVE = 1_000_000_000


def searches_folder() -> Path:
    return state_dir() / "searches-v1"


def forget_old_searches() -> None:
    with contextlib.suppress(OSError):
        for folder in searches_folder().iterdir():
            if time.time() - folder.stat().st_mtime > _SECONDS_KEPT:
                shutil.rmtree(folder, ignore_errors=True)


class UnfinishedSearch:
    """One crawl's part of a search: the hits of each piece, and in the end the crawl's rows.

    Its methods block. A search never fails because of them, and what is damaged counts as absent.
    """

    def __init__(self, *identity: str) -> None:
        self._folder = searches_folder() / _digest(" ".join(identity))
        self._rows = self._folder / "rows.parquet"

    def scanned(self, names: Iterable[str]) -> set[str]:
        with contextlib.suppress(OSError):
            held = set(self._folder.iterdir())
            return {name for name in names if self._piece(name) in held}
        return set()

    def read_scanned(self, name: str) -> pa.Table | None:
        parts = [KEYED_HITS.empty_table()]
        return None if _read(self._piece(name), KEYED_HITS, parts.append) is None else pa.concat_tables(parts)

    def save_scanned(self, name: str, hits: pa.Table) -> None:
        _write(self._piece(name), KEYED_HITS, [hits], {})

    @property
    def has_rows(self) -> bool:
        with contextlib.suppress(OSError):
            return self._rows.exists()
        return False

    def read_rows(self, schema: pa.Schema, take: Callable[[pa.Table], object]) -> dict[str, Any] | None:
        """Gives the rows to `take`, and returns the note on them. None means that they are not all there."""
        return _read(self._rows, schema, take)

    def save_rows(self, schema: pa.Schema, rows: Iterable[pa.Table], note: Mapping[str, object]) -> None:
        if _write(self._rows, schema, rows, note):
            with contextlib.suppress(OSError):
                for piece in self._folder.glob("piece-*"):
                    piece.unlink()

    def forget(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _piece(self, name: str) -> Path:
        return self._folder / f"piece-{_digest(name)}.parquet"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _read(path: Path, schema: pa.Schema, take: Callable[[pa.Table], object]) -> dict[str, Any] | None:
    with contextlib.suppress(OSError, InputError), pa.memory_map(str(path)) as file:
        tables, note = _FORMAT.from_parquet(file.read_buffer(), str(path), "", schema)
        for table in tables:
            take(table)
        return note
    return None


def _write(path: Path, schema: pa.Schema, rows: Iterable[pa.Table], note: Mapping[str, object]) -> bool:
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(path.parent).free > _ROOM_TO_LEAVE:
            with temporary_beside(path) as temporary:
                with temporary.open("wb") as file:
                    _FORMAT.write_parquet(file, schema, rows, note)
                move_into_place(temporary, path, durable=False)
            return True
    return False
