"""A download's report as metadata."""

import dagster as dg
import pyarrow as pa

from cc_dagster.core.reports.download import Report
from cc_dagster.core.wording import human_duration, human_size, plural
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.orchestration.metadata.values import (
    Metadata,
    column_schema,
    counts_table,
    coverage,
    numbers,
    problem_tables,
    total_size,
)
from cc_dagster.store.base import Store
from cc_dagster.store.manifest import SCHEMA, Manifest


def retries_in_words(retries: int) -> str:
    return "1 retry" if retries == 1 else f"{retries:,} retries"


def download_summary(report: Report, files: pa.Table) -> str:
    size, time = human_size(total_size(files)), human_duration(report.seconds)
    return f"{plural(files.num_rows, 'file')}, {size}; took {time}, {retries_in_words(report.retries)}"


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


def manifest_metadata(store: Store, crawl_subset: CrawlSubset) -> Metadata:
    return {
        "manifest": dg.MetadataValue.path(store.location(Manifest(store, "tree", crawl_subset).path)),
        "dagster/column_schema": column_schema(SCHEMA),
    }
