"""One page's text, and where it came from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa

from cc_dagster.documents.schema import SCHEMA


@dataclass(frozen=True, kw_only=True, slots=True)
class Document:
    """The text of one page. Its attributes are the columns of a documents file.

    Attributes:
        text: The page's text.
        id: The id of the record that the text came from.
        url: The page's URL.
        date: When the page was crawled.
        language: The first of `languages`, or None if there are none.
        languages: The page's language labels, such as "eng", with the main language first.
        refers_to: For WET, the id of the WARC record that holds the page itself.
        file_path: The key of Common Crawl's file that holds the record.
        offset: Where the record starts in that file's own bytes.
    """

    text: str
    id: str
    url: str
    date: datetime
    language: str | None
    languages: Sequence[str]
    refers_to: str | None
    file_path: str
    offset: int


def documents_of(rows: pa.Table | pa.RecordBatch) -> Iterator[Document]:
    """The rows as documents. Further columns are ignored."""
    return (Document(**row) for row in rows.select(SCHEMA.names).to_pylist())


def table_of(documents: Sequence[Document]) -> pa.Table:
    columns = [[getattr(document, name) for document in documents] for name in SCHEMA.names]
    return pa.table(columns, schema=SCHEMA)
