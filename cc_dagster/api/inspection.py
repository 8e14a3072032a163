"""Looking at a destination: what it holds, and whether its files still match their records."""

import os

from cc_dagster.api.blocking import blocking
from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.settings import Settings
from cc_dagster.mirror.status import Status, read_status
from cc_dagster.mirror.verification import Verification, pinned_files, rehash_files
from cc_dagster.store import Destination, open_store
from cc_dagster.store.base import Store
from cc_dagster.store.errors import storage_errors
from cc_dagster.store.layout import Layout, read_layout
from cc_dagster.store.manifest import all_manifests


def _layout_of_destination(store: Store) -> Layout:
    if layout := read_layout(store):
        return layout
    raise InputError(
        f"{store.root} is not a cc-dagster destination. Check the name. To take over files that another tool "
        "downloaded, run `cc-dagster fetch` or `download` on that folder."
    )


async def status_async(destination: Destination, *, settings: Settings | None = None) -> Status:
    """What the manifests and snapshots of a destination say. Reads no data file."""
    store = open_store(destination, settings)
    with storage_errors(store):
        return await offload(read_status, store, await offload(_layout_of_destination, store))


async def verify_async(
    destination: Destination,
    *,
    snapshot: str | os.PathLike[str] | None = None,
    settings: Settings | None = None,
) -> Verification:
    """Rehash the stored files, against the manifests or against one snapshot (a data version or a file).

    Files that differ from their manifest are marked in it, so the next download repairs them.
    """
    store = open_store(destination, settings)
    with storage_errors(store):
        layout = await offload(_layout_of_destination, store)
        manifests = (await offload(all_manifests, store, layout)).values()
        pinned = None if snapshot is None else await offload(pinned_files, store, layout, os.fspath(snapshot))
        return await rehash_files(store, manifests, pinned)


status = blocking(status_async)
verify = blocking(verify_async)
