"""The `corpus` command."""

from collections.abc import Iterator
from typing import Any

import click

import cc_dagster
from cc_dagster.cli.command import Command
from cc_dagster.cli.options import (
    destination_argument,
    flags_of,
    long_run_options,
    setting_options,
)
from cc_dagster.cli.running import library_keywords, reporting, show
from cc_dagster.cli.summaries import exclusion_lines, first_few, in_brackets, preview, summarize
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import human_size, plural, printable
from cc_dagster.corpora.options import CorpusRequest
from cc_dagster.jobs.options import RunOptions


@click.command(cls=Command, short_help="Build a deduplicated training corpus from documents.")
@destination_argument
@click.argument("name")
@flags_of(CorpusRequest, RunOptions)
@setting_options("workers")
@long_run_options
def corpus(destination: str, name: str, **options: Any) -> None:
    """Build the corpus NAME from the documents in DEST, as a few large Parquet files with a dataset card.

    The steps run in the order of their flags below. Only the search for duplicates is on by default. It makes
    no request, except for the robots.txt records of --opt-outs and for what the lock file of --from lists.

    \b
    Examples:
      cc-dagster corpus ./data nordic --exclude blocklist.txt
      cc-dagster corpus ./data nordic --strip-boilerplate --newest --validation 1%
      cc-dagster corpus ./data long --crawls last:3 --where "length(text) > 2000"
      cc-dagster corpus ./copy nordic --from corpus.lock --discard-sources
    """
    with reporting(options) as display:
        result = cc_dagster.corpus(
            destination, name, **library_keywords(options, display, CorpusRequest, RunOptions)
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
        documents = plural(result.documents_without_robots or 0, "document")
        hosts = plural(result.hosts_without_robots, "host")
        yield f"Kept unchecked, without a usable robots.txt record: {documents} on {hosts}."
    if result.documents_without_signals:
        documents = plural(result.documents_without_signals, "document")
        yield (
            f"Kept unchecked for the page's own opt-out, such as noai: {documents}. WET files do not tell "
            "it. For documents from HTML, run their extraction again."
        )
    if result.pages_added is not None:
        yield (
            f"Changes to its pages: {result.pages_added:,} added, {result.pages_changed:,} changed, "
            f"{result.pages_removed:,} removed."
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
        lines.append("These still hold excluded pages. `cc-dagster takedown DEST --from FILE` erases them.")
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
