"""The report of a scan."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from cc_dagster.core.reports.download import Report


@dataclass(frozen=True, kw_only=True)
class ScanReport:
    """What a scan did. The counts of rows cover its whole snapshot, earlier runs' files included.

    Attributes:
        name: The table's name.
        description: What makes its rows, in words.
        location: The folder of the crawl's files or, for several crawls, that of the table.
        query: SQL for DuckDB that reads the whole table, with every crawl that it has.
        files_listed: How many files the crawl's list has.
        sources_selected: How many sources were wanted.
        sources_scanned: How many this run read.
        sources_skipped: How many were done already.
        sources_failed: How many have no file because of an error.
        sources_missing: How many `allow_missing` let the run finish without.
        sources_to_download_again: How many had been downloaded before, but were discarded or damaged.
        bytes_to_download_again: The size of those.
        records_scanned: The records that passed the filters, whether or not they gave a row.
        dropped_by_reason: The number of other records, for each reason.
        rows: The number of rows.
        rows_dropped: The further rows that `where`, a later exclusion or a takedown left out.
        columns: The Arrow type of each column.
        preview: The first few rows, with each value as a short text.
        bytes_stored: The size of the table's files.
        seconds: How long the run took.
        estimated_cpu_seconds: In a dry run, about how much CPU time the scan would take. None for a function.
        data_version: The name of the snapshot, which depends on the files' bytes. None unless it completed.
        content_version: A digest of the rows, which is the same on every machine. None unless it completed.
        failures: The reason for each failed source, by key.
        missing: The reason for each missing source, by key.
        download: The report of the download of the sources, if there was one.
    """

    name: str
    description: str
    location: str
    query: str
    files_listed: int
    sources_selected: int
    sources_scanned: int
    sources_skipped: int
    sources_failed: int
    sources_missing: int
    sources_to_download_again: int
    bytes_to_download_again: int
    records_scanned: int
    dropped_by_reason: Mapping[str, int]
    rows: int
    rows_dropped: int
    columns: Mapping[str, str]
    preview: tuple[Mapping[str, str | None], ...]
    bytes_stored: int
    seconds: float
    estimated_cpu_seconds: float | None
    data_version: str | None
    content_version: str | None
    failures: Mapping[str, str]
    missing: Mapping[str, str]
    download: Report | None

    def as_dict(self) -> dict[str, Any]:
        """The report as `--json` prints it."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return values | {"download": self.download and self.download.as_dict()}
