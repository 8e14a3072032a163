"""The report of a corpus as metadata."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import human_size, plural
from cc_dagster.jobs.job import Job
from cc_dagster.orchestration.metadata.presenter import Completed, Presenter
from cc_dagster.orchestration.metadata.values import (
    Metadata,
    column_schema,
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


def _completed(job: Job[Any], result: Corpus) -> Completed:
    from cc_dagster.corpora.job import CorpusJob  # these need the extra `corpus`
    from cc_dagster.corpora.writer import corpus_schema

    paths = {name: getattr(result, name) for name in ("location", "lock_file", "sample_file")}
    metadata: Metadata = {}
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
        "dagster/column_schema": column_schema(corpus_schema(isinstance(job, CorpusJob) and job.has_details)),
    }
    return Completed(
        summary=f"{result.documents_kept:,} of {plural(result.documents_read, 'document')} kept, "
        f"{human_size(result.bytes_stored)} in {plural(len(result.locations), 'file')}",
        value=result,
        metadata=metadata,
    )


CORPUS = Presenter(stats=_stats, completed=_completed)
