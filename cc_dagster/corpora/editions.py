"""Documents that differ only in their exclusions or their extractor's version count as one family."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cc_dagster.core.events import Notice
from cc_dagster.documents.holdings import DocumentsFile, DocumentsHolding
from cc_dagster.documents.lineage import last_exclusions, newest_first, readable_recipe
from cc_dagster.inventory.graph import Inventory


def recipe_family(inventory: Inventory, holding: DocumentsHolding) -> str:
    """What is left of its recipe without the exclusions and the extractor's version."""
    recipe = readable_recipe(holding)
    if not recipe:
        return str(holding.target.name)
    return replace(recipe, query=recipe.query and inventory.family(recipe.query)).lineage


def newest_files(
    inventory: Inventory, holdings: Sequence[DocumentsHolding]
) -> Iterator[tuple[DocumentsHolding, list[DocumentsFile]]]:
    """Within each family, every source comes from the newest recipe that has it."""
    rivals = defaultdict(list)
    for holding in holdings:
        rivals[holding.crawl_subset, recipe_family(inventory, holding)].append(holding)
    for group in rivals.values():
        taken: set[str] = set()
        for holding in newest_first(_of_last_query(inventory, group)):
            files = [file for file in holding.current_files() if file.source.key not in taken]
            taken.update(file.source.key for file in files)
            if files:
                yield holding, files


def _of_last_query(inventory: Inventory, group: list[DocumentsHolding]) -> list[DocumentsHolding]:
    """An edited query has files of its own, so its documents replace the earlier query's as a whole."""
    if not group[0].query():
        return group
    last = group[0] if len(group) == 1 else max(group, key=_ran_at)
    return [] if _has_no_page_left(inventory, last) else [one for one in group if one.query() == last.query()]


def notices_of_older_exclusions(inventory: Inventory, chosen: Sequence[DocumentsHolding]) -> Iterator[Notice]:
    yield from _older_queries(inventory, chosen)
    yield from _older_recipes(chosen)


def _older_recipes(chosen: Sequence[DocumentsHolding]) -> Iterator[Notice]:
    outdated = defaultdict(set)
    for holding in chosen:
        recipe = readable_recipe(holding)
        last = last_exclusions(holding.store, recipe) if recipe else None
        if recipe and last and last.exclusions not in (None, recipe.exclusions):
            outdated[last.recipe].add(holding.crawl_subset.crawl)
    for latest, crawls in outdated.items():
        yield Notice(
            f"Documents of {', '.join(sorted(crawls))} were made under older exclusions than those of the "
            f"recipe {latest}, which ran last. Give its exclusions to this build with --exclude."
        )


def _older_queries(inventory: Inventory, chosen: Sequence[DocumentsHolding]) -> Iterator[Notice]:
    newest: dict[str, str | None] = {}  # by family, the query that ran last on any crawl
    runs = [(pages.last_run, pages.query()) for pages in inventory.of_kind("pages") if pages.last_run]
    for last_run, query in sorted(runs, key=lambda pair: pair[0].at):
        if last_run.at:
            newest[last_run.family] = query
    outdated = defaultdict(list)
    for holding in chosen:
        query = holding.query()
        latest = newest.get(inventory.family(query), query) if query else None
        if latest != query:
            outdated[latest].append(holding.crawl_subset.crawl)
    for latest, crawls in outdated.items():
        yield Notice(
            f"The documents of {', '.join(sorted(set(crawls)))} were made under older exclusions than "
            f"those of the query {latest}, which ran last. Run `cc-dagster pages --extract` with that query "
            "on these crawls, or give its exclusions to this build with --exclude."
        )


def _ran_at(holding: DocumentsHolding) -> int:
    """0 if it was only rebuilt, or never ran to its end. An earlier release left only its files' times."""
    if holding.last_run:
        return holding.last_run.at
    return max((file.written_at for file in holding.all_files()), default=0)


def _has_no_page_left(inventory: Inventory, holding: DocumentsHolding) -> bool:
    """Whether the last run of its query found nothing in this crawl, and so made no documents."""
    family = inventory.family(holding.query() or "")
    runs = {
        pages.last_run.at: pages
        for pages in inventory.of_kind("pages")
        if pages.target.crawl == holding.target.crawl and pages.last_run and pages.last_run.family == family
    }
    return bool(runs) and runs[max(runs)].summary().details["hits"] == 0
