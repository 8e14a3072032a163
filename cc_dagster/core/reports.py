"""What a run tells its caller when it ends."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Report:
    """The counts of one run. `requests` and `retries` are for data files only.

    `data_version` is None unless every selected file is there. `failures` maps keys to reasons.
    A dry run fills only the file counts, `would_fetch` and `estimated_bytes`.
    """

    files_listed: int = 0
    files_selected: int = 0
    files_downloaded: int = 0
    files_skipped: int = 0
    files_adopted: int = 0
    files_failed: int = 0
    bytes_downloaded: int = 0
    bytes_resumed: int = 0
    requests: int = 0
    retries: int = 0
    retries_by_reason: Mapping[str, int] = field(default_factory=dict)
    max_attempts: int = 0
    backoff_seconds: float = 0.0
    blocked_seconds: float = 0.0
    seconds: float = 0.0
    throughput_mb_s: float = 0.0
    data_version: str | None = None
    failures: Mapping[str, str] = field(default_factory=dict)
    would_fetch: tuple[str, ...] | None = field(default=None, repr=False)
    estimated_bytes: int | None = None

    def as_dict(self) -> dict[str, Any]:
        """The report as `--json` prints it."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        if not self.failures:
            del values["failures"]
        if self.would_fetch is None:
            del values["would_fetch"], values["estimated_bytes"]
        return values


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
