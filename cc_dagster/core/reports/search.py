"""The answers of `search` and `get`, the two questions that store nothing."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
            With `count`, it has `domain`, `crawl`, `pages` and `bytes` instead. With `by`, it has those
            columns, `pages`, `bytes`, `first_time` and `last_time`.
        is_count: Whether the table is that of `count`.
        by: The columns by which the captures were grouped, if any.
        crawls: The crawls that were searched to their end.
        skipped: Why `all` left out each of the other crawls.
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
    by: Sequence[str] = ()
    crawls: Sequence[str] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)
    pages: int = 0
    bytes: int = 0
    truncated: int = 0
    requests: int = 0
    output: str | None = None
    exclusion_lines: int = 0
    exclusion_lines_matched: int = 0
    exclusions_unmatched: Sequence[str] = ()
    # Reading `table` would leave all of its file in memory.
    _batches: Callable[[], Iterable["pa.RecordBatch"]] | None = field(default=None, repr=False, compare=False)

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self.reader():
            yield from batch.to_pylist()

    def reader(self) -> "pa.RecordBatchReader":
        """The table as a stream of batches, which holds only one of them in memory."""
        import pyarrow as pa

        batches = self._batches() if self._batches else self.table.to_batches(5000)
        return pa.RecordBatchReader.from_batches(self.table.schema, batches)

    def as_dict(self, *, lazy: bool = False) -> dict[str, Any]:
        """The result as `--json` prints it. The rows are left out if they were written to a file.

        Args:
            lazy: Give the rows as an iterator, and not as a list.
        """
        left_out = ("table", "is_count", "_batches")
        values = {name: value for name, value in vars(self).items() if name not in left_out}
        if not self.output:
            rows = map(json_row, self)
            values["groups" if self.by else "counts" if self.is_count else "captures"] = (
                rows if lazy else list(rows)
            )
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
