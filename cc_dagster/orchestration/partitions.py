"""The partitions: one for each crawl, and one for each month of news."""

import re
from collections.abc import Sequence

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.crawls.ids import SHIPPED_CRAWLS, parse_crawl
from cc_dagster.crawls.series import MAIN
from cc_dagster.orchestration.internals import accept_keys_before_they_are_added

CRAWLS = "common_crawl_crawls"

crawl_partitions = dg.DynamicPartitionsDefinition(name=CRAWLS)
"""One partition for each crawl, keyed by its id, such as CC-MAIN-2024-22. The oldest comes first."""

news_partitions = dg.MonthlyPartitionsDefinition(start_date="2016-08", fmt="%Y-%m", end_offset=1)
"""One partition for each month of CC-NEWS, keyed as in 2024-05. The current month is included."""

accept_keys_before_they_are_added(crawl_partitions, MAIN.id_pattern)


def crawl_of(partition: str) -> str:
    """The crawl id of a partition key. The key is checked, since the UI can add one of any name."""
    if re.fullmatch(r"[0-9]{4}-[0-9]{2}", partition):
        return f"CC-NEWS-{partition}"
    if partition.lower() == "latest":
        raise InputError("A partition must always mean the same crawl. Choose one by its id, not 'latest'.")
    return parse_crawl(partition, SHIPPED_CRAWLS)


def add_crawls(instance: dg.DagsterInstance, crawls: Sequence[str]) -> list[str]:
    """Add the missing partitions, keeping all in date order, and return those that are new.

    Dagster orders by insertion, and a key out of place drops out of range backfills. So the keys
    that belong after a late one are deleted and added again, which keeps their history.
    """
    present = list(instance.get_dynamic_partitions(CRAWLS))
    wanted = sorted({*present, *crawls})
    in_place = next((n for n, key in enumerate(present) if key != wanted[n]), len(present))
    for key in present[in_place:]:
        instance.delete_dynamic_partition(CRAWLS, key)
    if wanted[in_place:]:
        instance.add_dynamic_partitions(CRAWLS, wanted[in_place:])
    return [key for key in wanted if key not in present]
