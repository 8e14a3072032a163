"""Deleting what a destination no longer needs."""

from collections.abc import Sequence
from typing import Literal

from cc_dagster.api.blocking import blocking, public
from cc_dagster.api.inventory import take_inventory
from cc_dagster.core.concurrency import offload
from cc_dagster.core.reports.removal import Removal
from cc_dagster.core.settings import Settings
from cc_dagster.inventory.removal_request import RemovalRequest, plan_removal
from cc_dagster.store import Destination, open_store
from cc_dagster.store.base import storage_errors


@public
async def remove_async(
    destination: Destination,
    *,
    crawl: str | Sequence[str] | None = None,
    subset: str | None = None,
    only: Literal["files", "documents", "pages"] | None = None,
    recipe: str | None = None,
    query: str | None = None,
    corpus: str | None = None,
    version: str | None = None,
    keep_last: int | None = None,
    partials: bool = False,
    missing: bool = False,
    settings: Settings | None = None,
    dry_run: bool = False,
) -> Removal:
    """Delete files that cc-dagster recorded, and their records. Unlike the command, it does not ask.

    The arguments narrow each other. Snapshots and the table of runs stay. If it is stopped, calling it
    again finishes the removal. Schedules do not bring back what it removed.

    Args:
        destination: A folder, or a bucket's URL.
        crawl: The crawls whose files, documents and pages go: ids, or a text such as "A,B" or "A..B".
        subset: Only this subset's files and documents.
        only: Only the downloaded "files", the "documents" or the "pages".
        recipe: Only the documents of this recipe. The first 6 characters of its hash are enough.
        query: Only the pages of this query. The first 6 characters of its hash are enough.
        corpus: The name of a corpus, all of whose versions go.
        version: Only this version of that corpus. Its first 6 characters are enough.
        keep_last: Remove the crawls that are older than this many finished ones. Each subset and each
            query counts its own, and so do news months. Documents that a stored corpus was built from stay.
        partials: Delete only partial files that no run is using.
        missing: Delete no file, but forget the keys that have none, and the runs that failed or died.
        settings: Used to reach a bucket.
        dry_run: Change nothing, and report what would go.

    Returns:
        What went, how much that freed, and which snapshots it broke.

    Raises:
        InputError: Nothing was chosen, nothing matches, or a run is using what was chosen.
        IncompleteError: Storage failed. Call it again to finish.
    """
    settings = settings or Settings()
    store = open_store(destination, settings)
    request = RemovalRequest(
        crawls=[crawl] if isinstance(crawl, str) else crawl,
        subset=subset,
        only=only,
        recipe=recipe,
        query=query,
        corpus=corpus,
        version=version,
        keep_last=keep_last,
        partials=partials,
        missing=missing,
    )
    with storage_errors(store):
        plan = await offload(plan_removal, await offload(take_inventory, store), request, settings)
        report = await offload(plan.report)
        if not dry_run:
            await offload(plan.carry_out)
    return report


remove = blocking(remove_async)
