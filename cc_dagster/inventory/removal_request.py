"""Turning what a user asks `remove` for into a plan."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from cc_dagster.core.errors import InputError
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import printable
from cc_dagster.crawls.ids import parse_subset
from cc_dagster.crawls.ranges import expand_crawls
from cc_dagster.crawls.series import MAIN
from cc_dagster.inventory.graph import Inventory
from cc_dagster.inventory.holding import Holding
from cc_dagster.inventory.partials import idle_partials
from cc_dagster.inventory.removal import Cut, RemovalPlan
from cc_dagster.inventory.retention import names_held, older_than_last
from cc_dagster.jobs.heartbeats import read_heartbeats
from cc_dagster.origin.catalog import CachedCatalog
from cc_dagster.store.base import Store
from cc_dagster.store.targets import Kind, Target, removed_targets

ONLY: dict[str, Kind] = {"files": "download", "documents": "extract", "pages": "pages"}
_SHORTEST_PREFIX = 6
_MOST_NAMES_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class RemovalRequest:
    """The arguments of `remove`."""

    crawls: Collection[str] | None
    subset: str | None
    only: str | None
    recipe: str | None
    query: str | None
    corpus: str | None
    version: str | None
    keep_last: int | None
    partials: bool
    missing: bool

    def __post_init__(self) -> None:
        problem = self._problem()
        if problem:
            raise InputError(problem)

    def _problem(self) -> str | None:
        hashes = {"--recipe": self.recipe, "--query": self.query, "--version": self.version}
        if not (self.narrows or self.keep_last is not None or self.partials or self.missing):
            return (
                "Say what to remove: --crawl, --subset, --recipe, --query, --corpus, --keep-last, --partials "
                "or --missing. `cc-dagster status` shows what is there."
            )
        if self.keep_last is not None and (type(self.keep_last) is not int or self.keep_last < 1):
            return f"--keep-last must be a whole number of at least 1, not '{printable(self.keep_last)}'."
        if self.keep_last and (self.crawls is not None or self.partials or self.missing):
            return "--keep-last chooses the crawls itself. Use it without --crawl, --partials and --missing."
        if self.only is not None and self.only not in ONLY:
            return f"--only must be files, documents or pages, not '{printable(self.only)}'."
        if sum(name is not None for name in (self.only, self.recipe, self.query, self.corpus)) > 1:
            return "--only, --recipe, --query and --corpus exclude each other. Remove one thing at a time."
        if self.corpus is not None and (self.crawls is not None or self.subset or self.keep_last):
            return "A corpus belongs to no one crawl. Use --corpus without --crawl, --subset and --keep-last."
        if self.version is not None and self.corpus is None:
            return "--version chooses a version of a corpus. Add --corpus NAME."
        for flag, start in hashes.items():
            if start is not None and len(start) < _SHORTEST_PREFIX:
                return f"{flag} needs the first {_SHORTEST_PREFIX} characters, as `status` shows them."
        return None

    @property
    def narrows(self) -> bool:
        names = self.crawls, self.subset, self.only, self.recipe, self.query, self.corpus, self.version
        return any(name is not None for name in names)

    def matches(self, target: Target) -> bool:
        kind, crawl, subset, name, version = target
        if kind == "feed":
            return False
        if self.corpus is not None:
            return (kind, name) == ("corpus", self.corpus) and (version or "").startswith(self.version or "")
        return (
            (kind != "corpus" or not (self.narrows or self.keep_last))
            and (self.crawls is None or crawl in self.crawls)
            and self.subset in (None, subset)
            and (self.only is None or kind == ONLY[self.only])
            and (self.recipe is None or (kind == "extract" and (name or "").startswith(self.recipe)))
            and (self.query is None or (kind == "pages" and (name or "").startswith(self.query)))
        )


def plan_removal(inventory: Inventory, as_typed: RemovalRequest, settings: Settings) -> RemovalPlan:
    """The command shows this plan, and carries out the very same one once the user agrees."""
    store = inventory.store
    request = _in_stored_spelling(as_typed, inventory.holdings, settings)
    plan = RemovalPlan(inventory)
    chosen = [holding for holding in inventory.holdings if request.matches(holding.target)]
    ended = {
        name: beat
        for name, beat in read_heartbeats(store).items()
        if beat.has_ended and any(map(request.matches, beat.targets)) and request.version is None
    }
    if request.narrows and not (chosen or ended or any(map(request.matches, removed_targets(store)))):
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
    if request.missing or not request.partials:
        plan.heartbeats += ended
    plan.require_no_live_run()
    return plan


def _in_stored_spelling(
    request: RemovalRequest, holdings: Sequence[Holding], settings: Settings
) -> RemovalRequest:
    if request.crawls is not None:
        held = {holding.target.crawl or "" for holding in holdings}
        in_catalog = CachedCatalog(settings.catalog_url).read().crawls
        known = sorted({*in_catalog, *filter(MAIN.id_pattern.match, held)})
        named = ([text] if text == "other" else expand_crawls(text, known) for text in request.crawls)
        request = replace(request, crawls=set[str]().union(*named))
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
