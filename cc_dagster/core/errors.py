"""The error tree. Every message names a cause and what to do about it."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal

if TYPE_CHECKING:
    from cc_dagster.core.reports.download import Report
    from cc_dagster.core.reports.extraction import Extraction


class CommonCrawlError(Exception):
    """Base of every error that this package raises on purpose.

    `kind` is where to look for the cause: "blocked", "origin", "storage" or "input".
    """

    kind: ClassVar[Literal["blocked", "origin", "storage", "input"]] = "origin"


class InputError(CommonCrawlError):
    """An argument, setting, list or destination is wrong. Trying again unchanged will not help."""

    kind = "input"


class IncompleteError(CommonCrawlError):
    """The work stopped short. What finished is kept, and running again continues from there.

    `report` holds the counts of the run, if it got as far as having any.
    """

    report: Report | Extraction | None = None
    can_pass: bool = True  # false if waiting cannot help, as with a key that the origin lacks


class BlockedError(IncompleteError):
    """The origin's firewall kept refusing us for longer than `max_blocked`."""

    kind = "blocked"


class StorageError(IncompleteError):
    """The destination failed, as a full disk or an unreachable bucket does."""

    kind = "storage"


class NewerFormat(InputError):
    """Stored data that a later release wrote. Unlike damaged data, it must never be replaced."""


def require_known_format(found: object, known: int, what: str) -> None:
    """Refuse stored data that a later release wrote, instead of misreading it."""
    if str(found).isdigit() and int(str(found)) > known:
        raise NewerFormat(
            f"{what} has format version {found}, and this cc-dagster reads up to version {known}. "
            "Upgrade cc-dagster."
        )
