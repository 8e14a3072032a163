"""Turning what a user asks `remove` for into a plan."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cc_dagster.core.errors import InputError
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import printable
from cc_dagster.crawls.ids import parse_subset
from cc_dagster.crawls.ranges import expand_crawls
from cc_dagster.crawls.series import MAIN
from cc_dagster.inventory.graph import Inventory
from cc_dagster.inventory.holding import Holding
from cc_dagster.inventory.options import ONLY, RemoveRequest
from cc_dagster.inventory.partials import idle_partials
from cc_dagster.inventory.removal import Cut, RemovalPlan
from cc_dagster.inventory.retention import names_held, older_than_last
from cc_dagster.jobs.heartbeats import read_heartbeats
from cc_dagster.jobs.news.note import count_holes
from cc_dagster.origin.catalog import CachedCatalog
from cc_dagster.store.base import Store
from cc_dagster.store.targets import Target, removed_targets

_MOST_NAMES_SHOWN = 10


def _matches(request: RemoveRequest, target: Target) -> bool:
    """Whether a request in the stored spelling chooses this."""
    kind, crawl, subset, name, version = target
    if kind == "feed":
        return False
    if request.corpus is not None:
        is_of_version = (version or "").startswith(request.version or "")
        return (kind, name) == ("corpus", request.corpus) and is_of_version
    return (
        (kind != "corpus" or not (request.narrows or request.keep_last))
        and (request.crawl is None or crawl in request.crawl)
        and request.subset in (None, subset)
        and (request.only is None or kind == ONLY[request.only])
        and (request.recipe is None or (kind == "extract" and (name or "").startswith(request.recipe)))
        and (request.table is None or (kind, name) == ("scan", request.table))
        and (request.query is None or (kind == "pages" and (name or "").startswith(request.query)))
    )


def plan_removal(inventory: Inventory, as_typed: RemoveRequest, settings: Settings) -> RemovalPlan:
    """The command shows this plan, and carries out the very same one once the user agrees."""
    store = inventory.store
    request = _in_stored_spelling(as_typed, inventory.holdings, settings)
    matches = partial(_matches, request)
    plan = RemovalPlan(inventory)
    chosen = [holding for holding in inventory.holdings if matches(holding.target)]
    ended = {
        name: beat
        for name, beat in read_heartbeats(store).items()
        if beat.has_ended and any(map(matches, beat.targets)) and request.version is None
    }
    if request.narrows and not (chosen or ended or any(map(matches, removed_targets(store)))):
        raise _nothing_matches(store, inventory.holdings)
    if request.keep_last:
        chosen = plan.spare(older_than_last(inventory, chosen, request.keep_last), for_corpora=True)
        targets = {holding.target for holding in chosen}
        ended = {name: beat for name, beat in ended.items() if targets.intersection(beat.targets)}
    if request.missing or request.partials:
        idle = plan.spare(chosen, for_corpora=False)
        if request.partials:
            _plan_partials(plan, idle, [one for one in chosen if one not in idle], request.narrows)
        if request.missing:
            for holding in idle:
                _plan_missing(plan, holding)
    else:
        for holding in chosen:
            plan.add_whole(holding)
        _warn_of_corpora(plan, chosen)
        _warn_of_consumers(plan, chosen)
    if request.missing and not request.narrows:
        plan.holes = count_holes(store)
    if request.missing or not request.partials:
        plan.heartbeats += ended
    plan.require_no_live_run()
    return plan


def _in_stored_spelling(
    request: RemoveRequest, holdings: Sequence[Holding], settings: Settings
) -> RemoveRequest:
    if request.crawl is not None:
        held = {holding.target.crawl or "" for holding in holdings}
        in_catalog = CachedCatalog(settings.catalog_url).read().crawls
        known = sorted({*in_catalog, *filter(MAIN.id_pattern.match, held)})
        named = ([text] if text == "other" else expand_crawls(text, known) for text in request.crawl)
        request = replace(request, crawl=[crawl for crawls in named for crawl in crawls])
    if request.subset is not None and all(holding.target.subset != request.subset for holding in holdings):
        request = replace(request, subset=parse_subset(request.subset))
    return request


def _warn_of_corpora(plan: RemovalPlan, chosen: Sequence[Holding]) -> None:
    for holding in chosen:
        corpora = [one for one in plan.inventory.made_into(holding) if one.target.kind == "corpus"]
        if corpora:
            plan.warnings.append(
                f"The corpus {corpora[0].target.name} was built from {holding.target}. It stays, but its "
                "next version will lack those documents."
            )


def _warn_of_consumers(plan: RemovalPlan, chosen: Sequence[Holding]) -> None:
    folders = {holding.folder for holding in chosen if holding.target.kind == "extract"}
    for consumer in plan.inventory.of_kind("feed") if folders else ():
        name = consumer.target.name
        try:
            unread = consumer.summary().details["unread"]
        except InputError as error:
            plan.warnings.append(f"What the consumer {name} has had of these documents is not known. {error}")
            continue
        count = sum(unread.get(folder, 0) for folder in folders)
        if count:
            plan.warnings.append(
                f"The consumer {name} has not had {count:,} of these documents. Read its feed first, or it "
                "will not get them."
            )


def _plan_partials(
    plan: RemovalPlan, idle: Sequence[Holding], busy: Sequence[Holding], narrows: bool
) -> None:
    """A run under way will resume the partial files of its keys, though it has not locked them yet."""

    def keys_of(holdings: Sequence[Holding]) -> list[str]:
        return [key for holding in holdings for key in holding.downloaded_keys()]

    awaited = set(idle_partials(plan.store, keys_of(busy)))
    unlocked = idle_partials(plan.store, keys_of(idle) if narrows else None)
    plan.add_partials(path for path in unlocked if path not in awaited)
    for holding in idle:
        plan.add_staged_files(holding)


def _plan_missing(plan: RemovalPlan, holding: Holding) -> None:
    kept = names_held(holding)
    gone = holding.recorded_names() - kept
    if not gone:
        return
    if not kept:
        plan.add_whole(holding)
    elif holding.can_forget:
        plan.cuts.append(Cut(holding, [], gone))
    else:
        plan.spared[str(holding.target)] = "only some of its files are gone; run it again, or remove it whole"
        return
    plan.keys_forgotten += len(gone)


def _nothing_matches(store: Store, holdings: Sequence[Holding]) -> InputError:
    names = [str(holding.target) for holding in holdings if holding.target.kind != "feed"]
    more = f"; and {len(names) - _MOST_NAMES_SHOWN:,} more" if len(names) > _MOST_NAMES_SHOWN else ""
    held = (
        f"It holds: {printable('; '.join(names[:_MOST_NAMES_SHOWN]), 1000)}{more}."
        if names
        else "It is empty."
    )
    return InputError(f"Nothing in {store.root} matches, so nothing was removed. {held}")
