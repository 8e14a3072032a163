"""Reading the keys that a user hands to `download`: a list, a table, a snapshot or the keys themselves."""

import contextlib
import io
import os
from collections.abc import Iterable
from typing import NamedTuple, TypeGuard, cast

import pyarrow.parquet as pq

from cc_dagster.core.errors import InputError
from cc_dagster.core.settings import Settings
from cc_dagster.core.user_files import FileLike, UserFile
from cc_dagster.core.wording import printable
from cc_dagster.crawls.keys import key_problem
from cc_dagster.origin.key_lists import ListsRecords, parse_lines, read_keys
from cc_dagster.store.snapshot_files import FILE_COLUMNS, kind_of_snapshot, parse_snapshot
from cc_dagster.store.targets import Kind

Paths = FileLike | Iterable[str]

LIST_REMEDY = "Name a local file of keys; `cc-dagster download-paths` gets one."


class ListedKeys(NamedTuple):
    """`pinned` is the sha256 that each key must have, if the keys come from a snapshot."""

    keys: list[str]
    pinned: dict[str, str]


def is_file(paths: Paths) -> TypeGuard[FileLike]:
    return isinstance(paths, str | os.PathLike | io.BufferedIOBase | io.RawIOBase)


def read_given_keys(keys: Paths, settings: Settings) -> ListedKeys:
    """For keys that are not in a file."""
    lines = enumerate(map(str, cast(Iterable[str], keys)), 1)
    return ListedKeys(parse_lines(lines, "the list", settings.base_url), {})


def read_file_of_keys(file: UserFile, settings: Settings) -> ListedKeys:
    kind = kind_of_snapshot_file(file)
    if kind is None:
        return ListedKeys(read_keys(file, settings.base_url), {})
    files = parse_snapshot(file.read(), file.name)[0]
    if kind in ("extract", "scan"):
        entries = [source for sources in files["sources"].to_pylist() for source in sources]
    else:
        entries = files.select(["path", "sha256"]).to_pylist()
    pinned = {entry["path"]: entry["sha256"] for entry in entries}
    for key in pinned:
        problem = key_problem(key)
        if problem:
            raise InputError(
                f"{file.name} holds '{printable(key)}', which is not a key: {problem}. Do not use it."
            )
    return ListedKeys(list(pinned), pinned)


def read_whole_files(file: UserFile, settings: Settings) -> ListedKeys | None:
    """None if the file lists single pages."""
    with contextlib.suppress(ListsRecords):
        return None if kind_of_snapshot_file(file) == "pages" else read_file_of_keys(file, settings)
    return None


def kind_of_snapshot_file(file: UserFile) -> Kind | None:
    """None unless it is meant as a snapshot. One that lost its metadata must not pass as a table of keys."""
    if not file.is_parquet:
        return None
    with file.explaining_damage():
        schema = pq.read_schema(file.stream)
    is_snapshot = b"cc_dagster.data_version" in (schema.metadata or {}) or schema.names[:3] == FILE_COLUMNS
    return kind_of_snapshot(schema.names) if is_snapshot else None
