"""The report of a corpus as metadata."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import as_written, human_size, plural, printable
from cc_dagster.jobs.job import Job
from cc_dagster.orchestration.metadata.chart import outcomes_markdown
from cc_dagster.orchestration.metadata.columns import OF_A_CORPUS, column_schema
from cc_dagster.orchestration.metadata.corpus_previews import corpus_previews
from cc_dagster.orchestration.metadata.presenter import Completed, Presenter
from cc_dagster.orchestration.metadata.values import (
    Metadata,
    counts_table,
    numbers,
    table,
    unmatched_exclusions,
)


def _stats(result: Corpus) -> Metadata:
    columns = {"step": "string", "dropped": "int", "left": "int", "reasons": "string"}
    return {
        "dropped_by_step": table(columns, list(_steps(result))),
        "crawls": ", ".join(result.crawls),
        "languages": counts_table("language", "documents", result.languages),
        **_sizes("by_split", "split", result.by_split),
        **_sizes("by_language", "language", result.by_language),
        **_duplicate_sets(result),
        "top_hosts": counts_table("host", "documents", result.top_hosts),
        **unmatched_exclusions(result.exclusions_unmatched),
        **numbers(result.as_dict()),
        **{f"dropped/{step}": count for step, count in result.dropped_by_step.items()},
    }


def _steps(result: Corpus) -> Iterator[tuple[str, int, int, str]]:
    left = result.documents_read
    for step, count in result.dropped_by_step.items():
        reasons = ", ".join(f"{reason} {n:,}" for reason, n in result.dropped_by_reason.get(step, {}).items())
        left -= count
        yield step, count, left, reasons


def _causes(result: Corpus) -> Iterator[tuple[str, int]]:
    """Each step by its reasons, which a report has only for some steps, and only the most common."""
    for step, count in result.dropped_by_step.items():
        reasons = {name: n for name, n in result.dropped_by_reason.get(step, {}).items() if name != step}
        yield from ((f"{step}: {reason}", n) for reason, n in reasons.items())
        yield step, count - sum(reasons.values())


def _sizes(key: str, noun: str, sizes: Mapping[str, Mapping[str, int]]) -> Metadata:
    units = ("documents", "words", "characters")
    largest = sorted(sizes, key=lambda name: -sizes[name]["documents"])[:20]
    rows = [(printable(name, 60), *(sizes[name][unit] for unit in units)) for name in largest]
    return {key: table({noun: "string", **dict.fromkeys(units, "int")}, rows)} if rows else {}


def _duplicate_sets(result: Corpus) -> Metadata:
    columns = {"documents": "int", "urls": "int", "kept": "string", "hosts": "string"}
    rows = [
        (one["documents"], one["urls"], as_written(one["kept_url"] or ""), printable(", ".join(one["hosts"])))
        for one in result.largest_duplicate_sets
    ]
    return {"largest_duplicate_sets": table(columns, rows)} if rows else {}


def _changes(result: Corpus) -> Metadata:
    """The pages that differ from the build before."""
    if result.pages_added is None:
        return {}
    counts = {"added": result.pages_added, "changed": result.pages_changed, "removed": result.pages_removed}
    return {"changes": ", ".join(f"{count:,} {verb}" for verb, count in counts.items())}


def _ledger(result: Corpus) -> str | None:
    """Its one file, or a pattern for them all."""
    if len(result.ledger_files) > 1:
        return f"{result.ledger_files[0].rpartition('-')[0]}-*.parquet"
    return next(iter(result.ledger_files), None)


def _completed(job: Job[Any], result: Corpus) -> Completed:
    from cc_dagster.corpora.job import CorpusJob  # these need the extra `corpus`
    from cc_dagster.corpora.output.writer import corpus_schema

    paths = {name: getattr(result, name) for name in ("location", "lock_file", "sample_file")}
    paths["ledger"] = _ledger(result)
    assert isinstance(job, CorpusJob)
    metadata: Metadata = {
        "chart": dg.MetadataValue.md(outcomes_markdown(result.documents_kept, list(_causes(result)))),
        **_changes(result),
    }
    if result.still_held:
        metadata["still_held"] = table(
            {"folder": "string", "excluded pages": "int"}, [*result.still_held.items()]
        )
    if result.still_in_archives:
        metadata["still_in_archives"] = counts_table("file", "excluded pages", result.still_in_archives, 300)
    metadata |= {name: dg.MetadataValue.path(path) for name, path in paths.items() if path}
    metadata |= {
        "data_version": result.data_version,
        "destination": dg.MetadataValue.path(job.store.root),
        "corpus": dg.MetadataValue.json(result.as_dict()),
        "dagster/row_count": result.documents_kept,
        "dagster/column_schema": column_schema(corpus_schema(job.columns), OF_A_CORPUS),
    }
    return Completed(
        summary=f"{result.documents_kept:,} of {plural(result.documents_read, 'document')} kept, "
        f"{human_size(result.bytes_stored)}",
        value=result,
        metadata=metadata,
    )


CORPUS = Presenter(stats=_stats, completed=_completed, previews=corpus_previews)
