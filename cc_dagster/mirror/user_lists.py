"""Reading the keys that a user hands to `download`: a list, a table, a snapshot or the keys themselves."""

import io
import os
from collections.abc import Iterable
from typing import TypeGuard, cast

import pyarrow.parquet as pq

from cc_dagster.core.errors import InputError
from cc_dagster.core.settings import Settings
from cc_dagster.core.user_files import FileLike, UserFile, open_user_file
from cc_dagster.core.wording import printable
from cc_dagster.crawls.key_lists import parse_lines, read_keys
from cc_dagster.crawls.keys import key_problem
from cc_dagster.store.snapshot_files import FILE_COLUMNS, parse_snapshot

Paths = FileLike | Iterable[str]

LIST_REMEDY = "Name a local file of keys; `cc-dagster download-paths` gets one."


def is_file(paths: Paths) -> TypeGuard[FileLike]:
    return isinstance(paths, str | os.PathLike | io.BufferedIOBase | io.RawIOBase)


def read_paths(paths: Paths, settings: Settings) -> tuple[list[str], dict[str, str]]:
    """The keys, and the sha256 that each must have if they come from a snapshot."""
    if not is_file(paths):
        return parse_lines(
            enumerate(map(str, cast(Iterable[str], paths)), 1), "the list", settings.base_url
        ), {}
    with open_user_file(paths, LIST_REMEDY) as file:
        return read_file_of_keys(file, settings)


def read_file_of_keys(file: UserFile, settings: Settings) -> tuple[list[str], dict[str, str]]:
    if not is_snapshot(file):
        return read_keys(file, settings.base_url), {}
    files = parse_snapshot(file.read(), file.name)[0]
    if "sources" in files.column_names:
        entries = [source for sources in files["sources"].to_pylist() for source in sources]
    else:
        entries = files.select(["path", "sha256"]).to_pylist()
    pinned = {entry["path"]: entry["sha256"] for entry in entries}
    for key in pinned:
        if problem := key_problem(key):
            raise InputError(
                f"{file.name} holds '{printable(key)}', which is not a key: {problem}. Do not use it."
            )
    return list(pinned), pinned


def is_snapshot(file: UserFile) -> bool:
    """Whether it is meant as a snapshot. One that lost its metadata must not pass as a table of keys."""
    if not file.is_parquet:
        return False
    schema = pq.read_schema(file.stream)
    return b"cc_dagster.data_version" in (schema.metadata or {}) or schema.names[:3] == FILE_COLUMNS
