"""A download's report as metadata."""

from typing import Any

import dagster as dg

from cc_dagster.core.reports.download import Report
from cc_dagster.core.reports.pages import PagesReport
from cc_dagster.core.wording import human_size, plural
from cc_dagster.crawls.selection import Selection, describe
from cc_dagster.crawls.series import MEAN_SIZES
from cc_dagster.jobs.job import Job
from cc_dagster.mirror.job import DownloadJob
from cc_dagster.orchestration.metadata.columns import OF_A_MANIFEST, column_schema
from cc_dagster.orchestration.metadata.presenter import Completed, Presenter
from cc_dagster.orchestration.metadata.values import (
    Metadata,
    counts_table,
    coverage,
    numbers,
    problem_tables,
    selection_metadata,
    stored_metadata,
    total_size,
)
from cc_dagster.store.manifest import SCHEMA, Manifest
from cc_dagster.store.snapshot import Snapshot


def transfer_metadata(report: Report) -> Metadata:
    """All that is known of a download, whether or not it completed."""
    held = report.files_downloaded + report.files_skipped + report.files_adopted
    return {
        "coverage": coverage(held, report.files_selected, report.files_listed, report.files_missing),
        "retries": report.retries,
        "retries_by_reason": counts_table("reason", "retries", report.retries_by_reason),
        **numbers(report.as_dict()),
        **problem_tables(failures=report.failures, missing=report.missing),
    }


def selection_in_words(
    selected: int, listed: int, present: int, selection: Selection, subset: str | None
) -> str:
    size = f", about {human_size(selected * MEAN_SIZES[subset])} at their usual size" if subset else ""
    here = f" {present:,} of them are already here." if present else ""
    return f"Taking {selected:,} of {plural(listed, 'file')} ({describe(selection)}){size}.{here}"


def _opening(job: DownloadJob, report: Report) -> str:
    subset = job.order.crawl_subset.subset if job.order.crawl_subset else None
    counts = report.files_selected, report.files_listed, report.files_skipped
    return selection_in_words(*counts, job.order.selection, subset)


def _completed(job: Job[Any], report: Report) -> Completed:
    assert report.data_version
    files, stored = stored_metadata(job.store, report.data_version)
    size = human_size(total_size(files))
    crawl_subset = job.order.crawl_subset if isinstance(job, DownloadJob) else None
    if crawl_subset:
        manifest = job.store.location(Manifest(job.store, "tree", crawl_subset).path)
        stored |= {
            "manifest": dg.MetadataValue.path(manifest),
            "dagster/column_schema": column_schema(SCHEMA, OF_A_MANIFEST),
        }
    return Completed(
        summary=f"{plural(files.num_rows, 'file')}, {size}",
        value=Snapshot(job.store.root, report.data_version, settings=job.settings),
        metadata=stored | {"dagster/partition_row_count": files.num_rows},
    )


def hits_coverage(report: PagesReport) -> Metadata:
    return {"coverage": f"{report.pages:,} of {plural(report.files_listed, 'hit')}"}


DOWNLOAD = Presenter(
    stats=transfer_metadata,
    completed=_completed,
    retries=lambda report: report.retries,
    asked=lambda job: selection_metadata(job.order.selection),
    opening=_opening,
)
LISTED_PAGES = Presenter(
    stats=lambda report: transfer_metadata(report) | hits_coverage(report),
    completed=_completed,
    retries=lambda report: report.retries,
    asked=lambda job: selection_metadata(Selection()),
)
