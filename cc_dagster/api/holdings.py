"""Every kind of holding in one list. This is the lowest layer that can import them all."""

from cc_dagster.corpora.holdings import find_holdings as find_corpora
from cc_dagster.documents.holdings import find_holdings as find_documents
from cc_dagster.mirror.holdings import find_downloads
from cc_dagster.queries.holdings import find_holdings as find_pages
from cc_dagster.store.base import Store
from cc_dagster.store.holdings import Holding
from cc_dagster.store.layout import Layout


def all_holdings(store: Store, layout: Layout) -> list[Holding]:
    """Downloads come first. Only the tree layout can hold anything else."""
    holdings: list[Holding] = [*find_downloads(store, layout)]
    if layout == "tree":
        holdings += [*find_documents(store), *find_pages(store), *find_corpora(store)]
    return holdings
