"""Recipes that differ only in their extractor's version or in their exclusions. They count as one."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice
from cc_dagster.core.wording import plural
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.extractors import names
from cc_dagster.documents.holdings import DocumentsHolding, find_documents
from cc_dagster.documents.recipe import Recipe
from cc_dagster.inventory.graph import Inventory
from cc_dagster.inventory.last_exclusions import LastExclusions, last_exclusions, note_exclusions
from cc_dagster.store.base import Store


def lineage_of(inventory: Inventory, holding: DocumentsHolding) -> str:
    """What is left of its recipe without the exclusions and the extractor's version."""
    recipe = readable_recipe(holding)
    if not recipe:
        return str(holding.target.name)
    return replace(recipe, query=recipe.query and inventory.query_lineage(recipe.query)).lineage


def note_last_exclusions(store: Store, recipe: Recipe) -> None:
    """Have every reader apply this recipe's exclusions to the documents of its whole lineage."""
    note_exclusions(store, recipe.lineage, LastExclusions.of(recipe.hash, recipe.required_sites().exclusions))


def date_as_latest(store: Store, crawl_subset: CrawlSubset, paths: Mapping[str, Collection[str]]) -> None:
    """Have a run's files, which are given by folder, count as extracted last, even if it found them done."""
    holdings = [
        holding
        for holding in find_documents(store, crawl=crawl_subset.crawl)
        if (holding.crawl_subset.subset == "wet") == (crawl_subset.subset == "wet")  # others share no record
    ]
    others = (holding for holding in holdings if holding.folder not in paths)
    latest = max(map(_written_at, others), default=0)
    now = max(time.time_ns(), latest + 1)
    for holding in holdings:
        if latest and holding.folder in paths:
            manifest = holding.outputs.manifest
            own = paths[holding.folder]
            manifest.append(
                [row._replace(at=now) for row in manifest.rows() if row.at < latest and row.path in own]
            )
            manifest.compact()


def readable_recipe(holding: DocumentsHolding) -> Recipe | None:
    """The holding's recipe, or None if no file is left that tells it."""
    try:
        return holding.recipe
    except InputError:
        return None


def earlier_recipes(
    store: Store,
    crawl_subset: CrawlSubset,
    recipe: Recipe,
    *,
    any_version: bool,
    also: Collection[str | None],
) -> list[Recipe]:
    """The stored recipes whose documents can take the place of this one's, the newest first.

    They are those of its lineage, and `also` those with these hashes.
    """

    def will_do(holding: DocumentsHolding) -> bool:
        if holding.crawl_subset != crawl_subset or holding.target.name == recipe.hash:
            return False
        other = readable_recipe(holding)
        if not other or other.narrowed_by:
            return False
        if holding.target.name in also:
            return True
        return other.lineage == recipe.lineage and (any_version or other.extractor == recipe.extractor)

    holdings = filter(will_do, find_documents(store, crawl=crawl_subset.crawl))
    return [holding.recipe for holding in sorted(holdings, key=_written_at, reverse=True)]


def earlier_recipe_notices(
    store: Store, recipe: Recipe, others: Mapping[str, Recipe], counts: Mapping[str, int]
) -> Iterator[Notice]:
    """Say which discarded sources kept their documents. `others` and `counts` are by folder."""
    done = Counter[str]()
    for folder, other in others.items():
        done[replace(other, narrowed_by=None).hash] += counts[folder]
    for folder, other in others.items():
        if not done[other.hash]:
            continue
        is_of_other_extractor = other.extractor != recipe.extractor
        redo = (
            f"add `--extractor {names.without_version(recipe.extractor)}`"
            if recipe.reads_html and is_of_other_extractor
            else f"first run `cc-dagster remove DEST --recipe {other.hash}`"
        )
        made = f"by {other.extractor}" if is_of_other_extractor else "under other exclusions"
        applied = "What is excluded now is left out. " * (recipe.exclusions not in (None, other.exclusions))
        yield Notice(
            f"Counted as done: {plural(done[other.hash], 'discarded source')} with documents made {made}, "
            f"in {store.location(folder)}. {applied}To download and extract them again, {redo}."
        )


def successor_warning(holdings: Iterable[DocumentsHolding], name: str) -> str | None:
    """A warning for a recipe that a user named, if the same command now writes to another."""
    holding = next((one for one in holdings if one.target.name == name), None)
    recipe = readable_recipe(holding) if holding else None
    last = last_exclusions(holding.store, recipe.lineage) if holding and recipe else None
    if not (recipe and last) or last.name == name:
        return None
    difference = (
        "another version of the extractor" if last.digest == recipe.exclusions else "other exclusions"
    )
    return (
        f"The recipe {name} has a successor, {last.name}, with {difference}. New documents go there, so "
        "naming this one leaves them out. Name no recipe to get each record as it was last extracted."
    )


def _written_at(holding: DocumentsHolding) -> int:
    return max((row.at for row in holding.outputs.manifest.rows()), default=0)
