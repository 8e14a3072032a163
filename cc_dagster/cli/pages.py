"""The `pages` command."""

from collections.abc import Mapping
from typing import Any

import click

import cc_dagster
from cc_dagster.cli.command import Command
from cc_dagster.cli.display import Display
from cc_dagster.cli.options import (
    complete_crawl,
    destination_argument,
    flags_of,
    keywords_for,
    long_run_options,
    setting_options,
)
from cc_dagster.cli.running import library_keywords, reporting, run_for_each_crawl
from cc_dagster.cli.summaries import exclusion_lines, in_brackets, planned, preview, summarize
from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.core.wording import human_duration, human_size, plural
from cc_dagster.documents.options import ShardOfPages
from cc_dagster.jobs.options import RunOptions
from cc_dagster.queries.options import QueryOptions


@click.command(cls=Command, short_help="Get just the pages that you want: by domain, language or type.")
@click.argument("crawls", shell_complete=complete_crawl)
@destination_argument
@flags_of(QueryOptions, ShardOfPages, RunOptions)
@setting_options("workers")
@long_run_options
def pages(crawls: str, destination: str, **options: Any) -> None:
    """Find pages in a crawl's index, and store just their WARC records in DEST, a folder or a bucket.

    CRAWLS is CC-MAIN-YYYY-WW or `latest`, or several: A,B or A..B or last:3. A page may be at any of the
    places that you name, and the other flags narrow that. A dry run reads the index.

    \b
    Examples:
      cc-dagster pages last:3 ./data --domain example.org --extract
      cc-dagster pages latest ./data --tld is --mime application/pdf --dry-run
    """
    with reporting(options):
        query = cc_dagster.Query(**keywords_for(options, QueryOptions))

    def run(crawl: str, display: Display) -> PagesReport:
        keywords = library_keywords(options, display, ShardOfPages, RunOptions)
        return cc_dagster.pages(crawl, destination, query, **keywords)

    run_for_each_crawl(crawls, options, run)


@summarize.register
def _summarize(result: PagesReport) -> str:
    missing = f", {result.files_missing:,} missing" if result.files_missing else ""
    lines = [
        f"{_hits(result)}: {result.files_downloaded:,} fetched, {result.files_skipped:,} already there, "
        f"{result.files_adopted:,} copied, {result.files_failed:,} failed{missing}.",
        f"{human_size(result.bytes_downloaded)} in {human_duration(result.seconds)}; requests: "
        f"{result.requests:,} ({result.index_requests:,} for the index), retries: {result.retries:,}"
        f"{in_brackets(result.retries_by_reason)}.",
    ]
    if result.wrong_digests:
        lines.append(
            f"Kept with digest_ok false: {plural(result.wrong_digests, 'page')} with a wrong digest."
        )
    if result.truncated:
        lines.append(
            f"Truncated by Common Crawl, and marked in content_truncated: {plural(result.truncated, 'page')}."
        )
    lines += exclusion_lines(result)
    if result.saved is not None:
        lines.append(f"Saved as ordinary files, which files.csv lists: {plural(result.saved, 'page')}.")
    if result.pages:
        lines.append(f"{human_size(result.bytes_stored)} in {result.location}")
    return "\n".join([*lines, summarize(result.extraction)] if result.extraction else lines)


@preview.register
def _preview(result: PagesReport) -> str:
    seconds = result.estimated_seconds or 0
    duration = f"{seconds / 3600:,.1f} hours" if seconds >= 3600 else human_duration(seconds)
    lines = [
        f"{_hits(result)}{in_brackets(result.top_hosts)}.",
        f"Would fetch {plural(_to_fetch(result), 'page')}: {human_size(result.estimated_bytes or 0)} in "
        f"{plural(result.estimated_requests or 0, 'request')}, which takes about {duration}. "
        f"{result.files_skipped:,} are already there, and {result.files_adopted:,} would be copied.",
        *exclusion_lines(result),
    ]
    return "\n".join([*lines, result.advice] if result.advice else lines)


@planned.register
def _planned(result: PagesReport) -> Mapping[str, int | None]:
    return {
        "page": _to_fetch(result),
        "request": result.estimated_requests,
        "byte": result.estimated_bytes,
        "second": round(result.estimated_seconds or 0),
    }


def _hits(result: PagesReport) -> str:
    return f"{plural(result.files_selected, 'page')} on {plural(result.hosts, 'host')}"


def _to_fetch(result: PagesReport) -> int:
    return result.files_selected - result.files_skipped - result.files_adopted
