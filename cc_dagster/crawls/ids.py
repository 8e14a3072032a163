"""Crawl ids and subset names."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import nearest, printable

# Mean file size in bytes of each subset that has files, for estimates.
MEAN_SIZES = {
    "warc": 930_000_000,
    "wat": 155_000_000,
    "wet": 65_000_000,
    "robotstxt": 1_600_000,
    "non200responses": 30_000_000,
    "cc-index": 800_000_000,
    "cc-index-table": 245_000_000,
}
SUBSETS = tuple(MEAN_SIZES)
TABLE_PARTS = ("crawldiagnostics", "robotstxt", "warc")
FIRST_NEWS = "CC-NEWS-2016-08"
MAIN_ID = re.compile(r"CC-MAIN-[0-9]{4}-[0-9]{2}")

_NEWS_ID = re.compile(r"CC-NEWS-[0-9]{4}-(0[1-9]|1[0-2])")
_ARC_CRAWLS = ("CC-MAIN-2008-2009", "CC-MAIN-2009-2010", "CC-MAIN-2012")
_FIRST_WITH_DIAGNOSTICS = "CC-MAIN-2016-36"


def is_news(crawl: str) -> bool:
    return crawl.startswith("CC-NEWS-")


def _open_news_month() -> str:
    return f"CC-NEWS-{datetime.now(UTC):%Y-%m}"


def parse_crawl(text: str, known: Sequence[str]) -> str:
    """The id in Common Crawl's spelling. One that is well formed but not known passes: it may be new."""
    crawl = text.strip().upper()
    if crawl in _ARC_CRAWLS:
        raise InputError(
            f"{crawl} holds ARC files and has no path lists. The oldest crawl with WARC files is "
            "CC-MAIN-2013-20."
        )
    if MAIN_ID.fullmatch(crawl):
        return crawl
    if _NEWS_ID.fullmatch(crawl):
        if crawl < FIRST_NEWS:
            raise InputError(f"There is no {crawl}. The first news month is {FIRST_NEWS}.")
        return crawl
    if "NEWS" in crawl:
        raise InputError(
            f"'{printable(text)}' is not a news month. Write CC-NEWS-YYYY-MM, from {FIRST_NEWS} to "
            f"{_open_news_month()}."
        )
    raise _unknown_crawl(printable(text), known)


def _unknown_crawl(text: str, known: Sequence[str]) -> InputError:
    def week_number(match: re.Match[str] | None) -> int:
        return int(match[1]) * 53 + int(match[2]) if match else 0

    date = re.compile(r"([0-9]{4})\D?([0-9]{1,2})$")
    if wanted := week_number(date.search(text)):
        closest = min(known, key=lambda crawl: abs(week_number(date.search(crawl)) - wanted))
    else:
        closest = nearest(text.upper(), [*known, "LATEST"]).replace("LATEST", "latest")
    return InputError(
        f"There is no crawl '{text}'. Did you mean {closest}? `cc-dagster crawls` lists them all."
    )


def parse_subset(text: str, crawl: str = "", *, allow_segment: bool = False) -> str:
    subset = text.strip().lower().replace("_", "-")
    if subset == "segment" and not allow_segment:
        raise InputError(
            "'segment' lists directories, so there is nothing to download. For one segment's files, "
            "choose a subset such as warc and select with --segment ID."
        )
    if subset not in (*SUBSETS, "segment"):
        raise InputError(
            f"There is no subset '{printable(text)}'. Did you mean {nearest(subset, SUBSETS)}? "
            f"The subsets are {', '.join(SUBSETS)}."
        )
    if is_news(crawl) and subset != "warc":
        raise InputError(f"{crawl} has no {subset} files: news comes only as warc.")
    return subset


def list_key(crawl: str, subset: str) -> str:
    folder = f"CC-NEWS/{crawl[8:12]}/{crawl[13:]}" if is_news(crawl) else crawl
    return f"crawl-data/{folder}/{subset}.paths.gz"


def explain_missing_list(crawl: str, subset: str, known: Sequence[str]) -> InputError:
    """The likeliest reason for a 404 on a list."""
    if is_news(crawl):
        return InputError(
            f"{crawl} has no list of files yet. News months run from {FIRST_NEWS} to "
            f"{_open_news_month()}, and a new month's list appears with its first file."
        )
    if crawl not in known:
        return _unknown_crawl(crawl, known)
    if subset in ("robotstxt", "non200responses") and crawl < _FIRST_WITH_DIAGNOSTICS:
        remedy = f"That subset starts with about {_FIRST_WITH_DIAGNOSTICS}; this crawl has warc, wat and wet."
    elif crawl == known[-1]:
        older = f", or take {known[-2]}" if len(known) > 1 else ""
        remedy = f"The crawl is new, so the list may not be published yet. Try again later{older}."
    else:
        other = "wet" if subset == "warc" else "warc"
        remedy = f"Try the subset {other}, or the next crawl, {known[known.index(crawl) + 1]}."
    return InputError(f"{crawl} has no {subset} list (404 for {list_key(crawl, subset)}). {remedy}")
