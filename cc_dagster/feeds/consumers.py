"""The consumers of a destination's feeds, with the documents that each has not had."""

from collections import Counter

from cc_dagster.documents.counting import Hidden, UnreadableFile
from cc_dagster.feeds.choice import inventory_of_documents
from cc_dagster.feeds.cursor import Cursor, find_cursors
from cc_dagster.feeds.unread import candidates, count_new
from cc_dagster.inventory.holding import Summary
from cc_dagster.store.base import Store
from cc_dagster.store.layout import Layout


class Consumer(Cursor):
    """A cursor that tells its backlog, among the crawls and the recipe of its last read."""

    def summary(self) -> Summary:
        """Its `details` have the number of unread `files`, and the documents in each folder as `unread`."""
        inventory = inventory_of_documents(self.store)
        hidden = Hidden(inventory)
        choice = self.last_choice()
        unread = Counter[str]()
        files = 0
        for candidate in candidates(self, choice.among(inventory, lambda warning: None), hidden):
            holding, file = candidate.held
            try:
                count = count_new(candidate)
            except UnreadableFile:  # it is held back, and comes once it is rebuilt
                count = file.rows
            unread[holding.folder] += count
            files += count > 0
        details = {"files": files, "unread": dict(+unread)}
        return Summary(description=choice.describe(), rows=unread.total(), details=details)


def find_consumers(store: Store, layout: Layout = "tree", crawl: str | None = None) -> list[Consumer]:
    return [Consumer(store, str(cursor.target.name)) for cursor in find_cursors(store)]
