"""The definitions that need no code: everything comes from the environment."""

import os

import dagster as dg

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.crawls.selection import Selection
from cc_dagster.orchestration.factory import build_definitions
from cc_dagster.orchestration.resource import CommonCrawlResource
from cc_dagster.store import open_store


def ready_made_destination() -> str:
    return open_store(os.environ.get("CC_DAGSTER_DESTINATION") or "~/common-crawl").root


def files_per_crawl() -> int | None:
    text = os.environ.get("CC_DAGSTER_SAMPLE", "").strip().lower() or "10"
    if text != "all" and not (text.isdecimal() and int(text) > 0):
        raise InputError(
            f"CC_DAGSTER_SAMPLE must be a number of files, such as 10, or `all`, not '{printable(text)}'."
        )
    return None if text == "all" else int(text)


def ready_made_definitions() -> dg.Definitions:
    files = files_per_crawl()
    return build_definitions(
        resource=CommonCrawlResource(destination=ready_made_destination()),
        selection=Selection(sample=files),
        news_selection=Selection(limit=files),  # a sample would change as the month's list grows
    )
