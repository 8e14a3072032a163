"""Documents that differ only in their exclusions count as one. Of those, a corpus reads what ran last."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice
from cc_dagster.documents.holdings import DocumentsHolding
from cc_dagster.inventory.graph import Inventory


def recipe_family(inventory: Inventory, holding: DocumentsHolding) -> str:
    """The hash that its recipe would have without exclusions."""
    query = holding.query()
    try:
        if query:
            return replace(holding.recipe, query=inventory.family(query)).hash
    except InputError:  # nothing readable is left
        pass
    return str(holding.target.name)


def last_of_each_crawl(inventory: Inventory, holdings: Sequence[DocumentsHolding]) -> list[DocumentsHolding]:
    rivals = defaultdict(list)
    for holding in holdings:
        rivals[holding.crawl_subset, recipe_family(inventory, holding)].append(holding)
    last = [group[0] if len(group) == 1 else max(group, key=_ran_at) for group in rivals.values()]
    return [holding for holding in last if not _has_no_page_left(inventory, holding)]


def notices_of_older_exclusions(inventory: Inventory, chosen: Sequence[DocumentsHolding]) -> Iterator[Notice]:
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
