"""How a download follows the news."""

from collections.abc import Mapping

from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.jobs.news.follower import NewsFollower
from cc_dagster.mirror.options import OriginOptions
from cc_dagster.store.base import Store
from cc_dagster.store.manifest import Manifest, rows_of
from cc_dagster.store.targets import Target


def follower_of_files(store: Store, options: OriginOptions) -> NewsFollower:
    def held(month: CrawlSubset, names: object) -> Mapping[str, bool]:
        rows = [row for row in rows_of(Manifest(store, "tree", month).read()) if row.status != "discarded"]
        sizes = store.sizes([row.local_path for row in rows])
        return {row.path: row.status == "complete" and sizes.get(row.local_path) == row.size for row in rows}

    return NewsFollower(
        store=store,
        writes=Target("download"),
        group="files",
        variant="all",
        words=["fetch", *options.as_flags()],
        held=held,
    )
