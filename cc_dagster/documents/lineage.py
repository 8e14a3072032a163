"""Recipes that differ only in their extractor's version or in their exclusions. They count as one."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice
from cc_dagster.core.wording import plural
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.extractors import names
from cc_dagster.documents.holdings import DocumentsHolding, find_documents
from cc_dagster.documents.recipe import Recipe
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format

_FORMAT = Format(version=1)


class LastExclusions(NamedTuple):
    """Those of a lineage's last run. Its recipe has no folder if it found every source done."""

    recipe: str
    exclusions: str | None


def note_last_exclusions(store: Store, recipe: Recipe) -> None:
    last = LastExclusions(recipe.hash, recipe.exclusions)
    known = last_exclusions(store, recipe)
    if known != last and (known or recipe.exclusions):
        store.write(_path(recipe), _FORMAT.to_checked_json(last._asdict()))


def last_exclusions(store: Store, recipe: Recipe) -> LastExclusions | None:
    path = _path(recipe)
    values = _FORMAT.from_checked_json(store.read(path), store.location(path))
    return LastExclusions(**values) if values else None


def readable_recipe(holding: DocumentsHolding) -> Recipe | None:
    """None if no file is left that tells it."""
    try:
        return holding.recipe
    except InputError:
        return None


def newest_first(holdings: Sequence[DocumentsHolding]) -> list[DocumentsHolding]:
    """Of one lineage: by the extractor's version, and then by how recent their exclusions are."""
    if len(holdings) < 2:
        return list(holdings)
    last = last_exclusions(holdings[0].store, holdings[0].recipe)

    def age(holding: DocumentsHolding) -> tuple[object, bool, int]:
        has_last_exclusions = last is not None and last.exclusions == holding.recipe.exclusions
        written_at = max((file.written_at for file in holding.all_files()), default=0)
        return names.age_order(holding.recipe.extractor), has_last_exclusions, written_at

    return sorted(holdings, key=age, reverse=True)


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
    return [holding.recipe for holding in newest_first(list(holdings))]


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
        if recipe.exclusions and other.exclusions != recipe.exclusions:
            yield Notice(
                f"The earlier documents in {store.location(folder)} still hold any pages that were excluded "
                f"since. Give `cc-dagster corpus` the same --exclude, or delete them with {removal}."
            )


def successor_warning(holdings: Iterable[DocumentsHolding], name: str) -> str | None:
    """For a recipe that a user named, if extractions with its options now write to another."""
    one_of_each = {holding.target.name: holding for holding in holdings}
    recipe = readable_recipe(one_of_each[name]) if name in one_of_each else None
    if not recipe:
        return None
    successor, difference = _successor(recipe, list(one_of_each.values()), one_of_each[name].store)
    if successor == name:
        return None
    return (
        f"The recipe {name} has a successor, {successor}, with {difference}. New documents go there, so "
        "naming this one leaves them out. Name no recipe to get each source from the newest that has it."
    )


def _successor(recipe: Recipe, holdings: Sequence[DocumentsHolding], store: Store) -> tuple[str, str]:
    held = filter(None, map(readable_recipe, holdings))
    candidates = [recipe, *(other for other in held if other.lineage == recipe.lineage)]
    if not recipe.query:  # a query's types would be unknown
        with contextlib.suppress(InputError):  # its libraries are not installed
            candidates.append(recipe.upgraded())
    last = last_exclusions(store, recipe)
    exclusions = last.exclusions if last else recipe.exclusions
    newest = max(
        candidates, key=lambda other: (names.age_order(other.extractor), other.exclusions == exclusions)
    )
    if last and last.exclusions != newest.exclusions:
        return last.recipe, "other exclusions"
    is_same_version = newest.extractor == recipe.extractor
    return newest.hash, "other exclusions" if is_same_version else f"the extractor {newest.extractor}"


def _path(recipe: Recipe) -> str:
    return f"{PRIVATE}/last-exclusions/{recipe.lineage}.json"
