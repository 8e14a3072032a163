"""Reports as Dagster metadata. Text from servers and pages goes only into plain text and table cells."""

from collections.abc import Mapping
from typing import Any

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.core.history import Point
from cc_dagster.core.reports.download import Report
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.wording import plural, printable
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection, describe
from cc_dagster.documents.schema import SCHEMA as DOCUMENTS_SCHEMA
from cc_dagster.orchestration.metadata.chart import chart_markdown
from cc_dagster.store.base import Store
from cc_dagster.store.manifest import SCHEMA as MANIFEST_SCHEMA, Manifest
from cc_dagster.store.snapshot_files import read_snapshot, snapshot_path

Metadata = dict[str, Any]

_MOST_ROWS = 20
_PREVIEW_ROWS = 5


def _table(columns: Mapping[str, str], rows: list[tuple[Any, ...]]) -> dg.TableMetadataValue:
    return dg.MetadataValue.table(
        [dg.TableRecord(dict(zip(columns, row, strict=True))) for row in rows[:_MOST_ROWS]],
        dg.TableSchema([dg.TableColumn(name, kind) for name, kind in columns.items()]),
    )


def counts_table(noun: str, unit: str, counts: Mapping[str, int]) -> dg.TableMetadataValue:
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    return _table({noun: "string", unit: "int"}, [(printable(name, 40), count) for name, count in ranked])


def failures_table(failures: Mapping[str, str]) -> dg.TableMetadataValue:
    return _table({"path": "string", "error": "string"}, list(failures.items()))


def _columns(schema: pa.Schema) -> dg.TableSchema:
    return dg.TableSchema([dg.TableColumn(item.name, str(item.type)) for item in schema])


def _numbers(result: Report | Extraction) -> Metadata:
    return {name: value for name, value in result.as_dict().items() if isinstance(value, int | float)}


def _coverage(selected: int, listed: int) -> str:
    return (
        f"{selected:,} of {plural(listed, 'file')}" if selected < listed else f"all {plural(listed, 'file')}"
    )


def _stored(store: Store, version: str) -> tuple[pa.Table, Metadata]:
    files = read_snapshot(store, "tree", version)[0]
    return files, {
        "size_gb": round(sum(files["size"].to_pylist()) / 1e9, 6),
        "data_version": version,
        "snapshot": dg.MetadataValue.path(store.location(snapshot_path("tree", version))),
        "destination": dg.MetadataValue.path(store.root),
    }


def transfer_metadata(report: Report, selection: Selection, history: list[Point]) -> Metadata:
    """All that is known of a download, whether or not it completed."""
    return {
        "coverage": _coverage(report.files_selected, report.files_listed),
        "selection": describe(selection),
        "retries": report.retries,
        "retries_by_reason": counts_table("reason", "retries", report.retries_by_reason),
        "chart": dg.MetadataValue.md(chart_markdown(history)),
        **_numbers(report),
        **({"failures": failures_table(report.failures)} if report.failures else {}),
    }


def download_metadata(store: Store, crawl_subset: CrawlSubset, version: str) -> Metadata:
    files, stored = _stored(store, version)
    return stored | {
        "manifest": dg.MetadataValue.path(store.location(Manifest(store, "tree", crawl_subset).path)),
        "dagster/column_schema": _columns(MANIFEST_SCHEMA),
        "dagster/partition_row_count": files.num_rows,
    }


def extraction_metadata(result: Extraction) -> Metadata:
    """All that is known of an extraction, whether or not it completed."""
    return {
        "coverage": _coverage(result.sources_selected, result.files_listed),
        **_numbers(result),
        "dropped_by_reason": counts_table("reason", "documents", result.dropped_by_reason),
        "languages": counts_table("language", "documents", result.languages),
        "recipe": result.recipe,
        "location": dg.MetadataValue.path(result.location),
        **({"failures": failures_table(result.failures)} if result.failures else {}),
    }


def documents_metadata(store: Store, result: Extraction, source: dg.AssetKey) -> Metadata:
    assert result.data_version
    files, stored = _stored(store, result.data_version)
    # Every column comes from the archive that a manifest row names; `sha256` stands for its bytes.
    lineage = {
        name: [dg.TableColumnDep(source, "path" if name == "file_path" else "sha256")]
        for name in DOCUMENTS_SCHEMA.names
    }
    return stored | {
        "preview": _preview(store, files),
        "dagster/column_schema": _columns(DOCUMENTS_SCHEMA),
        "dagster/column_lineage": dg.TableColumnLineage(lineage),
        "dagster/partition_row_count": result.documents_kept,
    }


def _preview(store: Store, files: pa.Table) -> dg.TableMetadataValue:
    columns = dict.fromkeys(("url", "language", "text"), "string")
    rows: list[dict[str, Any]] = []
    for path in files.sort_by([("size", "descending")])["path"][:1].to_pylist():
        with store.local_copy(path) as file, pq.ParquetFile(file) as parquet:
            batch = next(parquet.iter_batches(_PREVIEW_ROWS, columns=list(columns)), None)
            rows = batch.to_pylist() if batch else []
    return _table(columns, [tuple(printable(row[name] or "", 160) for name in columns) for row in rows])
