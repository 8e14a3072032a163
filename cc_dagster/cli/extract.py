"""The `extract` command."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import click

import cc_dagster
from cc_dagster.cli.command import Command
from cc_dagster.cli.display import Display
from cc_dagster.cli.options import (
    complete_crawl,
    complete_subset,
    flags_of,
    long_run_options,
    setting_options,
)
from cc_dagster.cli.running import library_keywords, reporting, run_for_each_crawl, show
from cc_dagster.cli.summaries import in_brackets, planned, preview, summarize
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.reports.scan import ScanReport
from cc_dagster.core.wording import human_cpu_time, human_size, plural, printable
from cc_dagster.documents.options import ExtractRequest
from cc_dagster.jobs.options import RunOptions

_MOST_DOMAINS = 50


@click.command(cls=Command, short_help="Turn a crawl's files into text in Parquet.")
@click.argument("crawl", shell_complete=complete_crawl)
@click.argument("subset", shell_complete=complete_subset)
@click.argument("destination", metavar="DEST", required=False, type=click.Path(readable=False))
@flags_of(ExtractRequest, RunOptions)
@setting_options("workers")
@long_run_options
def extract(crawl: str, subset: str, destination: str | None, **options: Any) -> None:
    """Extract documents from a crawl's files. SUBSET is wet, or warc for HTML.

    Given a selection, it downloads that first. Without one, it takes the crawl's latest download in DEST,
    but with --discard-sources it takes the whole crawl. CRAWL can be several: A,B or A..B or last:6.

    In place of CRAWL SUBSET, give a list of keys (`-` for stdin) or a snapshot. A snapshot of documents is
    rebuilt with its own filters.

    \b
    Examples:
      cc-dagster extract latest wet ./data --sample 10 --min-length 200
      cc-dagster extract CC-MAIN-2024-22 wet ./data --languages isl --discard-sources
      cc-dagster extract CC-NEWS warc ./news --days new --domain example.org --details --discard-sources
      cc-dagster extract ./data/snapshots/VERSION.parquet ./copy --discard-sources
    """

    def run(source: str | IO[bytes], subset: str | None, destination: str, display: Display) -> Extraction:
        keywords = library_keywords(options, display, ExtractRequest, RunOptions)
        return cc_dagster.extract(source, subset, destination, **keywords)

    if destination is not None:
        run_for_each_crawl(crawl, options, lambda one, display: run(one, subset, destination, display))
        return
    with reporting(options) as display:
        result = run(sys.stdin.buffer if crawl == "-" else crawl, None, subset, display)
    show(result, options)


@summarize.register
def _summarize(result: Extraction) -> str:
    missing = f", {result.sources_missing:,} missing" if result.sources_missing else ""
    # A discarded source counts as skipped, and would be called "already there".
    download = result.download
    needed_files = download and download.files_skipped < download.files_selected
    with_earlier = "With those of earlier runs: " if result.sources_skipped else ""
    lines = [
        *([summarize(download)] if needed_files else []),
        f"{plural(result.sources_selected, 'source')}: {result.sources_extracted:,} extracted, "
        f"{result.sources_skipped:,} already done, {result.sources_failed:,} failed{missing}.",
        *_new_documents(result),
        f"{with_earlier}{plural(result.documents_kept, 'document')} kept{in_brackets(result.languages)}, "
        f"{result.documents_dropped:,} dropped{in_brackets(result.dropped_by_reason)}.",
        f"{human_size(result.bytes_stored)} in {result.location}",
    ]
    return "\n".join(lines)


def _new_documents(result: Extraction) -> Iterator[str]:
    """What this run added, and from which of the user's domains."""
    if not (result.domains_selected or result.sources_skipped):
        return
    counts = [f"{domain} {count:,}" for domain, count in result.new_by_domain.items()]
    sites = f" ({_some_domains(counts, len(counts))})" if counts else ""
    yield f"New in this run: {plural(result.documents_new, 'document')}{sites}."
    silent = result.domains_selected - len(counts)
    if silent and result.sources_extracted:
        yield f"Nothing came from {_some_domains(result.domains_without_new, silent)}."


def _some_domains(names: Sequence[str], total: int) -> str:
    shown = [printable(name) for name in names[:_MOST_DOMAINS]]
    return ", ".join(shown) + (f" and {total - len(shown):,} more; see --json" if total > len(shown) else "")


@preview.register
def _preview(result: Extraction | ScanReport) -> str:
    lacking = result.sources_selected - result.sources_skipped
    lines = [preview(result.download)] if result.download else []
    verb = "extract" if isinstance(result, Extraction) else "scan"
    verb = f"Would then {verb}" if result.download else f"Would {verb}"
    lines.append(f"{verb} {lacking:,} of {plural(result.sources_selected, 'source')} into {result.location}")
    if result.estimated_cpu_seconds:
        parses = isinstance(result, Extraction) and not result.extractor.startswith("wet")
        less = " Pages that a filter drops unread take less." if parses else ""
        lines.append(f"That takes about {human_cpu_time(result.estimated_cpu_seconds)} of CPU time.{less}")
    if result.sources_to_download_again:
        lines.append(
            f"{result.sources_to_download_again:,} of them must be downloaded again, which is "
            f"{human_size(result.bytes_to_download_again)}."
        )
    return "\n".join(lines)


@planned.register
def _planned(result: Extraction | ScanReport) -> Mapping[str, int | None]:
    sources = {"source": result.sources_selected - result.sources_skipped}
    return {
        **sources,
        **(planned(result.download) if result.download else {"byte": result.bytes_to_download_again}),
        "CPU minute": round((result.estimated_cpu_seconds or 0) / 60),
    }
