"""From a user's words to a job: fetching a crawl, downloading a list, and saving a list."""

import contextlib
import gzip
import io
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, cast

from cc_dagster.crawls.ids import list_key
from cc_dagster.crawls.keys import base_name, key_problem, part_of
from cc_dagster.crawls.lists import MAX_BYTES, parse_lines, read_list, to_key
from cc_dagster.crawls.selection import Selection, only
from cc_dagster.errors import InputError
from cc_dagster.mirror.job import Job
from cc_dagster.mirror.listing import fetch_list, fetch_listing, resolve
from cc_dagster.mirror.run import run_job
from cc_dagster.report import OnEvent, Report, ignore
from cc_dagster.settings import Settings
from cc_dagster.store import Destination, open_store
from cc_dagster.store.base import Store
from cc_dagster.store.layout import Layout
from cc_dagster.store.snapshot import parse_snapshot
from cc_dagster.text import printable, redact
from cc_dagster.threads import BLOCK_SIZE, offload
from cc_dagster.transfer.clock import Clock
from cc_dagster.transfer.origin import Origin

Paths = str | os.PathLike[str] | IO[bytes] | Iterable[str]


def connect(settings: Settings, emit: OnEvent, selection: Selection | None = None) -> Origin:
    shards = selection.shard[1] if selection and selection.shard else 1
    return Origin(settings.base_url, settings, Clock(), emit, shards)


async def fetch_async(
    crawl: str,
    subset: str,
    destination: Destination,
    *,
    selection: Selection | None = None,
    settings: Settings | None = None,
    dry_run: bool = False,
    on_event: OnEvent | None = None,
) -> Report:
    """Make `destination` hold verified copies of a crawl's files: all of them, or the `selection`.

    `crawl` is CC-MAIN-YYYY-WW, CC-NEWS-YYYY-MM or "latest". Call again to resume, repair or extend.
    Raises InputError for bad input, and IncompleteError if any file is lacking at the end.
    """
    settings, selection, emit = settings or Settings(), selection or Selection(), on_event or ignore
    store = open_store(destination, settings)
    return await fetch_into(store, crawl, subset, selection, settings, emit, dry_run=dry_run)


async def fetch_into(
    store: Store,
    crawl: str,
    subset: str,
    selection: Selection,
    settings: Settings,
    emit: OnEvent,
    *,
    dry_run: bool = False,
    listed: Sequence[str] | None = None,
    **job_options: Any,
) -> Report:
    """`listed` spares the request for the list."""
    group = await resolve(crawl, subset, settings, emit)
    async with connect(settings, emit, selection) as origin:
        listed = listed or await fetch_list(origin, group, emit)
        job = Job(store=store, listed=listed, selection=selection, group=group, **job_options)
        return await run_job(job, origin, emit, dry_run=dry_run)


async def list_files(crawl: str, subset: str, settings: Settings, emit: OnEvent) -> list[str]:
    group = await resolve(crawl, subset, settings, emit)
    async with connect(settings, emit) as origin:
        return await fetch_list(origin, group, emit)


async def download_async(
    paths: Paths,
    destination: Destination,
    *,
    selection: Selection | None = None,
    files_only: bool = False,
    numbered: bool = False,
    settings: Settings | None = None,
    dry_run: bool = False,
    on_event: OnEvent | None = None,
) -> Report:
    """Like `fetch`, for keys of your own: a list file, a snapshot file, or the keys themselves.

    `files_only` drops the folders from the names. `numbered` names WET files 0.txt.gz, 1.txt.gz and so
    on, by their place in the list. With a snapshot, a file that has another sha256 fails.
    """
    settings, selection, emit = settings or Settings(), selection or Selection(), on_event or ignore
    if files_only and numbered:
        raise InputError("--files-only and --numbered exclude each other. Choose one.")
    layout: Layout = "flat" if files_only else "numbered" if numbered else "tree"
    store = open_store(destination, settings)
    keys, pinned = await offload(_read_paths, paths, settings)
    job = Job(store=store, listed=keys, selection=selection, layout=layout, pinned=pinned)
    async with connect(settings, emit, selection) as origin:
        return await run_job(job, origin, emit, dry_run=dry_run)


def _read_paths(paths: Paths, settings: Settings) -> tuple[list[str], dict[str, str]]:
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


async def download_paths_async(
    crawl: str,
    subset: str,
    destination: Destination,
    *,
    parts: Sequence[str] = (),
    settings: Settings | None = None,
    on_event: OnEvent | None = None,
) -> Path:
    """Save a crawl's list as `<subset>.paths.gz` in a folder. `parts` filters the index table's list."""
    settings, emit = settings or Settings(), on_event or ignore
    group = await resolve(crawl, subset, settings, emit, allow_segment=True)
    key = list_key(*group)

    def keep_parts(body: bytes) -> bytes:
        if not parts or group.subset != "cc-index-table":  # cc-downloader ignores them elsewhere, too
            return body
        keys = only(read_list(io.BytesIO(body), key, settings.base_url), "part", part_of, parts)
        return gzip.compress("".join(f"{kept}\n" for kept in keys).encode(), mtime=0)

    folder = _local_folder(destination)
    async with connect(settings, emit) as origin:
        body = await fetch_listing(origin, key, emit, keep_parts, group)
    return await offload(_save, body, folder / base_name(key))


async def download_contrib_paths_async(
    url: str, destination: Destination, *, settings: Settings | None = None, on_event: OnEvent | None = None
) -> Path:
    """Save a contributed data set's list, under its own name, in a folder."""
    settings, emit = settings or Settings(), on_event or ignore
    key = to_key(redact(url.strip()), redact(settings.base_url).rstrip("/") + "/")
    if problem := "it is on another host" if "://" in key else key_problem(key):
        raise InputError(
            f"Cannot fetch '{printable(url)}': {problem}. Give a URL under "
            f"{redact(settings.base_url).rstrip('/')}/contrib/, or set --base-url to its host."
        )
    folder = _local_folder(destination)
    async with connect(settings, emit) as origin:
        body = await fetch_listing(origin, key, emit, bytes)
    return await offload(_save, body, folder / base_name(key))


def _local_folder(destination: Destination) -> Path:
    if "://" in os.fspath(destination):
        raise InputError("A list is saved on local disk. Name a folder, such as '.'.")
    return Path(os.path.expanduser(destination))


def _save(body: bytes, target: Path) -> Path:
    temporary = target.with_name(f".{uuid.uuid4().hex}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary.write_bytes(body)
        os.replace(temporary, target)
    except OSError as error:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise InputError(
            f"Cannot write {printable(target)}: {error.strerror}. Choose a folder that you can write to."
        ) from None
    return target
