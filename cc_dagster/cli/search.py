"""The `search` and `get` commands."""

import contextlib
import gc
import os
import re
import sys
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import click

import cc_dagster
from cc_dagster.cli.command import Command
from cc_dagster.cli.display import say
from cc_dagster.cli.options import (
    complete_crawl,
    flags_of,
    json_option,
    keywords_for,
    long_run_options,
    setting_options,
)
from cc_dagster.cli.running import library_keywords, print_json, reporting
from cc_dagster.cli.summaries import exclusion_lines
from cc_dagster.core.errors import IncompleteError, InputError
from cc_dagster.core.reports.search import SearchResult, WebPage, json_row
from cc_dagster.core.wording import as_written, human_size, plural
from cc_dagster.documents.options import GetRequest
from cc_dagster.queries.options import QueryOptions, SearchRequest

_ROWS_TO_MEASURE = 1000
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@click.command(cls=Command, short_help="Look pages up in the index, or count them. It fetches none.")
@click.argument("crawls", shell_complete=complete_crawl)
@flags_of(QueryOptions, SearchRequest)
@long_run_options
def search(crawls: str, **options: Any) -> None:
    """Print the captures that a crawl's index has for a query. It needs no destination.

    CRAWLS is CC-MAIN-YYYY-WW or `latest`, or several: A,B or A..B or last:3 or `all`.

    \b
    Examples:
      cc-dagster search last:3 --url 'example.org/blog/*'
      cc-dagster search last:6 --domains-from sites.csv --count
      cc-dagster search last:3 --domain example.org --by host
      cc-dagster search latest --tld is --match '/(jobs|careers)/' --output jobs.csv
      cc-dagster search all --url example.org/about --by digest
    """
    with reporting(options) as display:
        query = cc_dagster.Query(**keywords_for(options, QueryOptions))
        try:
            result = cc_dagster.search(crawls, query, **library_keywords(options, display, SearchRequest))
        except IncompleteError as error:
            if error.report is not None and not options["as_json"]:
                display.close()
                _print_table(error.report)
                error.report = None
            raise
    if options["as_json"]:
        print_json(result.as_dict(lazy=True))
    else:
        _print_table(result)


def _print_table(result: SearchResult) -> None:
    if not result.output:
        for line in _table(result):
            click.echo(line)
    say("\n".join([_totals(result), *exclusion_lines(result)]))


@click.command(cls=Command, short_help="Print the text of one page.")
@click.argument("url")
@flags_of(GetRequest)
@json_option
@setting_options()
def get(url: str, **options: Any) -> None:
    """Print the text of the newest capture of URL, and say on stderr which capture that is.

    In place of a URL you can give FILE_PATH:OFFSET, from a row of documents or of a corpus.

    \b
    Examples:
      cc-dagster get https://example.org/about --crawl last:12
      cc-dagster get example.org/about --at 2021-06
      cc-dagster get example.org/report.pdf --raw > report.pdf
    """
    with _starting_quickly(), reporting(options) as display:
        if options["raw"] and options["as_json"]:
            raise InputError("JSON cannot hold the body's bytes. Leave out --raw or --json.")
        page = cc_dagster.get(url, **library_keywords(options, display, GetRequest))
        display.close()
        say(_which_capture(page))
        if page.no_text:
            raise IncompleteError(f"That capture gives no text ({page.no_text}). --raw writes its bytes.")
    if options["as_json"]:
        print_json(page.as_dict())
    elif options["raw"] and not sys.stdout.isatty():
        click.echo(page.body, nl=False)
    else:
        text = page.body.decode(errors="replace") if page.text is None else page.text
        click.echo(_CONTROLS.sub(_escaped, text.replace("\r\n", "\n")).encode(errors="replace"))


@contextlib.contextmanager
def _starting_quickly() -> Iterator[None]:
    """A look-up is mostly imports. Collecting their objects, and numpy's threads, would add a fifth."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _escaped(control: re.Match[str]) -> str:
    """A crawled page must not send commands to the terminal."""
    return ascii(control[0])[1:-1]


def _which_capture(page: WebPage) -> str:
    when = f" at {page.date:%Y-%m-%d %H:%M:%S} UTC" if page.date else ""
    status = f" with the status {page.status}" if page.status not in (200, None) else ""
    cut = " Common Crawl cut it short." if page.truncated else ""
    return (
        f"{as_written(page.url, 2000)}, captured in {page.crawl}{when}{status} "
        f"({page.file_path}:{page.offset}).{cut}"
    )


def _totals(result: SearchResult) -> str:
    crawls = result.crawls[0] if len(result.crawls) == 1 else plural(len(result.crawls), "crawl")
    cut = f", of which {result.truncated:,} truncated" if result.truncated else ""
    total = f"{plural(result.pages, 'page')} in {crawls}{cut}, with {human_size(result.bytes)} of records."
    return f"{total} Written to {result.output}" if result.output else total


def _table(result: SearchResult) -> Iterator[str]:
    """The lines of the printed table. The first rows set the widths, so that millions need not be held."""
    if not len(result):
        return
    if result.is_count or result.by:
        header = result.table.column_names
        rows = (
            [as_written("-" if value is None else str(value)) for value in json_row(row).values()]
            for row in result
        )
    else:
        header = ["crawl", "time", "status", "type", "languages", "bytes", "truncated", "url"]
        rows = (_capture_cells(row) for row in result)
    first = [header, *islice(rows, _ROWS_TO_MEASURE)]
    widths = [max(len(row[column]) for row in first) for column in range(len(header))]
    aligns = [">" if name in ("pages", "bytes") else "<" for name in header]
    between = "\t" if result.by else "  "  # with tabs, --domains-from can read it
    for row in chain(first, rows):
        padded = (f"{cell:{align}{width}}" for cell, align, width in zip(row, aligns, widths, strict=True))
        yield between.join(padded).rstrip()


def _capture_cells(row: dict[str, Any]) -> list[str]:
    time = row["fetch_time"] and f"{row['fetch_time']:%Y-%m-%dT%H:%M:%SZ}"
    names = (
        "fetch_status",
        "content_mime_type",
        "content_languages",
        "warc_record_length",
        "content_truncated",
    )
    short = [row["crawl"], time, *(row[name] for name in names)]
    return [*(as_written(str(value or "-"), 40) for value in short), as_written(row["url"] or "-", 10_000)]
