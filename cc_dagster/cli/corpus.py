"""The `corpus` command."""

from collections.abc import Iterator
from typing import Any

import click

import cc_dagster
from cc_dagster.cli.command import Command
from cc_dagster.cli.options import destination_argument, json_option, setting_options, settings_from
from cc_dagster.cli.running import reporting, show
from cc_dagster.cli.summaries import exclusion_lines, first_few, in_brackets, preview, summarize
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import human_size, plural, printable

_OWN_OPTIONS = (
    "recipes",
    "opt_outs",
    "newest",
    "strip_boilerplate",
    "where",
    "dedup",
    "validation",
    "from_lock",
    "discard_sources",
    "dry_run",
)


def _at_most_once(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> str | None:
    """click would silently keep only the last."""
    if len(values) > 1:
        advice = " Join several conditions with AND." if parameter.name == "where" else ""
        raise click.BadParameter(f"give it once.{advice}")
    return values[0] if values else None


@click.command(cls=Command, short_help="Build a deduplicated training corpus from documents.")
@destination_argument
@click.argument("name")
@click.option("--crawls", multiple=True, metavar="CRAWLS", help="Only these: A,B or A..B or last:6.")
@click.option(
    "--recipe", "recipes", multiple=True, metavar="HASH", help="A recipe or query to read. Repeatable."
)
@click.option(
    "--exclude",
    multiple=True,
    metavar="FILE",
    help="Leave out the domains, URLs and record ids in this file. Repeatable.",
)
@click.option(
    "--opt-outs",
    multiple=True,
    callback=_at_most_once,
    metavar="CRAWL",
    help="Drop the pages that robots.txt in this crawl closes to AI crawlers, or that opt out themselves.",
)
@click.option(
    "--opt-out-agents", multiple=True, metavar="NAMES", help="Other crawlers to count, such as GPTBot,CCBot."
)
@click.option("--newest", is_flag=True, help="Keep only the newest capture of each URL.")
@click.option("--strip-boilerplate", is_flag=True, help="Drop the lines that pages of one host share.")
@click.option(
    "--where",
    multiple=True,
    callback=_at_most_once,
    metavar="SQL",
    help="Keep only the rows that meet this condition.",
)
@click.option(
    "--dedup",
    metavar="MODE",
    help="near: exact and near duplicates across crawls (the default). crawl: within each crawl. "
    "exact: identical texts only. none: keep all.",
)
@click.option(
    "--validation",
    multiple=True,
    callback=_at_most_once,
    metavar="SHARE",
    help="Put this share of sites, such as 1%, in a second split.",
)
@click.option(
    "--from", "from_lock", metavar="LOCK", help="Download and rebuild the version of this lock file."
)
@click.option("--discard-sources", is_flag=True, help="With --from, delete each source once it is extracted.")
@click.option("--dry-run", is_flag=True, help="Say which crawls, sources, rows and bytes would be read.")
@json_option
@click.option("-p", "--progress", is_flag=True, help="Without a terminal, print progress every 2 s, not 60.")
@setting_options("workers")
@setting_options()
def corpus(destination: str, name: str, **options: Any) -> None:
    """Build the corpus NAME from the documents in DEST, as a few large Parquet files with a dataset card.

    The steps run in the order of their flags below. Only the search for duplicates is on by default. It makes
    no request, unless --from has it download what a lock file lists.

    \b
    Examples:
      cc-dagster corpus ./data nordic --exclude takedowns.txt
      cc-dagster corpus ./data nordic --strip-boilerplate --newest --validation 1%
      cc-dagster corpus ./data long --crawls last:3 --where "length(text) > 2000"
      cc-dagster corpus ./copy nordic --from corpus.lock --discard-sources
    """
    with reporting(options) as display:
        result = cc_dagster.corpus(
            destination,
            name,
            crawls=options["crawls"] or None,
            exclude=options["exclude"] or None,
            opt_out_agents=options["opt_out_agents"] or None,
            **{option: options[option] for option in _OWN_OPTIONS},
            settings=settings_from(options),
            on_event=display,
        )
    show(result, options)


def _what_is_read(result: Corpus) -> str:
    return (
        f"{plural(result.documents_read, 'document')} ({human_size(result.bytes_read)}) from "
        f"{plural(result.sources_selected, 'source')} of {plural(len(result.crawls), 'crawl')}"
    )


def _what_was_kept(result: Corpus) -> Iterator[str]:
    for split, amount in result.by_split.items():
        words = f"{plural(amount['words'], 'word')} and {plural(amount['characters'], 'character')}"
        if len(result.by_split) == 1 and split == "train":
            yield f"The corpus has {words}."
        else:
            yield f"{amount['documents']:>12,} in {split}, with {words}"
    if result.share_alone_on_host is not None:
        yield (
            f"Stripped {plural(result.boilerplate_characters or 0, 'character')} of boilerplate. "
            f"{result.share_alone_on_host:.0%} of the documents had no second page on their host."
        )
    if result.hosts_without_robots is not None:
        yield (
            f"Kept without a robots.txt record: {plural(result.documents_without_robots or 0, 'document')} "
            f"on {plural(result.hosts_without_robots, 'host')}."
        )


@summarize.register
def _summarize(result: Corpus) -> str:
    if not result.data_version:
        return f"No version was built from the {_what_is_read(result)}."
    languages = {printable(label, 20): count for label, count in result.languages.items()}
    lines = [
        f"Read {_what_is_read(result)}.",
        *(f"{count:>12,} dropped: {step}" for step, count in result.dropped_by_step.items()),
        f"{result.documents_kept:>12,} kept{in_brackets(languages)}",
        *_what_was_kept(result),
        f"{human_size(result.bytes_stored)} in {plural(len(result.locations), 'file')} in {result.location}",
        *["That version was already there."] * (not result.is_new),
    ]
    if result.documents_dropped:
        ledger = result.ledger_files[0].rpartition("-")[0]
        lines.append(f"Each dropped row, with its reason, is in {ledger}-*.parquet")
    if result.sample_file:
        lines.append(f"A sample of the dropped rows is in {result.sample_file}")
    lines += exclusion_lines(result)
    if result.still_held:
        lines.append(
            "These still hold excluded pages. `cc-dagster remove` deletes a version, a recipe or a query, "
            "and a corpus's next build replaces its sample."
        )
        lines += [f"{count:>12,} in {location}" for location, count in result.still_held.items()]
    if result.still_in_archives:
        lines.append("So do these downloaded files, which `cc-dagster remove --only files` deletes.")
        lines += first_few([f"{count:>12,} in {file}" for file, count in result.still_in_archives.items()])
    return "\n".join(lines)


@preview.register
def _preview(result: Corpus) -> str:
    recipes = [f"Recipe {printable(name)}: {printable(words)}" for name, words in result.recipes.items()]
    return "\n".join(
        [
            f"Would read {_what_is_read(result)}.",
            printable(f"Crawls: {', '.join(result.crawls)}", 5000),
            *recipes,
        ]
    )
