"""A scan's report, and a preview of its table, as metadata."""

from cc_dagster.core.reports.scan import ScanReport
from cc_dagster.core.wording import human_size, plural
from cc_dagster.orchestration.metadata.documents import opening_of_download, sources_metadata
from cc_dagster.orchestration.metadata.presenter import Completed, Presenter
from cc_dagster.orchestration.metadata.values import (
    Metadata,
    column_schema,
    selection_metadata,
    stored_metadata,
    table,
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
    of_rows: Metadata = {
        "content_version": result.content_version,
        "dagster/column_schema": column_schema(job.schema),
        "dagster/partition_row_count": result.rows,
    }
    if result.preview:
        rows = [tuple(row.values()) for row in result.preview]
        of_rows["preview"] = table(dict.fromkeys(result.preview[0], "string"), rows)
    return Completed(
        summary=f"{plural(result.rows, 'row')}, {human_size(result.bytes_stored)}",
        value=Snapshot(job.store.root, result.data_version, settings=job.settings),
        metadata=stored_metadata(job.store, result.data_version)[1] | of_rows,
    )


SCAN = Presenter(
    stats=_stats,
    completed=_completed,
    asked=_asked,
    opening=opening_of_download,
    retries=lambda result: result.download and result.download.retries,
)
