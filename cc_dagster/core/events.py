"""What a run tells its caller while it works."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from cc_dagster.core.reports.download import Report
from cc_dagster.core.wording import human_duration, human_size

STUCK_AFTER = 300.0  # seconds without progress


@dataclass(frozen=True, kw_only=True)
class Progress:
    """The state of a run. It is sent twice a second, and once more when the run ends for any reason.

    Attributes:
        report: The counts so far.
        files_done: How many of `report.files_selected` are finished, whether they failed or not.
        bytes_per_second: The recent speed. While extracting, it is that of reading the sources.
        seconds_left: An estimate, or None if there is none, as while the run is blocked.
        waiting: What the run is waiting for, in words.
        transfers: The bytes held and the bytes expected of each file in flight.
        stage: The step under way, such as "list", "download" or "extract".
        unit: What `files_done` counts, in the plural.
        waiting_until: The Unix time at which the wait should end, if that is known.
        blocked: Whether the origin's firewall is blocking the run.
        last_error: The latest error, even if a retry has overcome it since.
        last_progress_at: The Unix time at which a byte last arrived or a file was finished.
        job_report: The report so far of the job that the download is a part of, such as an `Extraction`.
    """

    report: Report
    files_done: int
    bytes_per_second: float
    seconds_left: float | None
    waiting: str | None
    transfers: Mapping[str, tuple[int, int | None]]
    stage: str = "download"
    unit: str = "files"
    waiting_until: float | None = None
    blocked: bool = False
    last_error: str | None = None
    last_progress_at: float | None = None
    job_report: Any = None

    @property
    def stuck(self) -> bool:
        """Whether the run has made no progress for five minutes."""
        return self.last_progress_at is not None and time.time() - self.last_progress_at > STUCK_AFTER

    @property
    def position(self) -> str:
        """How far the run has come, in words, such as "3 of 10 files"."""
        if self.stage == "list":
            return "getting the list"
        return f"{self.files_done:,} of {self.report.files_selected:,} {self.unit}"

    def __str__(self) -> str:
        parts = [self.position]
        if self.stage != "list":
            size = human_size(self.report.bytes_downloaded)
            amount = {"download": size, "extract": "extracting", "scan": "scanning"}.get(
                self.stage, self.stage
            )
            counts_bytes = self.stage == "download" or self.bytes_per_second > 0
            left = None if self.blocked else self.seconds_left
            parts += [
                f"{amount} at {human_size(self.bytes_per_second)}/s" if counts_bytes else amount,
                "time left unknown" if left is None else f"{human_duration(left)} left",
            ]
        return ", ".join(parts) + (f"; {self.waiting}" if self.waiting else "")


@dataclass(frozen=True, kw_only=True)
class FileDone:
    """A file that was not already in place has been dealt with.

    Attributes:
        path: The file's key.
        outcome: What became of it. "skipped" means that another process finished it first.
        error: Why it failed, if it did.
    """

    path: str
    outcome: Literal["downloaded", "adopted", "skipped", "failed"]
    error: str | None = None


@dataclass(frozen=True)
class Notice:
    """Something that the user should read now, such as a firewall block."""

    message: str


Event = Progress | FileDone | Notice
"""Anything that a run sends to its `on_event` function."""
OnEvent = Callable[[Event], object]


def ignore(event: Event) -> None:
    """The hook of callers who do not listen."""
