"""The commands that download: fetch and download."""

import sys
from typing import Any

import click

import cc_dagster
from cc_dagster.cli.command import Command
from cc_dagster.cli.display import Display
from cc_dagster.cli.options import (
    crawl_arguments,
    destination_argument,
    flags_of,
    long_run_options,
)
from cc_dagster.cli.running import library_keywords, reporting, run_for_each_crawl, show
from cc_dagster.core.reports.download import Report
from cc_dagster.jobs.options import RunOptions
from cc_dagster.mirror.options import DownloadRequest, FetchRequest


@click.command(cls=Command, short_help="Download a crawl's files, or some of them.")
@crawl_arguments
@flags_of(FetchRequest, RunOptions)
@long_run_options
def fetch(crawl: str, subset: str, destination: str, **options: Any) -> None:
    """Download the files of a crawl into DEST, a folder or a bucket. Without a selection, all of them.

    CRAWL is CC-MAIN-YYYY-WW, CC-NEWS-YYYY-MM or `latest`, or several: A,B or A..B or last:6. SUBSET is
    warc, wat, wet, robotstxt, non200responses, cc-index or cc-index-table.

    \b
    Examples:
      cc-dagster fetch latest wet ./data --sample 10
      cc-dagster fetch CC-MAIN-2024-22 warc s3://my-bucket/cc --dry-run
    """

    def run(one: str, display: Display) -> Report:
        keywords = library_keywords(options, display, FetchRequest, RunOptions)
        return cc_dagster.fetch(one, subset, destination, **keywords)

    run_for_each_crawl(crawl, options, run)


@click.command(cls=Command, short_help="Download the files of your own list, or of a snapshot.")
@click.argument("paths", type=click.Path(allow_dash=True, readable=False))
@destination_argument
@flags_of(DownloadRequest, RunOptions)
@long_run_options
def download(paths: str, destination: str, **options: Any) -> None:
    """Download the keys in PATHS into DEST. Files that are already there are checked and kept.

    PATHS is a list with one key or URL a line, the output of `aws s3 ls --recursive`, or a CSV, TSV or
    Parquet with a column of keys; `-` reads stdin. A table or index lines with offsets and lengths name
    single pages, and only those are downloaded. With a snapshot, each file must have the same sha256.

    \b
    Examples:
      cc-dagster download wet.paths.gz ./data --limit 5
      cc-dagster download ./data/snapshots/VERSION.parquet ./copy
    """
    with reporting(options) as display:
        keywords = library_keywords(options, display, DownloadRequest, RunOptions)
        report = cc_dagster.download(sys.stdin.buffer if paths == "-" else paths, destination, **keywords)
    show(report, options)
