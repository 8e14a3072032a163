"""Saving a published list of keys on local disk."""

import contextlib
import gzip
import io
import os
import uuid
from collections.abc import Sequence
from pathlib import Path

from cc_dagster.api.blocking import blocking
from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import printable, redact
from cc_dagster.crawls.ids import list_key
from cc_dagster.crawls.key_lists import read_list, to_key
from cc_dagster.crawls.keys import base_name, key_problem, part_of
from cc_dagster.crawls.selection import keep_folders
from cc_dagster.mirror.discovery import fetch_listing, resolve
from cc_dagster.mirror.fetching import connect
from cc_dagster.store import Destination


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
    crawl_subset = await resolve(crawl, subset, settings, emit, allow_segment=True)
    key = list_key(*crawl_subset)

    def keep_parts(body: bytes) -> bytes:
        if not parts or crawl_subset.subset != "cc-index-table":  # cc-downloader ignores them elsewhere, too
            return body
        keys = keep_folders(read_list(io.BytesIO(body), key, settings.base_url), "part", part_of, parts)
        return gzip.compress("".join(f"{kept}\n" for kept in keys).encode(), mtime=0)

    folder = _local_folder(destination)
    async with connect(settings, emit) as origin:
        body = await fetch_listing(origin, key, emit, keep_parts, crawl_subset)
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


download_paths = blocking(download_paths_async)
download_contrib_paths = blocking(download_contrib_paths_async)
