"""Reading the keys that a user hands to `download`: a list, a snapshot or the keys themselves."""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, cast

from cc_dagster.core.concurrency import BLOCK_SIZE
from cc_dagster.core.errors import InputError
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import printable
from cc_dagster.crawls.key_lists import MAX_BYTES, parse_lines, read_list
from cc_dagster.crawls.keys import key_problem
from cc_dagster.store.snapshot_files import parse_snapshot

Paths = str | os.PathLike[str] | IO[bytes] | Iterable[str]


def read_paths(paths: Paths, settings: Settings) -> tuple[list[str], dict[str, str]]:
    is_file_name = isinstance(paths, str | os.PathLike)
    if not is_file_name and not isinstance(paths, io.BufferedIOBase | io.RawIOBase):
        return parse_lines(map(str, cast(Iterable[str], paths)), "the list", settings.base_url), {}
    name = printable(paths if is_file_name else getattr(paths, "name", "the list"))
    try:
        with _seekable(paths) as file:
            if file.read(4) != b"PAR1":
                return read_list(file, name, settings.base_url), {}
            file.seek(0)
            files = parse_snapshot(file.read(), name)[0]
    except OSError as error:
        raise InputError(
            f"Cannot read the list {name}: {error.strerror or error}. Name a local file of keys; "
            "`cc-dagster download-paths` gets one."
        ) from None
    if "sources" in files.column_names:
        entries = [source for sources in files["sources"].to_pylist() for source in sources]
    else:
        entries = files.select(["path", "sha256"]).to_pylist()
    pinned = {entry["path"]: entry["sha256"] for entry in entries}
    for key in pinned:
        if problem := key_problem(key):
            raise InputError(
                f"{name} holds '{printable(key)}', which is not a key: {problem}. Do not use it."
            )
    return list(pinned), pinned


@contextlib.contextmanager
def _seekable(paths: Paths) -> Iterator[IO[bytes]]:
    with contextlib.ExitStack() as stack:
        if isinstance(paths, str | os.PathLike):
            paths = stack.enter_context(open(os.path.expanduser(paths), "rb"))
        file = cast(IO[bytes], paths)
        if not file.seekable():
            spool = stack.enter_context(tempfile.TemporaryFile())
            while spool.tell() <= MAX_BYTES and (block := file.read(BLOCK_SIZE)):
                spool.write(block)
            file = spool
        file.seek(0)
        yield file
