"""Taking pages down."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from cc_dagster.api.arguments import Call, takes
from cc_dagster.api.blocking import blocking
from cc_dagster.api.inventory import take_inventory
from cc_dagster.core.concurrency import offload
from cc_dagster.core.events import OnEvent
from cc_dagster.core.given_values import as_texts
from cc_dagster.core.options import arguments
from cc_dagster.core.progress import Meter, with_progress
from cc_dagster.core.reports.takedown import Takedown
from cc_dagster.jobs.options import RunOptions
from cc_dagster.migration import open_destination
from cc_dagster.store import Destination
from cc_dagster.store.base import storage_errors
from cc_dagster.takedowns.entries import read_entries
from cc_dagster.takedowns.options import TakedownRequest
from cc_dagster.takedowns.plan import TakedownPlan, lift

T = TypeVar("T")


@arguments
class TakedownArguments(Call, RunOptions, TakedownRequest):
    destination: Destination
    entries: str | Sequence[str] = ()


@takes(TakedownArguments)
async def takedown_async(request: TakedownArguments) -> Takedown:
    """Erase pages from a destination, and keep them and their copies out for good. It does not ask.

    With no entries it only reports how many are in force, and finishes an erasing that was stopped.

    Args:
        destination: A folder, or a bucket's URL.
        entries: Domains, URLs, prefixes such as `example.org/forum/*`, or the ids of records.

    Returns:
        What it found and erased, and what it cannot change.

    Raises:
        InputError: An entry cannot be read, or one that is to be lifted is not in force.
        IncompleteError: The entries are in force, but a run or a damaged file kept something from being
            erased, or storage failed. Call it again to finish.
    """
    report, plan = await look(request, request.emit)
    if plan and not request.dry_run:
        await carry_out(plan, request.emit)
    return report


takedown = blocking(takedown_async)


async def look(request: TakedownArguments, emit: OnEvent) -> tuple[Takedown, TakedownPlan | None]:
    """The report, and the plan if there is something to erase. Lifting needs no plan, and is done here."""
    meter = Meter(lambda: None)

    def work() -> tuple[Takedown, TakedownPlan | None]:
        entries = read_entries(as_texts("entries", request.entries), request.entries_from)
        store = open_destination(request.destination, request.settings, writes=not request.dry_run)
        with storage_errors(store):
            inventory = take_inventory(store)
            if request.undo:
                return lift(inventory, entries, dry_run=request.dry_run), None
            plan = TakedownPlan(inventory, entries, meter)
            return plan.report(), None if plan.is_empty else plan

    return await _showing_progress(work, meter, emit)


async def carry_out(plan: TakedownPlan, emit: OnEvent) -> None:
    with storage_errors(plan.inventory.store):
        await _showing_progress(plan.carry_out, plan.meter, emit)


async def _showing_progress(work: Callable[[], T], meter: Meter, emit: OnEvent) -> T:
    def send_progress() -> None:
        progress = meter.progress()
        if progress:
            emit(progress)

    return await with_progress(partial(offload, work), send_progress)
