"""Looking at a destination: what it holds, and whether its files still match their records."""

import os
from collections.abc import Callable

from cc_dagster.api.blocking import blocking, public
from cc_dagster.api.holdings import all_holdings
from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import STUCK_AFTER
from cc_dagster.core.settings import Settings
from cc_dagster.core.user_files import open_user_file
from cc_dagster.core.wording import printable
from cc_dagster.mirror.inventory import read_status
from cc_dagster.mirror.status import Status
from cc_dagster.mirror.verification import Entries, Verification, verify_holdings
from cc_dagster.store import Destination, open_store
from cc_dagster.store.base import Store
from cc_dagster.store.errors import storage_errors
from cc_dagster.store.holdings import Target, is_safe_path
from cc_dagster.store.layout import Layout, layout_of_destination
from cc_dagster.store.snapshot_files import parse_snapshot, read_snapshot


@public
async def status_async(
    destination: Destination, *, settings: Settings | None = None, stuck_after: float = STUCK_AFTER
) -> Status:
    """Tell what a destination holds, and which runs are under way or in trouble.

    It reads the records and the sizes of the files, but not their contents, and it changes nothing.

    Args:
        destination: A folder, or a bucket's URL.
        settings: Used to reach a bucket.
        stuck_after: The seconds without progress after which a run counts as stuck.

    Returns:
        The status. Its `problems` are empty if all is well.

    Raises:
        InputError: It is not a destination, or a later release wrote its records.
        IncompleteError: Storage failed.
    """
    if not stuck_after > 0:
        raise InputError(f"--stuck-after must be a number of seconds above 0, not {stuck_after}.")
    store = open_store(destination, settings)
    with storage_errors(store):
        layout = await offload(layout_of_destination, store)
        return await offload(
            read_status, store, layout, await offload(all_holdings, store, layout), stuck_after
        )


@public
async def verify_async(
    destination: Destination,
    *,
    snapshot: str | os.PathLike[str] | None = None,
    settings: Settings | None = None,
) -> Verification:
    """Rehash the stored files: downloads, documents, pages and corpora.

    A file that differs from its record is marked, so that the next run of its job repairs it.

    Args:
        destination: A folder, or a bucket's URL.
        snapshot: A data version or a snapshot file. If given, exactly its files are checked against it.
        settings: Used to reach a bucket.

    Returns:
        The counts, and what is wrong with each damaged file. Damage raises no error.

    Raises:
        InputError: It is not a destination, or the snapshot cannot be read.
        IncompleteError: Storage failed in a way that says nothing about the files.
    """
    return await verify_store(open_store(destination, settings), snapshot=snapshot)


async def verify_store(
    store: Store,
    *,
    snapshot: str | os.PathLike[str] | None = None,
    only: Callable[[Target], bool] = lambda target: True,
) -> Verification:
    """`only` chooses the holdings whose records are read."""
    with storage_errors(store):
        layout = await offload(layout_of_destination, store)
        holdings = [one for one in await offload(all_holdings, store, layout) if only(one.target)]
        entries = None if snapshot is None else await offload(_entries, store, layout, os.fspath(snapshot))
        return await verify_holdings(store, holdings, entries)


def _entries(store: Store, layout: Layout, snapshot: str) -> Entries:
    if os.path.isfile(snapshot):
        with open_user_file(snapshot, "Name a file from a snapshots/ folder.") as file:
            files = parse_snapshot(file.read(), file.name)[0]
    else:
        files = read_snapshot(store, layout, snapshot)[0]
    columns = [name for name in files.column_names if name not in ("sources", "records")]
    entries = {entry["path"]: entry for entry in files.select(columns).to_pylist()}
    for path in entries:
        if not is_safe_path(path):
            raise InputError(
                f"{printable(snapshot)} holds the unsafe path '{printable(path)}'. Do not use it."
            )
    return entries


status = blocking(status_async)
verify = blocking(verify_async)
