"""Reading crawl ids and subset names as users write them."""

from collections.abc import Sequence

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable, suggestion
from cc_dagster.crawls.series import SUBSETS, series_of

TABLE_PARTS = ("crawldiagnostics", "robotstxt", "warc")


def parse_crawl(text: str, known: Sequence[str]) -> str:
    """The id in Common Crawl's spelling. One that is well formed but not known passes: it may be new."""
    crawl = text.strip().upper()
    series_of(crawl).check_id(crawl, text, known)
    return crawl


def parse_subset(text: str, crawl: str = "", *, allow_segment: bool = False) -> str:
    subset = text.strip().lower().replace("_", "-")
    if subset == "segment" and not allow_segment:
        raise InputError(
            "'segment' lists directories, so there is nothing to download. For one segment's files, "
            "choose a subset such as warc and select with --segment ID."
        )
    if subset not in (*SUBSETS, "segment"):
        raise InputError(
            f"There is no subset '{printable(text)}'.{suggestion(subset, SUBSETS)} "
            f"The subsets are {', '.join(SUBSETS)}."
        )
    if subset not in (series := series_of(crawl)).subsets:
        offered = ", ".join(series.subsets)
        raise InputError(f"{crawl} has no {subset} files: {series.name} comes only as {offered}.")
    return subset


def list_key(crawl: str, subset: str) -> str:
    return series_of(crawl).list_key(crawl, subset)
