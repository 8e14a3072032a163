"""All the documents that count, for a reader that keeps no cursor."""

from collections.abc import Callable, Iterator

from cc_dagster.core.errors import InputError
from cc_dagster.core.settings import Settings
from cc_dagster.documents.counting import Counting, Hidden, by_crawl, current_files
from cc_dagster.feeds.choice import Choice, inventory_of_documents
from cc_dagster.feeds.handouts import Handout, as_snapshot
from cc_dagster.store.base import Store, storage_errors
from cc_dagster.store.snapshot import Snapshot


def all_documents(
    store: Store, choice: Choice, settings: Settings | None, warn: Callable[[str], object]
) -> Snapshot:
    """Raises InputError if there are none, and IncompleteError if a file is known to be damaged."""

    def handouts() -> Iterator[Handout]:
        for _, own in by_crawl(choice.among(inventory, warn)):
            for held, left_out in Counting(current_files(own), hidden).counted():
                yield Handout.of(held.file, left_out)

    with storage_errors(store):
        inventory = inventory_of_documents(store)
        hidden = Hidden(inventory)
        snapshot = as_snapshot(store, handouts(), settings)
    for warning in hidden.warnings:
        warn(warning)
    if not len(snapshot):
        raise InputError(
            f"{store.root} holds no such documents, or all of them are excluded. `cc-dagster status` lists "
            "its crawls and recipes."
        )
    return snapshot
