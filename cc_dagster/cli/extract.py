"""The `extract` command."""

from typing import Any

import click

import cc_dagster
from cc_dagster.cli.options import (
    crawl_arguments,
    run_arguments,
    run_options,
)
from cc_dagster.cli.outcome import reporting, show


@click.command(short_help="Turn a crawl's files into text in Parquet.")
@crawl_arguments
@click.option(
    "--languages", multiple=True, metavar="CODES", help="Keep only these: ISO 639-3, such as isl,fao."
)
@click.option("--min-length", type=int, default=0, metavar="N", help="Drop documents of under N characters.")
@click.option("--discard-sources", is_flag=True, help="Download, extract and delete, a few files at a time.")
@run_options
def extract(crawl: str, subset: str, destination: str, **options: Any) -> None:
    """Extract documents from the files of the crawl's latest snapshot in DEST. SUBSET is wet or warc.

    Given a selection, fetch that first. --discard-sources takes the whole crawl unless given one.

    \b
    Examples:
      cc-dagster extract latest wet ./data --sample 10 --min-length 200
      cc-dagster extract CC-MAIN-2024-22 wet ./data --languages isl --discard-sources
    """
    own = {name: options[name] for name in ("languages", "min_length", "discard_sources")}
    with reporting(options) as display:
        result = cc_dagster.extract(crawl, subset, destination, **own, **run_arguments(options, display))
    show(result, options)
