"""The answers of `search` and `get`, the two questions that store nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, kw_only=True)
class SearchResult:
    """What the indexes of some crawls have for a query. Iterating over it gives each row as a dict.

    Attributes:
        table: A pyarrow table of the captures, with `crawl` and the index's columns as `pages` names them.
            With `count`, it has `domain`, `crawl`, `pages` and `bytes` instead.
        is_count: Whether the table has counts.
        crawls: The crawls that were searched to their end.
        pages: How many captures there are.
        bytes: The size of their records, which is what fetching them would download.
        truncated: How many of them Common Crawl cut short. The index says so from CC-MAIN-2019-47 on.
        requests: The requests that were sent for the indexes.
        output: The file that the table was written to, if any.
        exclusion_lines: The lines of the exclusion files that name something.
        exclusion_lines_matched: Those that left out a capture.
        exclusions_unmatched: The URLs and record ids in them that matched nothing.
    """

    table: "pa.Table" = field(repr=False)
    is_count: bool = False
    crawls: Sequence[str] = ()
    pages: int = 0
    bytes: int = 0
    truncated: int = 0
    requests: int = 0
    output: str | None = None
    exclusion_lines: int = 0
    exclusion_lines_matched: int = 0
    exclusions_unmatched: Sequence[str] = ()

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self.table.to_batches(5000):
            yield from batch.to_pylist()

    def as_dict(self) -> dict[str, Any]:
        """The result as `--json` prints it. The rows are left out if they were written to a file."""
        values = {name: value for name, value in vars(self).items() if name not in ("table", "is_count")}
        if not self.output:
            values["counts" if self.is_count else "captures"] = list(map(json_row, self))
        return values


@dataclass(frozen=True, kw_only=True)
class WebPage:
    """One capture of a URL.

    Attributes:
        url: Where it was captured.
        crawl: The crawl that has it.
        date: When it was captured.
        status: The HTTP status. A record of a WET file has none.
        headers: The HTTP headers, by their names in lower case.
        body: The payload, without any compression that the server applied.
        text: The extracted text. It is None with `raw`, and for a page that gives none.
        no_text: Why the page gives no text, as the report of an extraction would count it.
        truncated: Whether Common Crawl cut the payload short.
        file_path: The key of the file that holds the record.
        offset: Where the record starts in that file.
        length: How many bytes it has there.
    """

    url: str
    crawl: str
    date: datetime | None
    status: int | None
    headers: Mapping[str, str]
    body: bytes = field(repr=False)
    text: str | None = field(repr=False)
    no_text: str | None
    truncated: bool
    file_path: str
    offset: int
    length: int

    def as_dict(self) -> dict[str, Any]:
        """The page as `--json` prints it, which is without its body."""
        return json_row({name: value for name, value in vars(self).items() if name != "body"})


def json_row(row: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: f"{value:%Y-%m-%dT%H:%M:%SZ}" if isinstance(value, datetime) else value
        for name, value in row.items()
    }
