"""Deleting what a destination no longer needs."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal

from cc_dagster.api.blocking import blocking, public
from cc_dagster.api.holdings import all_holdings
from cc_dagster.core.concurrency import offload
from cc_dagster.core.reports.removal import Removal
from cc_dagster.core.settings import Settings
from cc_dagster.crawls.catalog import CachedCatalog
from cc_dagster.crawls.ids import parse_subset
from cc_dagster.crawls.ranges import expand_crawls
from cc_dagster.crawls.series import MAIN
from cc_dagster.mirror.removal import RemovalPlan
from cc_dagster.mirror.removal_choice import Choice, plan_choice
from cc_dagster.mirror.retention import remove_snapshots
from cc_dagster.store import Destination, open_store
from cc_dagster.store.base import Store
from cc_dagster.store.errors import storage_errors
from cc_dagster.store.holdings import Holding, Target
from cc_dagster.store.layout import layout_of_destination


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
        keep_last: Remove the crawls that are older than this many finished ones. News months are
            counted apart, and documents that a stored corpus was built from stay.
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
    choice = Choice(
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
        plan = await offload(plan_removal, store, choice, settings)
        report = await offload(plan.report)
        if not dry_run:
            await offload(plan.carry_out)
    return report


def plan_removal(store: Store, as_typed: Choice, settings: Settings) -> RemovalPlan:
    """The command shows this plan, and carries out the very same one once the user agrees."""
    layout = layout_of_destination(store)
    holdings = all_holdings(store, layout)
    return plan_choice(store, layout, holdings, _in_stored_spelling(as_typed, holdings, settings))


def _in_stored_spelling(choice: Choice, holdings: Sequence[Holding], settings: Settings) -> Choice:
    crawls, subset = choice.crawls, choice.subset
    if crawls is not None:
        held = {holding.target.crawl or "" for holding in holdings}
        known = sorted(
            {*CachedCatalog(settings.catalog_url).read().crawls, *filter(MAIN.id_pattern.match, held)}
        )
        crawls = {
            one for text in crawls for one in ([text] if text == "other" else expand_crawls(text, known))
        }
    if subset is not None and all(holding.target.subset != subset for holding in holdings):
        subset = parse_subset(subset)
    return replace(choice, crawls=crawls, subset=subset)


def remove_targets(store: Store, targets: Collection[Target], *, only_snapshots: Collection[str]) -> Removal:
    """Delete these snapshots of the targets, and those of their files that no other snapshot names.

    Documents that a stored corpus was built from stay, and so does whatever a run is using.
    """
    with storage_errors(store):
        return remove_snapshots(store, all_holdings(store, "tree"), targets, only_snapshots)


remove = blocking(remove_async)
