"""Opening a destination, and bringing the records that an earlier release left there up to date.

This is the only package that knows those records. It changes nothing outside `.cc-dagster/`.
"""

import asyncio

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice, OnEvent, ignore
from cc_dagster.core.settings import Settings
from cc_dagster.jobs.heartbeats import read_heartbeats
from cc_dagster.migration.preview import Preview
from cc_dagster.migration.steps import STEPS
from cc_dagster.store import Destination, open_store
from cc_dagster.store.base import PRIVATE, Store, storage_errors
from cc_dagster.store.layout import FORMAT, LAYOUT_FILE, layout_version, read_layout


def open_destination(
    destination: Destination, settings: Settings | None = None, *, writes: bool, emit: OnEvent = ignore
) -> Store:
    """The store of a destination, whose records are in this release's formats. It blocks.

    Unless the caller `writes` and the destination can be written to, the records are converted only in
    memory.
    """
    return _up_to_date(open_store(destination, settings), writes, emit)


async def open_for_job(destination: Destination, settings: Settings, emit: OnEvent, *, writes: bool) -> Store:
    """Like `open_destination`, but it waits out an outage of a bucket, as the job will."""
    store = open_store(destination, settings)
    store.report_outages_to(emit)
    loop = asyncio.get_running_loop()
    return await offload(_up_to_date, store, writes, lambda event: loop.call_soon_threadsafe(emit, event))


def _up_to_date(store: Store, writes: bool, emit: OnEvent) -> Store:
    with storage_errors(store):
        if not _is_outdated(store):
            return store
        if writes and _can_write(store):
            _migrate(store, emit)
            return store
        preview = Preview(store)
        with preview.keeping_changes_in_memory():
            _run_steps(preview)
        return preview


def _is_outdated(store: Store) -> bool:
    version = layout_version(store)
    if version is None:  # a new destination, or one whose layout file was lost
        return any(store.list(f"{PRIVATE}/{name}") for name in ("journals", "documents", "pages", "feeds"))
    return version < FORMAT.version


def _can_write(store: Store) -> bool:
    try:
        store.prepare()
    except InputError:
        return False
    return True


def _migrate(store: Store, emit: OnEvent) -> None:
    with store.lock("migration", "0"):
        # Downloads may go on, since their records have not changed.
        runs = [beat for beat in read_heartbeats(store).values() if beat.kind != "download"]
        running = next((beat for beat in runs if not beat.has_ended), None)
        if not _is_outdated(store):  # another process has done it, and the heartbeat may be its own
            return
        if running and layout_version(store):
            raise InputError(
                f"An earlier release of cc-dagster is still at work in {store.root}: {running.description} "
                f"(process {running.pid} on {running.host}). Let it end or stop it, and then run this again."
            )
        if layout_version(store):
            emit(Notice(f"Updating the records that an earlier release left in {store.root}."))
        _run_steps(store)


def _run_steps(store: Store) -> None:
    """The layout file is written last, so a migration that was killed starts again."""
    for step in STEPS:
        step(store)
    if layout_version(store):
        store.write(LAYOUT_FILE, FORMAT.to_json({"layout": read_layout(store)}))
