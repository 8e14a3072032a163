"""The crawls and the recipe that a reader of documents asks for."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.crawls.ids import SHIPPED_CRAWLS
from cc_dagster.crawls.ranges import among_held, expand_crawls
from cc_dagster.crawls.series import NEWS, series_of
from cc_dagster.documents.holdings import DocumentsHolding, find_documents
from cc_dagster.documents.lineage import successor_warning
from cc_dagster.inventory.graph import Inventory
from cc_dagster.queries.holdings import find_pages
from cc_dagster.store.base import Store
from cc_dagster.store.layout import read_layout


class Choice(NamedTuple):
    """None takes every crawl, or every recipe."""

    crawls: list[str] | None
    recipe: str | None

    @classmethod
    def checked(cls, crawls: str | Sequence[str] | None, recipe: str | None) -> "Choice":
        if recipe is not None and not re.fullmatch(r"r[0-9a-f]{11}", recipe):
            raise InputError(f"'{printable(recipe)}' is not a recipe's hash. `cc-dagster status` lists them.")
        return cls(None if crawls is None else _parse_crawls(crawls), recipe)

    def describe(self) -> str:
        crawls = ",".join(term.upper() if term.startswith("cc-") else term for term in self.crawls or ())
        return ", ".join(filter(None, [crawls, self.recipe and f"recipe {self.recipe}"])) or "all documents"

    def among(self, inventory: Inventory, warn: Callable[[str], object]) -> list[DocumentsHolding]:
        holdings = [one for one in inventory.of_kind("extract") if isinstance(one, DocumentsHolding)]
        if self.recipe:
            warning = successor_warning(holdings, self.recipe) or _lacks(
                inventory.store, holdings, self.recipe
            )
            if warning:
                warn(warning)
            holdings = [holding for holding in holdings if holding.target.name == self.recipe]
        if self.crawls is None:
            return holdings
        held = {holding.crawl_subset.crawl for holding in holdings}
        news = {crawl for crawl in held if series_of(crawl) is NEWS}
        crawls = set[str]().union(
            *(news if term == "news" else among_held(term, held) for term in self.crawls)
        )
        return [holding for holding in holdings if holding.crawl_subset.crawl in crawls]


def inventory_of_documents(store: Store) -> Inventory:
    """Raises InputError unless the folder or bucket is a destination."""
    if not read_layout(store):
        raise InputError(f"{store.root} is not a cc-dagster destination. Check the name, or extract first.")
    return Inventory(store, "tree", {"extract": find_documents, "pages": find_pages})


def _lacks(store: Store, holdings: Sequence[DocumentsHolding], recipe: str) -> str | None:
    recipes = sorted({str(holding.target.name) for holding in holdings})
    if recipe in recipes:
        return None
    held = f"It has {', '.join(recipes)}, which `cc-dagster status` describes" if recipes else "It has none"
    return f"There are no documents, as {store.root} has no recipe {recipe}. {held}."


def _parse_crawls(crawls: str | Sequence[str]) -> list[str]:
    texts = [crawls] if isinstance(crawls, str) else crawls
    terms = [term.strip().lower() for text in texts for term in text.split(",")]
    if not terms:
        raise InputError("`crawls` is empty. Name some crawls, or leave it out to take all.")
    for term in terms:
        if term != "news":
            expand_crawls(term.removesuffix("..latest"), SHIPPED_CRAWLS)  # refuses what is not well formed
    return terms
