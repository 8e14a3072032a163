"""The `pages` command."""

from collections.abc import Mapping
from dataclasses import fields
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
from cc_dagster.cli.running import reporting, run_for_each_crawl
from cc_dagster.cli.summaries import in_brackets, planned, preview, summarize
from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.core.wording import human_duration, human_size, plural

_FILE = click.Path(readable=False)


@click.command(cls=Command, short_help="Get just the pages that you want: by domain, language or type.")
@click.argument("crawls", shell_complete=complete_crawl)
@destination_argument
@click.option("--domain", "domains", multiple=True, metavar="NAME", help="This domain, with its subdomains.")
@click.option(
    "--domains-from", multiple=True, type=_FILE, metavar="FILE", help="The domains in a list or table."
)
@click.option("--url", "urls", multiple=True, metavar="URL", help="This page.")
@click.option("--urls-from", multiple=True, type=_FILE, metavar="FILE", help="The URLs in a list or table.")
@click.option("--url-prefix", "url_prefixes", multiple=True, metavar="URL", help="URLs that start like this.")
@click.option("--tld", "tlds", multiple=True, metavar="ENDING", help="Hosts with this ending, such as is.")
@click.option("--languages", multiple=True, metavar="CODES", help="Only these, such as isl,fao or is,fo.")
@click.option("--any-language", is_flag=True, help="Match any of a page's languages, not only the first.")
@click.option("--mime", multiple=True, metavar="TYPES", help="Only these types, such as application/pdf.")
@click.option("--status", multiple=True, metavar="CODES", help="Only these statuses, or any. [default: 200]")
@click.option(
    "--exclude", multiple=True, type=_FILE, metavar="FILE", help="Leave out these domains and URLs."
)
@click.option("--per-domain", type=int, metavar="N", help="At most N pages for each domain.")
@click.option("--limit", type=int, metavar="N", help="At most N pages for each crawl.")
@click.option("--extract", is_flag=True, help="Go on to extract documents: HTML, or the types of --mime.")
@document_options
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
        query = cc_dagster.Query(**{item.name: options[item.name] for item in fields(cc_dagster.Query)})
        shard = None if options["shard"] is None else parse_shard(options["shard"])

    def run(crawl: str, display: Display) -> PagesReport:
        own = {
            name: options[name]
            for name in ("extract", "min_length", "extractor", "details", "allow_missing", "dry_run")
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
    if result.pages:
        lines.append(f"{human_size(result.bytes_stored)} in {result.location}")
    if result.data_version:
        lines.append(f"Data version: {result.data_version}")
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
