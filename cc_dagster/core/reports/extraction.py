"""The report of an extraction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from cc_dagster.core.reports.download import Report


@dataclass(frozen=True, kw_only=True)
class Extraction:
    """What an extraction did. The document counts cover its whole snapshot, earlier runs' files included.

    Attributes:
        recipe: The recipe's hash. If a list needed several recipes, their hashes are joined by commas.
        extractor: The extractor's name and version, such as "wet/1".
        filters: The filters in words.
        location: The recipe's folder, or the folder that holds all of them.
        files_listed: How many files the crawl's list has.
        sources_selected: How many sources were wanted.
        sources_extracted: How many this run extracted.
        sources_skipped: How many were done already.
        sources_from_earlier_recipes: How many of those are discarded sources whose documents come from an
            earlier version of the extractor, or were made under other exclusions.
        sources_failed: How many have no documents because of an error.
        sources_missing: How many `allow_missing` let the run finish without.
        sources_to_download_again: How many had been downloaded before, but were discarded or damaged.
        bytes_to_download_again: The size of those.
        documents_new: The rows that this run wrote.
        domains_selected: How many domains the run was narrowed to.
        new_by_domain: The rows that this run wrote, for each of those domains that gave any.
        domains_without_new: The first thousand of the others, in alphabetical order.
        documents_kept: The number of rows.
        documents_dropped: The number of records that gave no row.
        dropped_by_reason: That number for each reason.
        languages: The number of rows for each first language.
        bytes_stored: The size of the documents files.
        seconds: How long the run took.
        estimated_cpu_seconds: In a dry run, about how much CPU time the extraction would take on one core.
        data_version: The name of the snapshot, which depends on the files' bytes. None unless it completed.
        content_version: A digest of the rows, which is the same on every machine. None unless it completed.
        failures: The reason for each failed source, by key.
        missing: The reason for each missing source, by key.
        download: The report of the download of the sources, if there was one.
    """

    recipe: str
    extractor: str = ""
    filters: str = ""
    location: str
    files_listed: int
    sources_selected: int
    sources_extracted: int = 0
    sources_skipped: int = 0
    sources_from_earlier_recipes: int = 0
    sources_failed: int = 0
    sources_missing: int = 0
    sources_to_download_again: int = 0
    bytes_to_download_again: int = 0
    documents_new: int = 0
    domains_selected: int = 0
    new_by_domain: Mapping[str, int] = field(default_factory=dict)
    domains_without_new: Sequence[str] = ()
    documents_kept: int = 0
    documents_dropped: int = 0
    dropped_by_reason: Mapping[str, int] = field(default_factory=dict)
    languages: Mapping[str, int] = field(default_factory=dict)
    bytes_stored: int = 0
    seconds: float = 0.0
    estimated_cpu_seconds: float | None = None
    data_version: str | None = None
    content_version: str | None = None
    failures: Mapping[str, str] = field(default_factory=dict)
    missing: Mapping[str, str] = field(default_factory=dict)
    download: Report | None = None

    def as_dict(self) -> dict[str, Any]:
        """The report as `--json` prints it."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return values | {"download": self.download and self.download.as_dict()}
