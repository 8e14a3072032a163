"""Turning what a user asks `remove` for into a plan."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.crawls.series import MAIN, NEWS, series_of
from cc_dagster.mirror.holdings import DownloadHolding
from cc_dagster.mirror.partials import idle_partials
from cc_dagster.mirror.removal import Cut, RemovalPlan, is_in_use
from cc_dagster.mirror.snapshots import readable_snapshots
from cc_dagster.store.base import Store
from cc_dagster.store.heartbeats import live_targets, read_heartbeats
from cc_dagster.store.holdings import KINDS_THAT_FORGET, Holding, Kind, Target
from cc_dagster.store.layout import Layout
from cc_dagster.store.removals import removed_targets
from cc_dagster.store.snapshot_files import read_snapshot

ONLY: dict[str, Kind] = {"files": "download", "documents": "extract", "pages": "pages"}
_SHORTEST_PREFIX = 6
_MOST_NAMES_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class Choice:
    """The arguments of `remove`, with crawls and subset in Common Crawl's spelling."""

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
        if problem := self._problem():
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


def plan_choice(store: Store, layout: Layout, holdings: Sequence[Holding], choice: Choice) -> RemovalPlan:
    plan, live = RemovalPlan(store, layout, holdings), live_targets(store)
    chosen = [holding for holding in holdings if choice.matches(holding.target)]
    ended = {
        name: beat
        for name, beat in read_heartbeats(store).items()
        if beat.has_ended and any(map(choice.matches, beat.targets)) and choice.version is None
    }
    if choice.narrows and not (chosen or ended or any(map(choice.matches, removed_targets(store)))):
        raise _nothing_matches(store, holdings)
    if choice.keep_last:
        chosen = _older_than_last(store, layout, chosen, choice.keep_last)
        chosen = spare_sources_of_corpora(plan, chosen)
        ended = {n: beat for n, beat in ended.items() if any(one.target in beat.targets for one in chosen)}
    if choice.keep_last or choice.missing or choice.partials:
        busy = [holding for holding in chosen if is_in_use(holding.target, live)]
        plan.spared |= {str(holding.target): "a run is using it" for holding in busy}
        chosen = [holding for holding in chosen if holding not in busy]
        if choice.partials:
            _plan_partials(plan, chosen if choice.narrows else None, busy)
            for holding in chosen:
                plan.add_staged_files(holding)
    if choice.missing:
        for holding in chosen:
            _plan_missing(plan, holding)
    elif not choice.partials:
        for holding in chosen:
            plan.add_whole(holding)
        _warn_of_corpora(plan, chosen)
    if choice.missing or not choice.partials:
        plan.heartbeats += ended
    plan.require_no_live_run()
    return plan


def spare_sources_of_corpora(plan: RemovalPlan, chosen: Sequence[Holding]) -> list[Holding]:
    """Those of `chosen` that no stored corpus was built from."""
    corpora = _corpora_by_source(plan.holdings)
    for holding in chosen:
        if holding.folder in corpora:
            plan.spared[str(holding.target)] = f"the corpus {corpora[holding.folder]} was built from them"
    return [holding for holding in chosen if holding.folder not in corpora]


def _corpora_by_source(holdings: Sequence[Holding]) -> dict[str, str | None]:
    return {folder: holding.target.name for holding in holdings for folder in holding.built_from()}


def _warn_of_corpora(plan: RemovalPlan, chosen: Sequence[Holding]) -> None:
    if any(holding.target.kind == "extract" for holding in chosen):
        corpora = _corpora_by_source(plan.holdings)
        plan.warnings += [
            f"The corpus {corpora[one.folder]} was built from {one.target}. It stays, but its next version "
            "will lack those documents."
            for one in chosen
            if one.folder in corpora
        ]


def _older_than_last(store: Store, layout: Layout, chosen: list[Holding], count: int) -> list[Holding]:
    """Only finished crawls count, so that a download which has just begun displaces none."""
    by_crawl, versions = defaultdict(list), defaultdict(list)
    for holding in chosen:
        if holding.target.crawl and holding.target.crawl != "other":
            by_crawl[holding.target.crawl].append(holding)
    for version, _, about in readable_snapshots(store, layout, {}):
        versions[about["crawl"]].append(version)

    def is_finished(crawl: str) -> bool:
        held = set[str]().union(*(_names_held(store, holding) for holding in by_crawl[crawl]))
        snapshots = (read_snapshot(store, layout, one)[0] for one in [*versions[crawl], *versions[None]])
        return any(not held.isdisjoint(files["path"].to_pylist()) for files in snapshots)

    older = []
    for series in (MAIN, NEWS):
        crawls = sorted(crawl for crawl in by_crawl if series_of(crawl) is series)
        kept = list(islice(filter(is_finished, reversed(crawls)), count))
        older += [
            one for crawl in crawls if len(kept) == count and crawl < kept[-1] for one in by_crawl[crawl]
        ]
    return older


def _names_held(store: Store, holding: Holding) -> set[str]:
    return {file.name for file in Cut.of(store, holding).files} | holding.discarded().keys()


def _plan_partials(plan: RemovalPlan, chosen: Sequence[Holding] | None, busy: Sequence[Holding]) -> None:
    """A run under way will resume the partial files of its keys, though it has not locked them yet."""

    def keys_of(holdings: Sequence[Holding]) -> list[str]:
        return [row.path for one in holdings if isinstance(one, DownloadHolding) for row in one.rows()]

    awaited = set(idle_partials(plan.store, keys_of(busy)))
    idle = idle_partials(plan.store, None if chosen is None else keys_of(chosen))
    plan.add_partials(path for path in idle if path not in awaited)


def _plan_missing(plan: RemovalPlan, holding: Holding) -> None:
    kept = _names_held(plan.store, holding)
    if isinstance(holding, DownloadHolding):
        gone = {row.path for row in holding.rows()} - kept
    else:
        gone = {file.name for file in holding.files()} - kept
    if not gone:
        return
    if not kept:
        plan.add_whole(holding)
    elif holding.target.kind in KINDS_THAT_FORGET:
        plan.cuts.append(Cut(holding, [], gone))
    else:
        plan.spared[str(holding.target)] = "only some of its files are gone; run it again, or remove it whole"
        return
    plan.keys_forgotten += len(gone)


def _nothing_matches(store: Store, holdings: Sequence[Holding]) -> InputError:
    names = [str(holding.target) for holding in holdings]
    more = f"; and {len(names) - _MOST_NAMES_SHOWN:,} more" if len(names) > _MOST_NAMES_SHOWN else ""
    held = (
        f"It holds: {printable('; '.join(names[:_MOST_NAMES_SHOWN]), 1000)}{more}."
        if names
        else "It is empty."
    )
    return InputError(f"Nothing in {store.root} matches, so nothing was removed. {held}")
