"""The command that deletes: remove."""

from typing import Any

import click

from cc_dagster.cli.command import Command
from cc_dagster.cli.options import (
    destination_argument,
    flags_of,
    json_option,
    keywords_for,
    setting_options,
    settings_from,
)
from cc_dagster.cli.running import ask, print_json, reporting
from cc_dagster.core.reports.removal import Removal
from cc_dagster.core.wording import human_size, plural, printable
from cc_dagster.inventory.options import RemoveRequest
from cc_dagster.jobs.options import RunOptions


@click.command(cls=Command, short_help="Delete crawls, documents, pages, corpora or partial files.")
@destination_argument
@flags_of(RemoveRequest, RunOptions)
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@json_option
@setting_options("destination_profile")
def remove(destination: str, yes: bool, **options: Any) -> None:
    """Delete from DEST what the options choose. They narrow each other.

    It shows what it would free, and asks first. It deletes only files that cc-dagster recorded.

    \b
    Examples:
      cc-dagster remove ./data --crawl CC-MAIN-2024-22
      cc-dagster remove ./data --subset wet --only files
      cc-dagster remove ./data --keep-last 3 --yes
    """
    from cc_dagster.api.inventory import take_inventory
    from cc_dagster.inventory.removal_request import plan_removal
    from cc_dagster.migration import open_destination
    from cc_dagster.store.base import storage_errors

    as_json = options["as_json"]
    dry_run = options["dry_run"]
    with reporting(options):
        request = RemoveRequest(**keywords_for(options, RemoveRequest))
        settings = settings_from(options)
        store = open_destination(destination, settings, writes=not dry_run)
        with storage_errors(store):
            plan = plan_removal(take_inventory(store), request, settings)
            report = plan.report()
            will_delete = not (dry_run or plan.is_empty)
            if not as_json or (will_delete and not yes):
                click.echo(_describe(report, "Will" if yes and will_delete else "Would"), err=as_json)
            if will_delete:
                if not yes:
                    ask("Nothing was removed")
                plan.carry_out()
    if as_json:
        print_json(report.as_dict())
    elif will_delete:
        click.echo(f"Done. {human_size(report.bytes)} freed." if report.bytes else "Done.")


def _describe(report: Removal, verb: str) -> str:
    lines = [f"  {printable(name)}: {human_size(size)}" for name, size in report.removed.items()]
    if report.removed:
        lines.insert(0, f"{verb} delete {plural(report.files, 'file')} and free {human_size(report.bytes)}:")
    if report.keys_forgotten:
        lines.append(f"{verb} forget {plural(report.keys_forgotten, 'key')} without a file.")
    if report.runs_forgotten:
        lines.append(f"{verb} forget {plural(report.runs_forgotten, 'run')} that failed or died.")
    if report.holes_forgotten:
        lines.append(f"{verb} forget {plural(report.holes_forgotten, 'hole')} in the news.")
    if report.broken_snapshots:
        count = plural(len(report.broken_snapshots), "snapshot")
        lines.append(f"{verb} leave {count} incomplete. A snapshot can still download its files again.")
    notes = [f"Keeping {name}: {reason}." for name, reason in report.spared.items()] + [*report.warnings]
    return "\n".join([*(lines or ["There is nothing to remove."]), *map(printable, notes)])
