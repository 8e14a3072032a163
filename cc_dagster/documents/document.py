"""One page's text, and where it came from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date as Day, datetime

import pyarrow as pa

from cc_dagster.documents.schema import DETAILED_SCHEMA, SCHEMA


@dataclass(frozen=True, kw_only=True, slots=True)
class Document:
    """The text of one page. Its attributes are the columns of a documents file.

    Those from `title` to `truncated` are None unless the documents were extracted with `details`, and also
    where the page or its record does not tell.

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
        title: The headline, without the site's name.
        author: The byline. Several authors are joined by semicolons.
        published: The date of publication that the page states.
        mime: The type of the record's payload, such as "text/html".
        digest: The payload's digest, as the record states it.
        length: How many bytes of the file, from `offset` on, hold the record.
        truncated: Whether Common Crawl cut the payload.
        opt_out: The page's signals against AI training, such as "noai". None if they are not known, as for
            WET.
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
    title: str | None = None
    author: str | None = None
    published: Day | None = None
    mime: str | None = None
    digest: str | None = None
    length: int | None = None
    truncated: bool | None = None
    opt_out: Sequence[str] | None = None


def documents_of(rows: pa.Table | pa.RecordBatch) -> Iterator[Document]:
    """The rows as documents. Further columns are ignored."""
    names = [name for name in DETAILED_SCHEMA.names if name in rows.schema.names]
    return (Document(**row) for row in rows.select(names).to_pylist())


def table_of(documents: Sequence[Document], schema: pa.Schema = SCHEMA) -> pa.Table:
    columns = [[getattr(document, name) for document in documents] for name in schema.names]
    return pa.table(columns, schema=schema)
