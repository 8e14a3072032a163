"""The command that takes pages down."""

from collections.abc import Sequence
from typing import Any

import click

from cc_dagster.cli.command import Command
from cc_dagster.cli.options import destination_argument, flags_of, json_option, setting_options
from cc_dagster.cli.running import ask, library_keywords, print_json, reporting
from cc_dagster.cli.summaries import first_few, summarize
from cc_dagster.core.reports.takedown import Takedown
from cc_dagster.core.wording import as_written, plural, printable
from cc_dagster.jobs.options import RunOptions
from cc_dagster.takedowns.options import TakedownRequest


@click.command(cls=Command, short_help="Erase pages from a destination, and keep them out for good.")
@destination_argument
@click.argument("entries", metavar="[ENTRY]...", nargs=-1)
@flags_of(TakedownRequest, RunOptions)
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@json_option
@setting_options("destination_profile", "staging_dir")
def takedown(destination: str, entries: tuple[str, ...], yes: bool, **options: Any) -> None:
    """Erase the pages that each ENTRY names from DEST, and keep them and their copies out of every later job.

    An entry is a URL, a domain, a prefix such as example.org/forum/* or a record's id. The command shows
    what it found, and asks first. With no entry it says how many are in force.

    \b
    Examples:
      cc-dagster takedown ./data https://example.org/private example.net
      cc-dagster takedown ./data --from takedowns.txt --yes
      cc-dagster takedown ./data example.net --undo
    """
    from cc_dagster.api.takedown import TakedownArguments, carry_out, look
    from cc_dagster.core.concurrency import run_blocking

    as_json = options["as_json"]
    with reporting(options) as display:
        keywords = library_keywords(options, display, TakedownRequest, RunOptions)
        request = TakedownArguments(destination, entries, **keywords)
        report, plan = run_blocking(lambda emit: look(request, emit), display)
        display.close()
        will_erase = plan and not request.dry_run
        if plan and (not as_json or (will_erase and not yes)):
            click.echo(_describe(report, "Will" if yes and will_erase else "Would"), err=as_json)
        if plan and will_erase:
            if not yes:
                ask("Nothing was taken down")
            run_blocking(lambda emit: carry_out(plan, emit), display)
    if as_json:
        print_json(report.as_dict())
    elif request.undo:
        click.echo(_describe_lifting(report, request.dry_run))
    elif will_erase:
        again = (
            " Build the corpora again, to get versions without the pages." if report.corpus_versions else ""
        )
        click.echo(f"Done. {summarize(report)}{again}")
    elif not plan:
        click.echo("\n".join([*map(printable, report.warnings), summarize(report)]))


@summarize.register
def _in_force(report: Takedown) -> str:
    return f"{_entries(report.in_force)} in force.".capitalize()


def _entries(count: int) -> str:
    return "1 entry is" if count == 1 else f"{count:,} entries are"


def _describe(report: Takedown, verb: str) -> str:
    commands = sorted(set(report.archives.values()))
    unsearched = [
        f"{plural(count, 'file')}, which this deletes: {command}"
        for command, count in report.archives_not_searched.items()
    ]
    lines = [
        f"Found {plural(report.pages, 'page')}.",
        *_section("These copies have the same text, and go too:", report.copies),
        *_section("These near copies stay among the documents, and out of corpora:", report.near_copies),
        *_section(
            "These match nothing here, so check them for typing errors. Their pages stay out all the same, "
            "but their copies cannot be known:",
            report.unmatched,
        ),
        *_section(
            f"{verb} erase:", [f"{plural(n, 'record')} in {where}" for where, n in report.erased.items()]
        ),
        *_section(f"{verb} delete these versions of corpora:", report.corpus_versions),
        *_section("Whole archives cannot be changed. These hold a page:", list(report.archives)),
        *_section(
            "This deletes them, with the other files of their subset, and keeps the documents:", commands
        ),
        *_section("These archives were not searched, and may hold a page too:", unsearched),
        *_section("These consumers of a feed have had a page, and must delete it:", report.consumers),
    ]
    return "\n".join([*lines, *(printable(warning, 1000) for warning in report.warnings)])


def _describe_lifting(report: Takedown, is_dry: bool) -> str:
    count = "1 entry" if report.lifted == 1 else f"{report.lifted:,} entries"
    done = f"Would lift {count}." if is_dry else f"Lifted {count}. {summarize(report)}"
    return "\n".join([f"{done} The next run of each job restores the pages.", *report.warnings])


def _section(title: str, items: Sequence[str]) -> list[str]:
    return [title, *(f"  {as_written(item, 2000)}" for item in first_few(items))] if items else []
