"""The tables that a destination holds, crawl by crawl, as nodes of the inventory."""

from collections.abc import Collection, Iterable

from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.inventory.holding import Summary
from cc_dagster.queries.folder import IN_FOLDER
from cc_dagster.queries.snapshots import SUBSET as PAGES_SUBSET
from cc_dagster.sources.holding import OutputsHolding
from cc_dagster.store.base import Store
from cc_dagster.store.layout import Layout
from cc_dagster.store.targets import Target
from cc_dagster.tables.table import Note, Table, TableOutputs, stored_folders

_UNKNOWN_SUBSET = "unknown"


class TableHolding(OutputsHolding):
    """One table of one crawl. `note` is None if nothing readable tells how it was made."""

    how_to_repair = "Run the scan again to repair them."

    def __init__(self, table: Table, crawl: str, note: Note | None) -> None:
        subset = note.definition.subset if note else _UNKNOWN_SUBSET
        super().__init__(TableOutputs(table.store, CrawlSubset(crawl, subset), table.name))
        self._table = table
        self._note = note

    def made_from(self) -> Collection[Target]:
        if self.crawl_subset.subset != PAGES_SUBSET:
            return [Target("download", *self.crawl_subset)]
        folders = (IN_FOLDER.search(row.source.key) for row in self.outputs.manifest.rows() if row.source)
        return {Target("pages", found[1], None, found[2]) for found in folders if found}

    def summary(self) -> Summary:
        rows = self.rows_by_path()
        note = self._note
        details = {"sources_done": len(rows)}
        if not note:
            return Summary(description="definition unknown", rows=sum(rows.values()), details=details)
        known = {"definition": note.definition.record(), "columns": note.schema.names}
        return Summary(
            description=note.definition.describe(), rows=sum(rows.values()), details=details | known
        )

    def _own_records(self) -> Iterable[str]:
        """What all crawls share goes with the last of them."""
        table = self._table
        is_last = set(table.crawls()) <= {self.crawl_subset.crawl}
        return [table.exclusions_path, table.note_path] if is_last else []


def holdings_of(table: Table) -> list[TableHolding]:
    note = table.note()
    return [TableHolding(table, crawl, note) for crawl in table.crawls()]


def find_tables(store: Store, layout: Layout = "tree", crawl: str | None = None) -> list[TableHolding]:
    """Every table and crawl that has a file or a record in the destination."""
    names = dict.fromkeys(name for name, _ in stored_folders(store))
    return [holding for name in names for holding in holdings_of(Table(store, name))]
