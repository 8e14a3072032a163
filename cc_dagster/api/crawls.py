"""Listing the crawls."""

from cc_dagster.api.blocking import blocking
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.settings import Settings
from cc_dagster.mirror.discovery import known_crawls


async def list_crawls_async(
    *, refresh: bool = False, settings: Settings | None = None, on_event: OnEvent | None = None
) -> list[str]:
    """The crawl ids, oldest first. The catalog is asked at most every 8 hours, unless you `refresh`.

    If it cannot be read, the last known list stands, and `on_event` gets a Notice.
    """
    return await known_crawls(settings or Settings(), on_event or ignore, refresh=refresh)


list_crawls = blocking(list_crawls_async)
