"""How an extraction follows the news."""

import hashlib
import heapq
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.holdings import find_documents
from cc_dagster.documents.lineage import readable_recipe
from cc_dagster.documents.options import ExtractionOptions
from cc_dagster.documents.recipe import Recipe
from cc_dagster.jobs.news.follower import NewsFollower
from cc_dagster.sources.news import sources_held
from cc_dagster.store.base import Store
from cc_dagster.store.targets import Target

_MOST_PUBLISHERS_NOTED = 1000


def follower_of_documents(
    store: Store, recipe: Recipe, options: ExtractionOptions, flags: Sequence[str] = ()
) -> NewsFollower:
    """Commands that read their publishers from different files are never the same follower."""

    def held(month: CrawlSubset, names: Collection[str | None]) -> Mapping[str, bool]:
        recipes = ((one, readable_recipe(one)) for one in find_documents(store, crawl=month.crawl))
        return sources_held(
            one for one, its in recipes if its and (its.hash in names or its.lineage == recipe.lineage)
        )

    places = recipe.required_sites().domains
    files = ExtractionOptions(domains_from=sorted(options.domains_from)).as_flags()
    return NewsFollower(
        store=store,
        writes=Target("extract", name=recipe.hash),
        group="documents",
        variant=_short_hash(repr([replace(recipe, domains=None).lineage, *files])),
        words=["extract", *options.as_flags(), *flags],
        held=held,
        domains=recipe.domains["digest"] if recipe.domains else None,
        publishers=frozenset(
            heapq.nsmallest(_MOST_PUBLISHERS_NOTED, map(_short_hash, places.domains | places.hosts))
        ),
    )


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
