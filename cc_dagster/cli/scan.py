"""The `scan` command."""

from collections.abc import Mapping
from typing import Any

import click

import cc_dagster
from cc_dagster.cli.command import Command
from cc_dagster.cli.display import Display
from cc_dagster.cli.options import crawl_arguments, flags_of, long_run_options, setting_options
from cc_dagster.cli.running import library_keywords, run_for_each_crawl
from cc_dagster.cli.summaries import in_brackets, summarize
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.reports.scan import ScanReport
from cc_dagster.core.wording import human_size, plural
from cc_dagster.jobs.options import RunOptions
from cc_dagster.tables.options import ScanRequest


@click.command(cls=Command, short_help="Make a table of matches, links or a function's rows.")
@crawl_arguments
@click.argument("rows")
@flags_of(ScanRequest, RunOptions)
@setting_options("workers")
@long_run_options
def scan(crawl: str, subset: str, destination: str, rows: str, **options: Any) -> None:
    """Make a table in Parquet from a crawl's records. CRAWL can be several: A,B or A..B or last:6.

    SUBSET is wet, wat, warc, robotstxt or non200responses, or pages for the single pages in DEST. Given a
    selection, it downloads that first. Without one, it takes the crawl's latest download in DEST, but with
    --discard-sources it takes the whole crawl.

    \b
    ROWS gives a row for each:
      matches          match of --grep, in WET text or in a body
      links            link, from HTML or WAT
      images           image, from HTML or WAT
      json-ld          JSON-LD item, from HTML
      headers          response, from WARC or WAT
      module:function  mapping that your function yields for a cc_dagster.Record

    \b
    Examples:
      cc-dagster scan latest wet ./data matches --grep '[a-z2-7]{56}\\.onion' --sample 100 --discard-sources
      cc-dagster scan latest wat ./data links --where "target_host = 'example.org'" --sample 10
      cc-dagster scan last:3 pages ./data json-ld --domain example.org
      cc-dagster scan latest warc ./data prices:rows --sample 5
    """

    def run(one: str, display: Display) -> ScanReport:
        keywords = library_keywords(options, display, ScanRequest, RunOptions)
        try:
            result = cc_dagster.scan(one, subset, destination, rows, **keywords)
        except IncompleteError:
            keep_rows_from_now_on()
            raise
        keep_rows_from_now_on()
        return result

    def keep_rows_from_now_on() -> None:
        """The next crawl must not delete the rows of this one."""
        if not options["dry_run"]:
            options["replace"] = None

    run_for_each_crawl(crawl, options, run)


@summarize.register
def _summarize(result: ScanReport) -> str:
    download = result.download
    needed_files = download and download.files_skipped < download.files_selected
    missing = f", {result.sources_missing:,} missing" if result.sources_missing else ""
    with_earlier = "With those of earlier runs: " if result.sources_skipped else ""
    dropped = sum(result.dropped_by_reason.values())
    unread = f" {plural(dropped, 'other record')} dropped{in_brackets(result.dropped_by_reason)}."
    narrowed = f", and {plural(result.rows_dropped, 'other row')} left out" if result.rows_dropped else ""
    lines = [
        *([summarize(download)] if needed_files else []),
        f"{plural(result.sources_selected, 'source')}: {result.sources_scanned:,} scanned, "
        f"{result.sources_skipped:,} already done, {result.sources_failed:,} failed{missing}.",
        f"{with_earlier}{plural(result.rows, 'row')} from {plural(result.records_scanned, 'record')}"
        f"{narrowed}.{unread if dropped else ''}",
        *map(_row, result.preview),
    ]
    if result.bytes_stored:
        lines += [
            *([""] if result.preview else []),
            f"{human_size(result.bytes_stored)} in {result.location}",
            f"To read the whole table with DuckDB: {result.query}",
        ]
    return "\n".join(lines)


def _row(values: Mapping[str, str | None]) -> str:
    width = max(map(len, values))
    return "".join(f"\n  {name:{width}}  {value}" for name, value in values.items() if value is not None)
