"""The two questions that store nothing: what the indexes have, and what one page says."""

import os
from collections.abc import Sequence
from dataclasses import replace

from cc_dagster.api.blocking import blocking, public
from cc_dagster.core.concurrency import offload
from cc_dagster.core.events import OnEvent, ignore
from cc_dagster.core.reports.search import SearchResult, WebPage
from cc_dagster.core.settings import Settings
from cc_dagster.documents.web_pages import get_page
from cc_dagster.origin.discovery import resolve_crawls
from cc_dagster.queries.lookups.search import search_crawls
from cc_dagster.queries.output_files import output_path, write_table
from cc_dagster.queries.query import Query, read_query


@public
async def search_async(
    crawls: str | Sequence[str],
    query: Query,
    *,
    count: bool = False,
    output: str | os.PathLike[str] | None = None,
    settings: Settings | None = None,
    on_event: OnEvent | None = None,
) -> SearchResult:
    """Look a query up in the indexes of some crawls. It fetches no record, and needs no destination.

    Args:
        crawls: A crawl's id, "latest", or several as "A,B", "A..B" or "last:3".
        query: Which pages to look for.
        count: Give the pages and bytes for each domain and crawl, zeros included, and not the captures.
        output: Also write the table to this file, whose name ends in .csv, .jsonl or .parquet.
            `download` takes a file of captures as it is.
        settings: How to reach the origin.
        on_event: Called with each Progress and Notice. A Notice says why a crawl has no match.

    Returns:
        The captures or the counts as a table, and their totals.

    Raises:
        InputError: An argument is wrong, or the index of one of the crawls cannot answer the query.
        IncompleteError: Some crawl's index could not be read. The error's `report` has the others, and
            no file is written.
    """
    settings = settings or Settings()
    emit = on_event or ignore
    path = None if output is None else output_path(output)
    conditions = await read_query(query, emit)
    ids = await resolve_crawls(crawls if isinstance(crawls, str) else ",".join(crawls), settings, emit)
    result = await search_crawls(ids, conditions, settings, emit, count=count)
    if not path:
        return result
    await offload(write_table, result.table, path)
    return replace(result, output=str(path))


@public
async def get_async(
    url: str,
    *,
    crawl: str | None = None,
    status: int | str | Sequence[int | str] = 200,
    extractor: str | None = None,
    raw: bool = False,
    settings: Settings | None = None,
    on_event: OnEvent | None = None,
) -> WebPage:
    """Get the newest capture of one page, with one request for its record. It needs no destination.

    Args:
        url: The page's URL, or `FILE_PATH:OFFSET` from a row of documents or of a corpus.
        crawl: Where to look, newest first: a crawl's id, or several as "A,B", "A..B" or "last:12".
            The default is the latest crawl.
        status: The HTTP statuses to take. "any" takes every capture, those of robots.txt too.
        extractor: "main", which is the default, "markdown" or "fast".
        raw: Extract no text. Text needs the extra `html`.
        settings: How to reach the origin.
        on_event: Called with each Progress and Notice.

    Returns:
        The page's text, body and headers, and which capture it is.

    Raises:
        InputError: An argument is wrong.
        IncompleteError: None of the crawls has the page, or its record could not be fetched.
    """
    return await get_page(url, crawl, status, extractor, settings or Settings(), on_event or ignore, raw=raw)


search = blocking(search_async)
get = blocking(get_async)
