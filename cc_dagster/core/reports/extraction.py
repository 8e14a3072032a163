"""The report of an extraction."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from cc_dagster.core.reports.download import Report


@dataclass(frozen=True, kw_only=True)
class Extraction:
    """The `sources_*` counts are of this run. The document counts cover the whole snapshot.

    `location` is the recipe's folder, and `download` the report of the fetch that came first, if any.
    """

    recipe: str
    location: str
    files_listed: int
    sources_selected: int
    sources_extracted: int = 0
    sources_skipped: int = 0
    sources_failed: int = 0
    documents_kept: int = 0
    documents_dropped: int = 0
    dropped_by_reason: Mapping[str, int] = field(default_factory=dict)
    languages: Mapping[str, int] = field(default_factory=dict)
    bytes_stored: int = 0
    seconds: float = 0.0
    data_version: str | None = None
    failures: Mapping[str, str] = field(default_factory=dict)
    download: Report | None = None

    def as_dict(self) -> dict[str, Any]:
        """The report as `--json` prints it."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return values | {"download": self.download and self.download.as_dict()}
