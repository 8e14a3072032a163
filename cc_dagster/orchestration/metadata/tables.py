"""A scan's report, and a preview of its table, as metadata."""

from cc_dagster.core.reports.scan import ScanReport
from cc_dagster.core.wording import human_size, plural
from cc_dagster.orchestration.metadata.columns import OF_READY_MADE_TABLES, OF_TABLES, column_schema
from cc_dagster.orchestration.metadata.documents import opening_of_download, sources_metadata
from cc_dagster.orchestration.metadata.domains import unmatched_domains
from cc_dagster.orchestration.metadata.presenter import Completed, Presenter
from cc_dagster.orchestration.metadata.previews import HiddenPages, Row, beginning_of, preview_of, url_lines
from cc_dagster.orchestration.metadata.values import (
    Metadata,
    selection_metadata,
    stored_metadata,
)
from cc_dagster.sources.downloaded import DownloadedSources
from cc_dagster.store.snapshot import Snapshot
from cc_dagster.tables.job import ScanJob


def _stats(result: ScanReport) -> Metadata:
    return sources_metadata(result, result.sources_scanned, "records") | {"sql": result.query}


def _asked(job: ScanJob) -> Metadata:
    chosen = selection_metadata(job.sources.selection) if isinstance(job.sources, DownloadedSources) else {}
    return chosen | {"table": job.scan.name, "filters": job.scan.definition.describe()}


def _completed(job: ScanJob, result: ScanReport) -> Completed:
    assert result.data_version
    files, stored = stored_metadata(job.store, result.data_version)
    of_rows: Metadata = {
        **unmatched_domains(job, job.scan.sites.domains, files, result.rows),
        "content_version": result.content_version,
        "dagster/column_schema": column_schema(
            job.schema, OF_READY_MADE_TABLES if job.scan.kind else OF_TABLES
        ),
        "dagster/partition_row_count": result.rows,
    }
    return Completed(
        summary=f"{plural(result.rows, 'row')}, {human_size(result.bytes_stored)}",
        value=Snapshot(job.store.root, result.data_version, settings=job.settings),
        metadata=stored | of_rows,
    )


def _previews(job: ScanJob, result: ScanReport, hidden: HiddenPages) -> Metadata:
    return preview_of(map(_row_lines, hidden.leave_out(result.preview)), result.rows)


def _row_lines(row: Row) -> list[str]:
    own = {name: value for name, value in row.items() if name not in ("url", "file_path:offset") and value}
    values = (line for name, value in own.items() for line in beginning_of(value, f"{name}: "))
    return [*url_lines(row["url"]), *values]


SCAN = Presenter(
    stats=_stats,
    completed=_completed,
    previews=_previews,
    asked=_asked,
    opening=opening_of_download,
    retries=lambda result: result.download and result.download.retries,
)
