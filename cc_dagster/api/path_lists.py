"""Saving a published list of keys on local disk."""

import gzip
import io
import os
from collections.abc import Sequence
from pathlib import Path

from cc_dagster.api.blocking import blocking, public
from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent, ignore
from cc_dagster.core.files import remove_leftovers, write_atomically
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import printable, redact
from cc_dagster.crawls.ids import list_key
from cc_dagster.crawls.keys import base_name, key_problem, part_of
from cc_dagster.crawls.selection import keep_folders
from cc_dagster.origin.discovery import resolve
from cc_dagster.origin.key_lists import read_list, to_key
from cc_dagster.origin.listing import connect, fetch_listing
from cc_dagster.store import Destination


@public
async def download_paths_async(
    crawl: str,
    subset: str,
    destination: Destination,
    *,
    parts: Sequence[str] = (),
    settings: Settings | None = None,
    on_event: OnEvent | None = None,
) -> Path:
    """Save a crawl's list of keys as `<subset>.paths.gz` in a folder.

    Args:
        crawl: CC-MAIN-YYYY-WW, CC-NEWS-YYYY-MM or "latest".
        subset: Such as "wet", or "segment" for the list of segments.
        destination: A local folder.
        parts: Of "cc-index-table", keep only these parts. Other subsets have no parts.
        settings: How to download.
        on_event: Called with each Notice.

    Returns:
        The path of the saved list.

    Raises:
        InputError: The crawl or subset does not exist, or the folder cannot be written to.
        IncompleteError: The origin did not deliver the list.
    """
    settings = settings or Settings()
    emit = on_event or ignore
    crawl_subset = await resolve(crawl, subset, settings, emit, allow_segment=True)
    key = list_key(*crawl_subset)

    if parts and crawl_subset.subset != "cc-index-table":  # no error, because cc-downloader accepts it
        emit(Notice(f"Only cc-index-table has parts, so the whole {crawl_subset.subset} list is saved."))

    def keep_parts(body: bytes) -> bytes:
        if not parts or crawl_subset.subset != "cc-index-table":
            return body
        keys = keep_folders(read_list(io.BytesIO(body), key, settings.base_url), "part", part_of, parts)
        return gzip.compress("".join(f"{kept}\n" for kept in keys).encode(), mtime=0)

    folder = _local_folder(destination)
    async with connect(settings, emit) as origin:
        body = await fetch_listing(origin, key, emit, keep_parts, crawl_subset)
    return await offload(_save, body, folder / base_name(key))


@public
async def download_contrib_paths_async(
    url: str, destination: Destination, *, settings: Settings | None = None, on_event: OnEvent | None = None
) -> Path:
    """Save a contributed data set's list of keys, under its own name, in a folder.

    Args:
        url: The list's URL at the origin, or its key.
        destination: A local folder.
        settings: How to download.
        on_event: Called with each Notice.

    Returns:
        The path of the saved list.

    Raises:
        InputError: The origin has no such list, or the folder cannot be written to.
        IncompleteError: The origin did not deliver the list.
    """
    settings = settings or Settings()
    emit = on_event or ignore
    key = to_key(redact(url.strip()), redact(settings.base_url).rstrip("/") + "/")
    problem = "it is on another host" if "://" in key else key_problem(key)
    if problem:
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
    try:
        remove_leftovers(target.parent)
        write_atomically(target, body)
    except OSError as error:
        raise InputError(
            f"Cannot write {printable(target)}: {error.strerror}. Choose a folder that you can write to."
        ) from None
    return target


download_paths = blocking(download_paths_async)
download_contrib_paths = blocking(download_contrib_paths_async)
