"""The two questions that store nothing: what the indexes have, and what one page says."""

from collections.abc import Sequence

from cc_dagster.api.arguments import Call, takes
from cc_dagster.api.blocking import blocking
from cc_dagster.core.options import arguments
from cc_dagster.core.reports.search import SearchResult, WebPage
from cc_dagster.core.settings import Settings
from cc_dagster.documents.options import GetRequest
from cc_dagster.documents.web_pages import get_page
from cc_dagster.queries.lookups.search import search_crawls
from cc_dagster.queries.options import SearchRequest
from cc_dagster.queries.query import Query


@arguments
class _SearchArguments(Call, SearchRequest):
    crawls: str | Sequence[str]
    query: Query


@takes(_SearchArguments)
async def search_async(request: _SearchArguments) -> SearchResult:
    """Look a query up in the indexes of some crawls. It fetches no record, and needs no destination.

    A Notice says why a crawl has no match.

    Args:
        crawls: A crawl's id, "latest", or several as "A,B", "A..B" or "last:3". "all" is every crawl
            whose index can answer the query.
        query: Which pages to look for.

    Returns:
        The captures, their groups or the counts as a table, and their totals.

    Raises:
        InputError: An argument is wrong, or the index of one of the crawls cannot answer the query.
        IncompleteError: Some crawl's index could not be read. The error's `report` has the others, and
            no file is written.
    """
    crawls = request.crawls if isinstance(request.crawls, str) else ",".join(request.crawls)
    return await search_crawls(crawls, request.query, request, request.settings or Settings(), request.emit)


@arguments
class _GetArguments(Call, GetRequest):
    url: str


@takes(_GetArguments)
async def get_async(request: _GetArguments) -> WebPage:
    """Get the newest capture of one page, or the one nearest to a date. It needs no destination.

    Text needs the extra `html`.

    Args:
        url: The page's URL, or `FILE_PATH:OFFSET` from a row of documents or of a corpus.

    Returns:
        The page's text, body and headers, and which capture it is.

    Raises:
        InputError: An argument is wrong.
        IncompleteError: None of the crawls has the page, or its record could not be fetched.
    """
    return await get_page(request.url, request, request.settings or Settings(), request.emit)


search = blocking(search_async)
get = blocking(get_async)
