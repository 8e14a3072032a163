"""The commands that look: crawls, status and verify."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import click

import cc_dagster
from cc_dagster.cli.command import Command
from cc_dagster.cli.options import destination_argument, json_option, setting_options, settings_from
from cc_dagster.cli.running import print_json, reporting
from cc_dagster.cli.status_text import describe_status
from cc_dagster.core.events import STUCK_AFTER
from cc_dagster.core.wording import plural, printable


@click.command(cls=Command, short_help="List the crawls, newest first.")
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


@click.command(cls=Command, short_help="Show what a destination holds, and its runs.")
@destination_argument
@click.option(
    "--check", is_flag=True, help="Exit with 1 if anything is failed, missing, blocked, stuck or dead."
)
@click.option(
    "--stuck-after",
    type=float,
    default=STUCK_AFTER,
    metavar="SECONDS",
    help=f"A run is stuck after this long without progress. [default: {STUCK_AFTER:.0f}]",
)
@json_option
@setting_options("destination_profile")
def status(destination: str, check: bool, stuck_after: float, **options: Any) -> None:
    """Show what DEST holds, and the runs that are under way or in trouble.

    It looks at the sizes of the files. `verify` reads their contents.

    \b
    Examples:
      cc-dagster status ./data
      cc-dagster status ./data --check --json
    """
    with reporting(options):
        found = cc_dagster.status(destination, settings=settings_from(options), stuck_after=stuck_after)
    if options["as_json"]:
        print_json(asdict(found))
    else:
        click.echo(describe_status(found))
    sys.exit(1 if check and found.problems else 0)


@click.command(cls=Command, short_help="Rehash the stored files and name any that are damaged.")
@destination_argument
@click.option("--snapshot", metavar="VERSION|FILE", help="Check against this snapshot, not the manifests.")
@json_option
@setting_options("destination_profile")
def verify(destination: str, snapshot: str | None, **options: Any) -> None:
    """Rehash the downloads, documents, tables, pages and corpora in DEST.

    Damaged files are marked, so that the next run of their job repairs them.

    \b
    Examples:
      cc-dagster verify ./data
      cc-dagster verify ./data --snapshot 9f86d081
    """
    with reporting(options):
        result = cc_dagster.verify(destination, snapshot=snapshot, settings=settings_from(options))
    if options["as_json"]:
        print_json(asdict(result))
    else:
        for path, problem in result.damaged.items():
            click.echo(f"Damaged: {printable(path, 1024)}: {printable(problem, 1000)}")
        discarded = f", {result.files_discarded:,} discarded on purpose" if result.files_discarded else ""
        click.echo(
            f"{plural(result.files_checked, 'file')} checked, {len(result.damaged):,} damaged{discarded}."
        )
        for line in _advice(result):
            click.echo(line)
    sys.exit(1 if result.damaged else 0)


def _advice(result: "cc_dagster.Verification") -> Iterator[str]:
    if result.not_marked:
        yield f"The damage could not be recorded: {result.not_marked}"
        yield "No run will repair it until you verify again with write access."
        return
    yield from result.advice
    if any("missing" in problem for problem in result.damaged.values()):
        yield "If you deleted files on purpose, `cc-dagster remove DEST --missing` forgets them."
