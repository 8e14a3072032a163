"""Reading crawl ids and subset names as users write them."""

from collections.abc import Sequence

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable, suggestion
from cc_dagster.crawls.series import SUBSETS, series_of

TABLE_PARTS = ("crawldiagnostics", "robotstxt", "warc")

# The crawls known at release, which serve until the catalog has been fetched once.
_WEEKS = {
    2013: "20 48",
    2014: "10 15 23 35 41 42 49 52",
    2015: "06 11 14 18 22 27 32 35 40 48",
    2016: "07 18 22 26 30 36 40 44 50",
    2017: "04 09 13 17 22 26 30 34 39 43 47 51",
    2018: "05 09 13 17 22 26 30 34 39 43 47 51",
    2019: "04 09 13 18 22 26 30 35 39 43 47 51",
    2020: "05 10 16 24 29 34 40 45 50",
    2021: "04 10 17 21 25 31 39 43 49",
    2022: "05 21 27 33 40 49",
    2023: "06 14 23 40 50",
    2024: "10 18 22 26 30 33 38 42 46 51",
    2025: "05 08 13 18 21 26 30 33 38 43 47 51",
    2026: "04 08 12 17 21 25 30 34 39 43",
}

SHIPPED_CRAWLS = tuple(f"CC-MAIN-{year}-{week}" for year, weeks in _WEEKS.items() for week in weeks.split())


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
    series = series_of(crawl)
    if subset not in series.subsets:
        offered = ", ".join(series.subsets)
        raise InputError(f"{crawl} has no {subset} files: {series.name} comes only as {offered}.")
    return subset


def list_key(crawl: str, subset: str) -> str:
    return series_of(crawl).list_key(crawl, subset)
