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
    document_options,
    json_option,
    parse_shard,
    setting_options,
    settings_from,
)
from cc_dagster.cli.query_options import query_from, query_options
from cc_dagster.cli.running import reporting, run_for_each_crawl
from cc_dagster.cli.summaries import exclusion_lines, in_brackets, planned, preview, summarize
from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.core.wording import human_duration, human_size, plural


@click.command(cls=Command, short_help="Get just the pages that you want: by domain, language or type.")
@click.argument("crawls", shell_complete=complete_crawl)
@destination_argument
@query_options
@click.option("--extract", is_flag=True, help="Go on to extract documents: HTML, or the types of --mime.")
@document_options
@click.option("--save", metavar="DIR", help="Also write each page as an ordinary file, such as a PDF.")
@click.option("--allow-missing", is_flag=True, help="Finish without records that the origin lacks.")
@click.option("--shard", metavar="I/N", help="Every N-th file of records from the I-th, at 1/N of the rate.")
@click.option("--dry-run", is_flag=True, help="Read the index, and say what fetching the hits would cost.")
@json_option
@click.option("-p", "--progress", is_flag=True, help="Without a terminal, print progress every 2 s, not 60.")
@setting_options("workers")
@setting_options()
def pages(crawls: str, destination: str, **options: Any) -> None:
    """Find pages in a crawl's index, and store just their WARC records in DEST, a folder or a bucket.

    CRAWLS is CC-MAIN-YYYY-WW or `latest`, or several: A,B or A..B or last:3. Each flag of the query can be
    repeated. A page may be at any of the places that you name, and the other flags narrow that.

    \b
    Examples:
      cc-dagster pages last:3 ./data --domain example.org --extract
      cc-dagster pages latest ./data --tld is --mime application/pdf --dry-run
    """
    with reporting(options):
        query = query_from(options)
        shard = None if options["shard"] is None else parse_shard(options["shard"])

    def run(crawl: str, display: Display) -> PagesReport:
        own = {
            name: options[name]
            for name in ("extract", "min_length", "extractor", "details", "save", "allow_missing", "dry_run")
        }
        return cc_dagster.pages(
            crawl, destination, query, **own, shard=shard, settings=settings_from(options), on_event=display
        )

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
