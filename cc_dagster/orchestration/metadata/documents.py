"""An extraction's report, and a preview of its documents, as metadata."""

from typing import Any

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.api.inventory import take_inventory
from cc_dagster.core.concurrency import run_blocking
from cc_dagster.core.errors import IncompleteError
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.core.reports.scan import ScanReport
from cc_dagster.core.wording import human_size, plural
from cc_dagster.documents.extraction import ExtractionJob
from cc_dagster.documents.extractors import names
from cc_dagster.documents.recipe import Recipe
from cc_dagster.inventory.verification import verify_inventory
from cc_dagster.orchestration.metadata.columns import OF_DOCUMENTS, column_schema
from cc_dagster.orchestration.metadata.domains import unmatched_domains
from cc_dagster.orchestration.metadata.downloads import (
    selection_in_words,
    transfer_metadata,
)
from cc_dagster.orchestration.metadata.presenter import Completed, Presenter
from cc_dagster.orchestration.metadata.previews import (
    ROWS_READ,
    HiddenPages,
    Row,
    columns_to_read,
    document_lines,
    preview_of,
)
from cc_dagster.orchestration.metadata.values import (
    Metadata,
    counts_table,
    coverage,
    numbers,
    problem_tables,
    selection_metadata,
    stored_metadata,
)
from cc_dagster.sources.downloaded import DownloadedSources
from cc_dagster.sources.job import SourcesJob
from cc_dagster.store.base import Store
from cc_dagster.store.snapshot import Snapshot
from cc_dagster.store.snapshot_files import read_snapshot


def sources_metadata(result: Extraction | ScanReport, sources_read: int, unit: str) -> Metadata:
    """What an extraction and a scan both report, whether or not they completed."""
    done = sources_read + result.sources_skipped
    return {
        **(transfer_metadata(result.download) if result.download else {}),
        "coverage": coverage(done, result.sources_selected, result.files_listed, result.sources_missing),
        **numbers(result.as_dict()),
        "dropped_by_reason": counts_table("reason", unit, result.dropped_by_reason),
        "location": dg.MetadataValue.path(result.location),
        **problem_tables(failures=result.failures, missing=result.missing),
    }


def extraction_metadata(result: Extraction) -> Metadata:
    new = result.new_by_domain
    return sources_metadata(result, result.sources_extracted, "documents") | {
        "languages": counts_table("language", "documents", result.languages),
        **({"new_by_domain": counts_table("domain", "documents", new)} if new else {}),
        "filters": result.filters,
        "recipe": result.recipe,
        "extractor": result.extractor,
    }


def filter_values(recipe: Recipe) -> dict[str, Any]:
    """All that makes it another recipe for good, which the extractor's version and exclusions do not."""
    extractor = names.without_version(recipe.extractor)
    values = {"any_language": False, **recipe.record()}
    values["extractor"] = extractor if extractor not in ("wet", names.DEFAULT) else None
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if name not in ("hash", "query", "exclusions") and value is not None
    }


def _asked(job: ExtractionJob) -> Metadata:
    recipe = job.recipe
    if recipe.query:
        return {"filters": recipe.describe(), "query": recipe.query}
    downloaded = job.sources if isinstance(job.sources, DownloadedSources) else None
    values = {**filter_values(recipe), "discard_sources": bool(downloaded and downloaded.discard)}
    asked = {"filters": recipe.describe(), "filter_values": dg.MetadataValue.json(values)}
    return (selection_metadata(downloaded.selection) if downloaded else {}) | asked


def opening_of_download(job: SourcesJob[Any], result: Extraction | ScanReport) -> str | None:
    if not isinstance(job.sources, DownloadedSources):
        return None
    present = result.download.files_skipped if result.download else 0
    counts = result.sources_selected, result.files_listed, present
    return selection_in_words(*counts, job.sources.selection, job.crawl_subset.subset)


def _completed(job: ExtractionJob, result: Extraction) -> Completed:
    assert result.data_version
    files, stored = stored_metadata(job.store, result.data_version)
    size = human_size(result.bytes_stored)
    of_documents = {
        "content_version": result.content_version,
        **unmatched_domains(job, job.recipe.required_sites().domains, files, result.documents_kept),
        "dagster/column_schema": column_schema(job.recipe.schema, OF_DOCUMENTS),
        "dagster/partition_row_count": result.documents_kept,
    }
    return Completed(
        summary=f"{plural(result.documents_kept, 'document')}, {size}",
        value=Snapshot(job.store.root, result.data_version, settings=job.settings),
        metadata=stored | of_documents,
    )


def _previews(job: ExtractionJob, result: Extraction, hidden: HiddenPages) -> Metadata:
    assert result.data_version
    rows = hidden.leave_out(_first_rows(job.store, result.data_version))
    return preview_of(map(document_lines, rows), result.documents_kept)


def _first_rows(store: Store, version: str) -> list[Row]:
    """The first documents of a snapshot's largest file. If that is damaged, it is marked for repair."""
    files = read_snapshot(store, "tree", version)[0]
    for path in files.sort_by([("size", "descending")])["path"][:1].to_pylist():
        try:
            with (
                store.local_copy(path) as file,
                pq.ParquetFile(file, page_checksum_verification=True) as data,
            ):
                for batch in data.iter_batches(ROWS_READ, columns=columns_to_read(data.schema_arrow)):
                    return list(batch.to_pylist())
        except (OSError, ValueError, pa.ArrowException):
            found = run_blocking(lambda emit: verify_inventory(take_inventory(store), version))
            if path not in found.damaged:
                raise
            raise IncompleteError(
                f"{store.location(path)} is damaged. Materialize this partition again to rebuild it."
            ) from None
    return []


EXTRACTION = Presenter(
    stats=extraction_metadata,
    completed=_completed,
    previews=_previews,
    asked=_asked,
    opening=opening_of_download,
    retries=lambda result: result.download and result.download.retries,
)


def column_lineage(source: dg.AssetKey, schema: pa.Schema) -> Metadata:
    # Every column comes from the archive that a manifest row names; `sha256` stands for its bytes.
    columns = {
        name: [dg.TableColumnDep(source, "path" if name == "file_path" else "sha256")]
        for name in schema.names
    }
    return {"dagster/column_lineage": dg.TableColumnLineage(columns)}
