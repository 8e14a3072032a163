"""The notes on a query that 0.2.0 left: none of its last run, and hits that may be wrong."""

import json
from collections import defaultdict
from collections.abc import Iterator

from cc_dagster.inventory.holding import note_last_run, read_last_run
from cc_dagster.migration.documents import all_rows
from cc_dagster.queries.conditions import is_sure_to_have_statuses
from cc_dagster.queries.folder import IN_FOLDER, Found, QueryFolder
from cc_dagster.store.base import PRIVATE, Store


def note_last_runs(store: Store) -> None:
    """Give each query that was sought in the index a note of its last run, dated by its documents."""
    runs = {folder: read_last_run(store, folder.path) for folder, _ in _searches(store)}
    if all(runs.values()):
        return
    # What a query is without its exclusions is known only if it has run on some crawl since.
    lineages = {folder.query: run.lineage for folder, run in runs.items() if run}
    extracted_at = defaultdict[tuple[str, str | None], int](lambda: 1)  # 0 would mean that it never ran
    for row in all_rows(store):
        key = row.path.split("/")[1], json.loads(row.counts).get("recipe", {}).get("query")
        extracted_at[key] = max(extracted_at[key], row.at)
    for folder, run in runs.items():
        if not run:
            at = extracted_at[f"crawl={folder.crawl}", folder.query]
            note_last_run(store, folder.path, lineages.get(folder.query, folder.query), at)


def forget_doubtful_hits(store: Store) -> None:
    """Forget the hits that 0.2.0 may have got wrong, so that the next run seeks them again.

    It missed the pages of crawls whose index has no statuses, and some spellings of an exclusion. It did not
    note which index it had read either, so hits that are not all fetched may lead nowhere.
    """
    for folder, found in _searches(store):
        if found.matched is not None:
            continue
        is_fetched = sum(part.pages for _, part in folder.all_stored()) == sum(n for n, _ in found.parts)
        if (
            not (is_fetched and is_sure_to_have_statuses(folder.crawl))
            or " excluded place" in found.description
        ):
            folder.forget_hits()


def _searches(store: Store) -> Iterator[tuple[QueryFolder, Found]]:
    """The folders whose hits came from the index, and not from a user's list."""
    for path in store.list(f"{PRIVATE}/pages"):
        names = IN_FOLDER.search(path)
        if names and path.endswith("/hits.json"):
            folder = QueryFolder(store, *names.groups())
            found = folder.found()
            if found and not found.description.startswith("a list of "):
                yield folder, found
