"""Listing the crawls."""

from cc_dagster.api.blocking import blocking, public
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.settings import Settings
from cc_dagster.origin.discovery import known_crawls, resolve_crawls


@public
async def list_crawls_async(
    crawls: str | None = None,
    *,
    refresh: bool = False,
    settings: Settings | None = None,
    on_event: OnEvent | None = None,
) -> list[str]:
    """List the ids of all crawls, or of those that a text names.

    The catalog is asked at most every 8 hours. If it cannot be read, the last known list is used, and
    `on_event` gets a Notice that says how old that list is.

    Args:
        crawls: One id, "latest", "A,B", "A..B", "last:N" or, for news months, "CC-NEWS-last:N".
        refresh: Ask the catalog now, however recently it answered.
        settings: Where the catalog is.
        on_event: Called with each Notice.

    Returns:
        The ids, oldest first. Ids that you separate by commas keep your order.

    Raises:
        InputError: The text names no crawl.
    """
    settings = settings or Settings()
    emit = on_event or ignore
    if crawls is None:
        return await known_crawls(settings, emit, refresh=refresh)
    return await resolve_crawls(crawls, settings, emit, refresh=refresh)


list_crawls = blocking(list_crawls_async)
