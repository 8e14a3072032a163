"""The report of a download."""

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
