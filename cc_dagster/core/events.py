"""What a run tells its caller while it works."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from cc_dagster.core.reports.download import Report
from cc_dagster.core.wording import human_duration, human_size


@dataclass(frozen=True, kw_only=True)
class Progress:
    """Sent twice a second, and once more when the run ends for any reason.

    `report` has the counts so far, `transfers` the bytes held and expected of each file in flight,
    and `waiting` the reason for any waiting. While `stage` is "extract", files are sources, and the
    speed is that of reading them.
    """

    report: Report
    files_done: int
    bytes_per_second: float
    seconds_left: float | None
    waiting: str | None
    transfers: Mapping[str, tuple[int, int | None]]
    stage: Literal["download", "extract"] = "download"

    def __str__(self) -> str:
        amount = "extracting" if self.stage == "extract" else human_size(self.report.bytes_downloaded)
        parts = [
            f"{self.files_done:,} of {self.report.files_selected:,} files",
            f"{amount} at {human_size(self.bytes_per_second)}/s",
            "time left unknown" if self.seconds_left is None else f"{human_duration(self.seconds_left)} left",
        ]
        return ", ".join(parts) + (f"; {self.waiting}" if self.waiting else "")


@dataclass(frozen=True, kw_only=True)
class FileDone:
    """A file that was not already in place has been dealt with."""

    path: str
    outcome: Literal["downloaded", "adopted", "skipped", "failed"]
    error: str | None = None


@dataclass(frozen=True)
class Notice:
    """Something that the user should read now, such as a firewall block."""

    message: str


Event = Progress | FileDone | Notice
OnEvent = Callable[[Event], object]


def ignore(event: Event) -> None:
    """The hook of callers who do not listen."""
