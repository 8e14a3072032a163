"""Deleting what a destination no longer needs."""

from dataclasses import KW_ONLY
from functools import partial

from cc_dagster.api.arguments import takes
from cc_dagster.api.blocking import blocking
from cc_dagster.api.inventory import take_inventory
from cc_dagster.core.concurrency import offload
from cc_dagster.core.options import arguments
from cc_dagster.core.reports.removal import Removal
from cc_dagster.core.settings import Settings
from cc_dagster.inventory.options import RemoveRequest
from cc_dagster.inventory.removal_request import plan_removal
from cc_dagster.jobs.options import RunOptions
from cc_dagster.migration import open_destination
from cc_dagster.store import Destination
from cc_dagster.store.base import storage_errors


@arguments
class _Arguments(RunOptions, RemoveRequest):
    destination: Destination
    _: KW_ONLY
    settings: Settings | None = None


@takes(_Arguments)
async def remove_async(request: _Arguments) -> Removal:
    """Delete files that cc-dagster recorded, and their records. Unlike the command, it does not ask.

    The arguments narrow each other. Snapshots and the table of runs stay. If it is stopped, calling it
    again finishes the removal. Schedules do not bring back what it removed.

    Args:
        destination: A folder, or a bucket's URL.

    Returns:
        What went, how much that freed, and which snapshots it broke.

    Raises:
        InputError: Nothing was chosen, nothing matches, or a run is using what was chosen.
        IncompleteError: Storage failed. Call it again to finish.
    """
    settings = request.settings or Settings()
    store = await offload(
        partial(open_destination, request.destination, settings, writes=not request.dry_run)
    )
    with storage_errors(store):
        plan = await offload(plan_removal, await offload(take_inventory, store), request, settings)
        report = await offload(plan.report)
        if not request.dry_run:
            await offload(plan.carry_out)
    return report


remove = blocking(remove_async)
