"""An extraction's report, and a preview of its documents, as metadata."""

from collections.abc import Mapping
from typing import Any

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.api.inspection import verify
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.wording import human_duration, human_size, plural, printable
from cc_dagster.documents.schema import SCHEMA
from cc_dagster.orchestration.metadata.downloads import retries_in_words, transfer_metadata
from cc_dagster.orchestration.metadata.values import (
    Metadata,
    column_schema,
    counts_table,
    coverage,
    failures_table,
    numbers,
    table,
)
from cc_dagster.store.base import Store

_PREVIEW_ROWS = 5
_PREVIEW_CHARACTERS = 160


def filters_metadata(options: Mapping[str, Any]) -> Metadata:
    """`options` are the fields of DocumentOptions."""
    languages, min_length = list(options["languages"]), options["min_length"]
    label = "any label" if options["any_language"] else "first label"
    words = [
        f"{label} {' or '.join(languages)}" if languages else "every language",
        f"at least {plural(min_length, 'character')}" if min_length else "any length",
    ]
    return {
        "filters": printable(", ".join(words)),
        "filter_values": dg.MetadataValue.json({**options, "languages": languages}),
    }


def extraction_summary(result: Extraction) -> str:
    retries = f", with {retries_in_words(result.download.retries)}" if result.download else ""
    return (
        f"{plural(result.documents_kept, 'document')} from {plural(result.sources_selected, 'file')}, "
        f"{human_size(result.bytes_stored)}. This run extracted {result.sources_extracted:,} "
        f"in {human_duration(result.seconds)}{retries}."
    )


def extraction_metadata(result: Extraction) -> Metadata:
    """All that is known of an extraction, whether or not it completed."""
    done = result.sources_extracted + result.sources_skipped
    return {
        **(transfer_metadata(result.download) if result.download else {}),
        "coverage": coverage(done, result.sources_selected, result.files_listed),
        **numbers(result.as_dict()),
        "dropped_by_reason": counts_table("reason", "documents", result.dropped_by_reason),
        "languages": counts_table("language", "documents", result.languages),
        "recipe": result.recipe,
        "location": dg.MetadataValue.path(result.location),
        **({"failures": failures_table(result.failures)} if result.failures else {}),
    }


def documents_metadata(store: Store, result: Extraction, files: pa.Table) -> Metadata:
    assert result.data_version
    return {
        "preview": documents_preview(store, files, result.data_version),
        "dagster/column_schema": column_schema(SCHEMA),
        "dagster/partition_row_count": result.documents_kept,
    }


def column_lineage(source: dg.AssetKey) -> Metadata:
    # Every column comes from the archive that a manifest row names; `sha256` stands for its bytes.
    columns = {
        name: [dg.TableColumnDep(source, "path" if name == "file_path" else "sha256")]
        for name in SCHEMA.names
    }
    return {"dagster/column_lineage": dg.TableColumnLineage(columns)}


def documents_preview(store: Store, files: pa.Table, version: str) -> dg.TableMetadataValue:
    """The first documents of a snapshot's largest file. If that is damaged, it is marked for repair."""
    columns = dict.fromkeys(("language", "text", "url"), "string")
    rows: list[dict[str, Any]] = []
    for path in files.sort_by([("size", "descending")])["path"][:1].to_pylist():
        try:
            with (
                store.local_copy(path) as file,
                pq.ParquetFile(file, page_checksum_verification=True) as data,
            ):
                batch = next(data.iter_batches(_PREVIEW_ROWS, columns=list(columns)), None)
                rows = batch.to_pylist() if batch else []
        except (OSError, ValueError, pa.ArrowException):
            if path not in verify(store.root, snapshot=version).damaged:
                raise
            raise IncompleteError(
                f"{store.location(path)} is damaged. Materialize this partition again to rebuild it."
            ) from None
    return table(
        columns, [(row["language"], printable(row["text"], _PREVIEW_CHARACTERS), row["url"]) for row in rows]
    )
