"""How an extraction follows the news."""

import hashlib
import heapq
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.holdings import find_documents
from cc_dagster.documents.lineage import readable_recipe
from cc_dagster.documents.recipe import Recipe
from cc_dagster.jobs.news.follower import NewsFollower
from cc_dagster.sources.news import sources_held
from cc_dagster.store.base import Store
from cc_dagster.store.targets import Target

_MOST_PUBLISHERS_NOTED = 1000


def follower_of_documents(store: Store, recipe: Recipe, flags: Sequence[str] = ()) -> NewsFollower:
    def held(month: CrawlSubset, names: Collection[str | None]) -> Mapping[str, bool]:
        recipes = ((one, readable_recipe(one)) for one in find_documents(store, crawl=month.crawl))
        return sources_held(
            one for one, its in recipes if its and (its.hash in names or its.lineage == recipe.lineage)
        )

    places = recipe.required_sites().domains
    hashes = (hashlib.sha256(key.encode()).hexdigest()[:12] for key in places.domains | places.hosts)
    return NewsFollower(
        store=store,
        writes=Target("extract", name=recipe.hash),
        group="documents",
        variant=replace(recipe, domains=None).lineage,
        words=["extract", *flags],
        held=held,
        domains=recipe.domains["digest"] if recipe.domains else None,
        publishers=frozenset(heapq.nsmallest(_MOST_PUBLISHERS_NOTED, hashes)),
    )
