"""The graph of what a destination holds, what each thing was made from, and what a run is using."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property

from cc_dagster.core.errors import InputError
from cc_dagster.inventory.holding import Holding
from cc_dagster.jobs.heartbeats import read_heartbeats
from cc_dagster.store.base import Store
from cc_dagster.store.layout import Layout
from cc_dagster.store.targets import Kind, Target

# Each package that stores something has one. Given a crawl, it may leave out those of other crawls.
Finder = Callable[[Store, Layout, str | None], Iterable[Holding]]


class Inventory:
    """Each kind is looked for once, when it is first asked about. A file that is not in it is the user's."""

    def __init__(self, store: Store, layout: Layout, finders: Mapping[Kind, Finder]) -> None:
        self.store = store
        self.layout = layout
        self._finders = finders
        self._found = cache(self._find)

    @property
    def holdings(self) -> list[Holding]:
        return [holding for kind in self._finders for holding in self.of_kind(kind)]

    def afresh(self) -> "Inventory":
        """An inventory that looks at the destination again."""
        return Inventory(self.store, self.layout, self._finders)

    def of_kind(self, kind: Kind, crawl: str | None = None) -> Sequence[Holding]:
        """With a crawl, the cost does not grow with the files of other crawls."""
        return self._found(kind, crawl)

    def made_into(self, holding: Holding) -> Sequence[Holding]:
        """Those that were made from this one."""
        return self._products.get(holding.target, ())

    def corpus_built_from(self, holding: Holding) -> str | None:
        """The name of a stored corpus that was built from it. A damaged record of one raises InputError."""
        corpora = (one for one in self.of_kind("corpus") if holding.target in one.made_from())
        return next((corpus.target.name for corpus in corpora), None)

    def query_lineage(self, name: str) -> str:
        """What a query's hash would be without its exclusions, or the hash itself if that is not known."""
        return self._lineages.get(name, name)

    def users(self) -> dict[Target, str]:
        """Each target that a live run reads or writes at this moment, with that run in words."""
        return {
            target: f"{beat.description} (process {beat.pid} on {beat.host})"
            for beat in read_heartbeats(self.store).values()
            if not beat.has_ended
            for target in beat.uses
        }

    def reasons_to_keep(self, holdings: Collection[Holding], *, for_corpora: bool) -> dict[Holding, str]:
        """Those that a removal which chooses by itself must spare, and why."""
        users = self.users()
        reasons = {}
        for holding in holdings:
            corpus = for_corpora and self.corpus_built_from(holding)
            user = users.get(holding.target.any_version)
            if corpus:
                reasons[holding] = f"the corpus {corpus} was built from them"
            elif user:
                reasons[holding] = f"a run is using it: {user}"
        return reasons

    def _find(self, kind: Kind, crawl: str | None) -> list[Holding]:
        if self.layout != "tree" and kind != "download":  # other layouts can hold nothing else
            return []
        found = self._finders[kind](self.store, self.layout, crawl)
        return [holding for holding in found if crawl in (None, holding.target.crawl)]

    @cached_property
    def _products(self) -> Mapping[Target, list[Holding]]:
        products = defaultdict(list)
        for holding in self.holdings:
            with contextlib.suppress(InputError):  # a damaged record has no edges, and `status` names it
                for source in holding.made_from():
                    products[source].append(holding)
        return products

    @cached_property
    def _lineages(self) -> dict[str, str]:
        """The lineage of each name that has another. A run on any crawl tells it for all."""
        lineages = {}
        for holding in [*self.of_kind("pages"), *self.of_kind("extract")]:
            if holding.last_run:
                name = holding.query() or str(holding.target.name)
                if name != holding.last_run.lineage:
                    lineages[name] = holding.last_run.lineage
        return lineages
