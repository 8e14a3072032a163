"""The two series of crawls, CC-MAIN and CC-NEWS, and all that differs between them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import UTC, datetime

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable, suggestion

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

ARC_CRAWLS = ("CC-MAIN-2008-2009", "CC-MAIN-2009-2010", "CC-MAIN-2012")
FIRST_WITH_DIAGNOSTICS = "CC-MAIN-2016-36"
_SEGMENT_FOLDERS = {
    "warc": "warc",
    "wat": "wat",
    "wet": "wet",
    "robotstxt": "robotstxt",
    "crawldiagnostics": "non200responses",
}


class NoListYet(InputError):
    """A news month has no list."""


class Series(ABC):
    """`known` is always the catalog's crawls, oldest first."""

    name: str
    id_pattern: re.Pattern[str]
    subsets: Sequence[str]
    is_in_catalog: bool
    lists_grow: bool

    @abstractmethod
    def check_id(self, crawl: str, typed: str, known: Sequence[str]) -> None:
        """Raises InputError unless `crawl`, which the user wrote as `typed`, can exist."""

    @abstractmethod
    def crawls(self, known: Sequence[str]) -> Sequence[str]:
        """All so far, oldest first."""

    @abstractmethod
    def list_key(self, crawl: str, subset: str) -> str: ...

    @abstractmethod
    def crawl_and_subset_of(self, folder: str) -> tuple[str, str] | None:
        """None if the keys in this folder are not of this series."""

    @abstractmethod
    def explain_missing_list(self, crawl: str, subset: str, known: Sequence[str]) -> InputError:
        """The likeliest reason for a 404 on a list."""


class _Main(Series):
    name = "CC-MAIN"
    id_pattern = re.compile(r"CC-MAIN-[0-9]{4}-[0-9]{2}")
    subsets = (*SUBSETS, "segment")
    is_in_catalog = True
    lists_grow = False

    _id = f"({id_pattern.pattern})"
    _in_segment = re.compile(rf"crawl-data/{_id}/segments/[^/]+/({'|'.join(_SEGMENT_FOLDERS)})/")
    _in_index = re.compile(rf"cc-index/collections/{_id}/")
    _in_table = re.compile(rf"cc-index/table/cc-main/warc/crawl={_id}/")

    def check_id(self, crawl: str, typed: str, known: Sequence[str]) -> None:
        if crawl in ARC_CRAWLS:
            raise InputError(
                f"{crawl} holds ARC files and has no path lists. The oldest crawl with WARC files is "
                "CC-MAIN-2013-20."
            )
        if crawl == "ALL":
            raise InputError(
                "`all` stands alone, and only `search` and `get` take it. Name crawls like last:3, or like "
                "CC-MAIN-2013-20..latest."
            )
        if not self.id_pattern.fullmatch(crawl):
            raise _unknown_crawl(printable(typed), known)

    def crawls(self, known: Sequence[str]) -> Sequence[str]:
        return known

    def list_key(self, crawl: str, subset: str) -> str:
        return f"crawl-data/{crawl}/{subset}.paths.gz"

    def crawl_and_subset_of(self, folder: str) -> tuple[str, str] | None:
        found = self._in_segment.match(folder)
        if found:
            return found[1], _SEGMENT_FOLDERS[found[2]]
        found = self._in_index.match(folder)
        if found:
            return found[1], "cc-index"
        found = self._in_table.match(folder)
        if found:
            return found[1], "cc-index-table"
        return None

    def explain_missing_list(self, crawl: str, subset: str, known: Sequence[str]) -> InputError:
        if crawl not in known:
            return _unknown_crawl(crawl, known)
        if subset in ("robotstxt", "non200responses") and crawl < FIRST_WITH_DIAGNOSTICS:
            remedy = (
                f"That subset starts with about {FIRST_WITH_DIAGNOSTICS}; this crawl has warc, wat and wet."
            )
        elif crawl == known[-1]:
            older = f", or take {known[-2]}" if len(known) > 1 else ""
            remedy = f"The crawl is new, so the list may not be published yet. Try again later{older}."
        else:
            other = "wet" if subset == "warc" else "warc"
            remedy = f"Try the subset {other}, or the next crawl, {known[known.index(crawl) + 1]}."
        return InputError(f"{crawl} has no {subset} list (404 for {self.list_key(crawl, subset)}). {remedy}")


class _News(Series):
    name = "CC-NEWS"
    id_pattern = re.compile(r"CC-NEWS-[0-9]{4}-(0[1-9]|1[0-2])")
    subsets = ("warc",)
    is_in_catalog = False
    lists_grow = True

    _first = "CC-NEWS-2016-08"
    _in_month = re.compile(r"crawl-data/CC-NEWS/([0-9]{4})/([0-9]{2})/")

    def check_id(self, crawl: str, typed: str, known: Sequence[str]) -> None:
        if not self.id_pattern.fullmatch(crawl):
            raise InputError(
                f"'{printable(typed)}' is not a news month. Write CC-NEWS-YYYY-MM, {self._span()}."
            )
        if crawl < self._first:
            raise InputError(f"There is no {crawl}. The first news month is {self._first}.")

    def crawls(self, known: Sequence[str]) -> Sequence[str]:
        years = range(int(self._first[8:12]), datetime.now(UTC).year + 1)
        months = (f"CC-NEWS-{year}-{month:02}" for year in years for month in range(1, 13))
        newest = self._open()
        return [month for month in months if self._first <= month <= newest]

    def list_key(self, crawl: str, subset: str) -> str:
        return f"crawl-data/CC-NEWS/{crawl[8:12]}/{crawl[13:]}/{subset}.paths.gz"

    def crawl_and_subset_of(self, folder: str) -> tuple[str, str] | None:
        found = self._in_month.match(folder)
        return (f"CC-NEWS-{found[1]}-{found[2]}", "warc") if found else None

    def explain_missing_list(self, crawl: str, subset: str, known: Sequence[str]) -> InputError:
        return NoListYet(
            f"{crawl} has no list of files yet. News months run {self._span()}, and a new month's list "
            "appears with its first file."
        )

    def _span(self) -> str:
        return f"from {self._first} to {self._open()}"

    def _open(self) -> str:
        return f"CC-NEWS-{datetime.now(UTC):%Y-%m}"


MAIN: Series = _Main()
NEWS: Series = _News()


def series_of(crawl: str) -> Series:
    """Also for a misspelt id, so that the right series can say what is wrong with it."""
    return NEWS if "NEWS" in crawl else MAIN


def _unknown_crawl(text: str, known: Sequence[str]) -> InputError:
    def week_number(match: re.Match[str] | None) -> int:
        return int(match[1]) * 53 + int(match[2]) if match else 0

    date = re.compile(r"([0-9]{4})\D?([0-9]{1,2})$")
    wanted = week_number(date.search(text))
    if wanted:
        closest = min(known, key=lambda crawl: abs(week_number(date.search(crawl)) - wanted))
        hint = f" Did you mean {closest}?" if abs(week_number(date.search(closest)) - wanted) < 53 else ""
    else:
        hint = suggestion(text.lower(), ["latest"]) or suggestion(text.upper(), known)
    return InputError(
        f"There is no crawl '{text}'.{hint} `cc-dagster crawls` lists them all, and `cc-dagster download` "
        "takes a file of keys."
    )
