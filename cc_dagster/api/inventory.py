"""The inventory with every kind of holding. This is the lowest layer that can import them all."""

from cc_dagster.corpora.holdings import FINDERS
from cc_dagster.feeds.consumers import find_consumers
from cc_dagster.inventory.graph import Inventory
from cc_dagster.store.base import Store
from cc_dagster.store.layout import Layout, layout_of_destination
from cc_dagster.tables.holdings import find_tables


def take_inventory(store: Store, layout: Layout | None = None) -> Inventory:
    """Without a layout it blocks, and raises InputError unless the store is a destination."""
    return Inventory(
        store,
        layout or layout_of_destination(store),
        {**FINDERS, "scan": find_tables, "feed": find_consumers},
    )
