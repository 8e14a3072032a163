"""How a scan follows the news."""

import hashlib
import json

from cc_dagster.jobs.news.follower import NewsFollower
from cc_dagster.sources.news import sources_held
from cc_dagster.store.base import Store
from cc_dagster.store.targets import Target
from cc_dagster.tables.holdings import find_tables
from cc_dagster.tables.options import TableOptions
from cc_dagster.tables.scan import Scan


def follower_of_table(store: Store, scan: Scan, options: TableOptions) -> NewsFollower:
    """A table that is replaced under another definition goes on where it left off."""
    definition = json.dumps(scan.definition.record(), sort_keys=True)
    flags = TableOptions.taken_from(options, replace=False, keep_finished=False).as_flags()
    return NewsFollower(
        store=store,
        writes=Target("scan", name=scan.name),
        group=f"tables/{scan.name}",
        variant=hashlib.sha256(definition.encode()).hexdigest()[:12],
        words=["scan", scan.definition.rows, *flags],
        held=lambda month, names: sources_held(
            one for one in find_tables(store, crawl=month.crawl) if one.target.name in names
        ),
    )
