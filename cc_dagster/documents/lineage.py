"""Recipes that differ only in their extractor's version or in their exclusions. They count as one."""

from collections.abc import Iterable, Iterator, Mapping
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
    return replace(recipe, query=recipe.query and inventory.family(recipe.query)).lineage


def note_last_exclusions(store: Store, recipe: Recipe) -> None:
    """Have every reader apply this recipe's exclusions to the documents of its whole lineage."""
    if not recipe.query:  # the query's own run has noted them
        note_exclusions(
            store, recipe.lineage, LastExclusions.of(recipe.hash, recipe.required_sites().exclusions)
        )


def readable_recipe(holding: DocumentsHolding) -> Recipe | None:
    """The holding's recipe, or None if no file is left that tells it."""
    try:
        return holding.recipe
    except InputError:
        return None


def stand_ins(store: Store, crawl_subset: CrawlSubset, recipe: Recipe, *, any_version: bool) -> list[Recipe]:
    """The stored recipes whose documents can take the place of this one's, the newest first."""

    def can_stand_in(holding: DocumentsHolding) -> bool:
        if holding.crawl_subset != crawl_subset or holding.target.name == recipe.hash:
            return False
        other = readable_recipe(holding)
        if not other or other.lineage != recipe.lineage:
            return False
        return any_version or other.extractor == recipe.extractor

    holdings = filter(can_stand_in, find_documents(store, crawl=crawl_subset.crawl))
    return [holding.recipe for holding in sorted(holdings, key=_written_at, reverse=True)]


def stand_in_notices(
    store: Store, recipe: Recipe, others: Mapping[str, Recipe], counts: Mapping[str, int]
) -> Iterator[Notice]:
    """`others` are the stand-ins by folder, and `counts` the sources that each stood in for."""
    for folder, other in others.items():
        removal = f"`cc-dagster remove DEST --recipe {other.hash}`"
        if counts[folder]:
            can_be_forced = recipe.reads_html and other.extractor != recipe.extractor
            redo = (
                f"add `--extractor {names.family(recipe.extractor)}`"
                if can_be_forced
                else f"first run {removal}"
            )
            made = (
                f"by {other.extractor}" if other.extractor != recipe.extractor else "under other exclusions"
            )
            yield Notice(
                f"Counted as done: {plural(counts[folder], 'discarded source')} with documents made {made}, "
                f"in {store.location(folder)}. To download and extract them again, {redo}."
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
    return max((file.written_at for file in holding.all_files()), default=0)
