"""The consumers of a feed to whom a taken-down page was handed out."""

from collections import defaultdict
from collections.abc import Iterable

import pyarrow as pa

from cc_dagster.crawls.keys import crawl_subset_of
from cc_dagster.feeds.cursor import RECORDS, Cursor
from cc_dagster.inventory.graph import Inventory
from cc_dagster.takedowns.finding import Record


def consumers_who_had(inventory: Inventory, records: Iterable[Record]) -> list[str]:
    """The consumers of a feed that have had one of the records."""
    by_crawl = defaultdict(list)
    for key, offset, record in records:
        if key:
            by_crawl[crawl_subset_of(key).crawl].append({"file_path": key, "offset": offset, "id": record})
    tables = {crawl: pa.Table.from_pylist(rows, RECORDS) for crawl, rows in by_crawl.items()}
    return [
        str(cursor.target.name)
        for cursor in inventory.of_kind("feed")
        if isinstance(cursor, Cursor)
        and any(cursor.of_crawl(crawl).among(rows).any() for crawl, rows in tables.items())
    ]
