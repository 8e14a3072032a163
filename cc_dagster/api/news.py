"""The crawl CC-NEWS, which stands for the months that `--days new` has a file to take of."""

from collections.abc import Callable

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import Notice
from cc_dagster.crawls.days import NEW, is_all_news
from cc_dagster.crawls.ids import parse_subset
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection
from cc_dagster.crawls.series import NEWS, series_of
from cc_dagster.jobs.caller import Caller
from cc_dagster.jobs.news.follower import NewsFollower
from cc_dagster.origin.discovery import resolve
from cc_dagster.origin.listing import connect
from cc_dagster.store.base import storage_errors


async def crawls_to_run(
    crawl: str,
    subset: str,
    selection: Selection | None,
    caller: Caller,
    follower_for: Callable[[CrawlSubset], NewsFollower],
) -> list[CrawlSubset]:
    """The one crawl that a user names, or the months of CC-NEWS. `follower_for` is called in a thread."""
    if not is_all_news(crawl):
        one = await resolve(crawl, subset, caller.settings, caller.emit)
        if selection and selection.days == NEW:
            _warn_of_one_month(one, caller)
        return [one]
    if not (selection and selection.days == NEW):
        raise InputError(
            f"{NEWS.name} is all news, and needs --days new. For other days, name their months, as in "
            f"{NEWS.crawls(())[-1]} or {NEWS.name}-last:2."
        )
    this_month = CrawlSubset(NEWS.crawls(())[-1], parse_subset(subset, NEWS.name))
    follower = await offload(follower_for, this_month)
    async with connect(caller.settings, caller.emit) as origin:
        with storage_errors(caller.store):
            return await follower.months_to_take(origin, caller.emit)


def _warn_of_one_month(month: CrawlSubset, caller: Caller) -> None:
    if series_of(month.crawl) is not NEWS:
        raise InputError(f"--days new is for the news. Give the crawl {NEWS.name}, or leave --days out.")
    caller.emit(
        Notice(f"This takes the new files of {month.crawl} alone. To leave no gap, give {NEWS.name}.")
    )
