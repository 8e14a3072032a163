"""What a user can ask of a query and of `search`."""

from collections.abc import Sequence
from datetime import date
from typing import Any

from cc_dagster.core.errors import InputError
from cc_dagster.core.given_values import as_texts
from cc_dagster.core.options import (
    ONE_OR_MORE_TEXTS,
    Count,
    FileNames,
    Option,
    Options,
    PathName,
    Switch,
    Texts,
    Words,
    model,
    require_known,
)

GROUP_COLUMNS = ("host", "domain", "crawl", "mime", "language", "status", "digest")


class _Cap(Count):
    wanted = "a whole number of 1 or more"


class Statuses(Option[int | str | Sequence[int | str], tuple[str, ...]]):
    written_as = ONE_OR_MORE_TEXTS
    default = ("200",)

    def __init__(self) -> None:
        super().__init__("Only these HTTP statuses. `any` takes every capture, robots.txt too.", "CODES")

    def read(self, given: Any) -> tuple[str, ...]:
        return as_texts(self.name, given, commas=True, numbers=True)


class Date(Option[str | int | date | None, str | None]):
    """A year, a month or a day, held as text."""

    def read(self, given: Any) -> str:
        return f"{given:%Y-%m-%d}" if isinstance(given, date) else str(given)


@model
class QueryOptions(Options):
    """The fields of a `Query`. They stand apart because `--help` needs them, and not what reads them."""

    domains: Words = Words("This domain, with its subdomains and ports.", "NAME", flags=["--domain"])
    domains_from: FileNames = FileNames(
        "The domains in a list or table. A URL stands for its domain.", "FILE"
    )
    urls: Texts = Texts(
        "This page. As in the index, the scheme, `www.` and letter case make no difference. "
        "`example.org/blog/*` is a prefix, and `*.example.org` a domain.",
        "URL",
        flags=["--url"],
    )
    urls_from: FileNames = FileNames("The URLs in a list or table.", "FILE")
    url_prefixes: Texts = Texts(
        "URLs that start like this. One that ends in a slash covers just that folder.",
        "URL",
        flags=["--url-prefix"],
    )
    tlds: Words = Words("Hosts with this ending, such as is or ac.uk.", "ENDING", flags=["--tld"])
    match: Texts = Texts("Only URLs in which this regular expression finds a match.", "PATTERN")
    languages: Words = Words(
        "Only pages with one of these first languages, such as isl,fao or is,fo.", "CODES"
    )
    any_language: Switch = Switch("Match any of a page's languages, not only the first.")
    mime: Words = Words(
        "Only these types, such as application/pdf or `image/*`: the detected type, or else the server's.",
        "TYPES",
    )
    status: Statuses = Statuses()
    exclude: FileNames = FileNames("Leave out the domains and URLs in this file.", "FILE")
    per_domain: _Cap = _Cap("At most N pages for each domain that you named, and for each other host.", "N")
    limit: _Cap = _Cap("At most N pages for each crawl. Both caps take the first pages of the index.", "N")


def _group_columns(names: tuple[str, ...]) -> tuple[str, ...]:
    columns = tuple(dict.fromkeys(name.lower() for name in names))
    require_known(columns, GROUP_COLUMNS, "--by")
    return columns


@model
class SearchRequest(Options):
    by: Words = Words(
        "Give the pages, the bytes and the first and last time for each value of these columns: "
        f"{', '.join(GROUP_COLUMNS)}.",
        "COLUMNS",
        check=_group_columns,
    )
    count: Switch = Switch("Give the pages and bytes for each domain and crawl, zeros included.")
    output: PathName = PathName(
        "Write the table to a .csv, .jsonl or .parquet file. `download` takes a file of captures as it is.",
        "FILE",
    )

    def __post_init__(self) -> None:
        if self.by and self.count:
            raise InputError("--by and --count each give a table of their own. Leave out one of the two.")
