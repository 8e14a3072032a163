"""The commands that look: crawls, status and verify."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import click

import cc_dagster
from cc_dagster.cli.options import destination_argument, json_option, setting_options, settings_from
from cc_dagster.cli.outcome import print_json, reporting
from cc_dagster.core.wording import human_size, plural, printable


def _print_table(header: str, rows: Sequence[Sequence[object]]) -> None:
    lines = [header.split(), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


@click.command(short_help="List the crawls, newest first.")
@click.option(
    "--refresh", is_flag=True, help="Ask the catalog now, even if it was asked in the last 8 hours."
)
@json_option
@setting_options("base_url", "catalog_url", "contact")
def crawls(refresh: bool, **options: Any) -> None:
    """List the crawls, newest first. News months, CC-NEWS-2016-08 to this month, are not listed.

    \b
    Example:
      cc-dagster crawls | head -3
    """
    with reporting(options) as display:
        found = cc_dagster.list_crawls(refresh=refresh, settings=settings_from(options), on_event=display)[
            ::-1
        ]
    if options["as_json"]:
        print_json({"crawls": found})
    else:
        click.echo("\n".join(found))


@click.command(short_help="Show what a destination holds.")
@destination_argument
@json_option
def status(destination: str, **options: Any) -> None:
    """Show the manifests and snapshots of DEST. It reads no data file; `verify` does.

    \b
    Example:
      cc-dagster status ./data
    """
    with reporting(options):
        found = cc_dagster.status(destination)
    if options["as_json"]:
        print_json(asdict(found))
        return
    click.echo(f"{found.destination} ({found.layout} layout)\n")
    _print_table(
        "CRAWL SUBSET COMPLETE FAILED PENDING DISCARDED SIZE",
        [
            (m.crawl, m.subset, m.complete, m.failed, m.pending, m.discarded, human_size(m.bytes))
            for m in found.manifests
        ],
    )
    if found.snapshots:
        click.echo()
        _print_table(
            "SNAPSHOT CREATED CRAWL HOLDS FILES SIZE",
            [
                (
                    s.data_version,
                    s.created_at[:16],
                    s.crawl or "(a list)",
                    f"documents {s.recipe}" if s.recipe else s.subset or "files",
                    f"{s.files:,} of {s.files_listed:,}",
                    human_size(s.bytes),
                )
                for s in found.snapshots
            ],
        )


@click.command(short_help="Rehash the stored files and name any that are damaged.")
@destination_argument
@click.option("--snapshot", metavar="VERSION|FILE", help="Check against this snapshot, not the manifests.")
@json_option
def verify(destination: str, snapshot: str | None, **options: Any) -> None:
    """Rehash the files in DEST. Damaged ones are marked, so that the next download repairs them.

    \b
    Examples:
      cc-dagster verify ./data
      cc-dagster verify ./data --snapshot 9f86d081
    """
    with reporting(options):
        result = cc_dagster.verify(destination, snapshot=snapshot)
    if options["as_json"]:
        print_json(asdict(result))
    else:
        for path, problem in result.damaged.items():
            click.echo(f"Damaged: {printable(path, 1024)}: {problem}")
        discarded = f", {result.files_discarded:,} discarded on purpose" if result.files_discarded else ""
        click.echo(
            f"{plural(result.files_checked, 'file')} checked, {len(result.damaged):,} damaged{discarded}."
        )
        if any(path.startswith("documents/") for path in result.damaged):
            click.echo("Delete the damaged documents files, then run the extraction again.")
        elif result.damaged:
            click.echo("Run the download again to repair them.")
    sys.exit(1 if result.damaged else 0)
