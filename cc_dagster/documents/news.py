"""How an extraction follows the news."""

from collections.abc import Mapping, Sequence

from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.holdings import find_documents
from cc_dagster.documents.lineage import lineage_for_any_site, readable_recipe
from cc_dagster.documents.recipe import Recipe
from cc_dagster.jobs.news.follower import NewsFollower
from cc_dagster.sources.news import sources_held
from cc_dagster.store.base import Store
from cc_dagster.store.targets import Target


def follower_of_documents(store: Store, recipe: Recipe, flags: Sequence[str] = ()) -> NewsFollower:
    variant = lineage_for_any_site(recipe)

    def held(month: CrawlSubset) -> Mapping[str, bool]:
        recipes = ((one, readable_recipe(one)) for one in find_documents(store, crawl=month.crawl))
        return sources_held(one for one, its in recipes if its and lineage_for_any_site(its) == variant)

    return NewsFollower(
        store=store,
        writes=Target("extract", name=recipe.hash),
        group="documents",
        variant=variant,
        words=["extract", *flags],
        held=held,
        domains=recipe.domains["digest"] if recipe.domains else None,
    )
