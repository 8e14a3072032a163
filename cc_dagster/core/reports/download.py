"""The report of a download."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Report:
    """The counts of one download. A dry run fills only the file counts and the last two fields.

    Attributes:
        files_listed: The keys in the list.
        files_selected: The keys that the selection took from it.
        files_downloaded: Files that this run downloaded.
        files_skipped: Files that were already there and recorded.
        files_adopted: Files that were there without a record, and passed their checks. In a dry run,
            the unrecorded files that it would check.
        files_failed: Files that this run could not get.
        files_missing: Files that the origin lacks or serves damaged, which `allow_missing` left out.
        bytes_downloaded: Bytes received from the origin.
        bytes_resumed: Bytes of partial files that did not have to be downloaded again.
        requests: Requests for data files. Those for lists and the catalog are not counted.
        retries: Requests that were repeated after an error.
        retries_by_reason: The same, by the kind of error.
        max_attempts: The most attempts that any one file took.
        backoff_seconds: Time spent waiting after errors, added up over the files.
        blocked_seconds: Time spent waiting for the firewall's block to lift.
        seconds: The duration of the run.
        throughput_mb_s: Megabytes downloaded a second, over the whole run.
        data_version: The version of the run's snapshot, or None if the run was incomplete.
        failures: The reason for each failed key.
        missing: The reason for each key that `allow_missing` left out.
        would_fetch: The keys that a dry run would download or check.
        estimated_bytes: About how much a dry run would download, or None if that is unknown.
    """

    files_listed: int = 0
    files_selected: int = 0
    files_downloaded: int = 0
    files_skipped: int = 0
    files_adopted: int = 0
    files_failed: int = 0
    files_missing: int = 0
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
    missing: Mapping[str, str] = field(default_factory=dict)
    would_fetch: tuple[str, ...] | None = field(default=None, repr=False)
    estimated_bytes: int | None = None

    def as_dict(self) -> dict[str, Any]:
        """The report as `--json` prints it, without the fields that do not apply to this run."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        if not self.failures:
            del values["failures"]
        if not self.missing:
            del values["missing"], values["files_missing"]
        if self.would_fetch is None:
            del values["would_fetch"], values["estimated_bytes"]
        return values
