"""Looking at a destination: what it holds, and whether its files still match their records."""

import os
from functools import partial

from cc_dagster.api.blocking import blocking, public
from cc_dagster.api.inventory import take_inventory
from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import STUCK_AFTER
from cc_dagster.core.settings import Settings
from cc_dagster.inventory.inspection import read_status
from cc_dagster.inventory.status import Status
from cc_dagster.inventory.verification import Verification, verify_inventory
from cc_dagster.migration import open_destination
from cc_dagster.store import Destination
from cc_dagster.store.base import storage_errors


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
    store = await offload(partial(open_destination, destination, settings, writes=False))
    with storage_errors(store):
        return await offload(read_status, await offload(take_inventory, store), stuck_after)


@public
async def verify_async(
    destination: Destination,
    *,
    snapshot: str | os.PathLike[str] | None = None,
    settings: Settings | None = None,
) -> Verification:
    """Rehash the stored downloads, documents, tables, pages and corpora, and read the cursors of feeds.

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
    store = await offload(partial(open_destination, destination, settings, writes=True))
    with storage_errors(store):
        inventory = await offload(take_inventory, store)
        return await verify_inventory(inventory, None if snapshot is None else os.fspath(snapshot))


status = blocking(status_async)
verify = blocking(verify_async)
