"""The error tree. Every message names a cause and what to do about it."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cc_dagster.core.reports.download import Report
    from cc_dagster.core.reports.extraction import Extraction


class CommonCrawlError(Exception):
    """Base of every error that this package raises on purpose."""


class InputError(CommonCrawlError):
    """An argument, setting, list or destination is wrong. Trying again unchanged will not help."""


class IncompleteError(CommonCrawlError):
    """The work stopped short. What finished is kept, and running again continues from there.

    `report` holds the counts of the run, if it got as far as having any.
    """

    report: Report | Extraction | None = None


class BlockedError(IncompleteError):
    """The origin's firewall kept refusing us for longer than `max_blocked`."""


class NewerFormat(InputError):
    """Stored data that a later release wrote. Unlike damaged data, it must never be replaced."""


def require_known_format(found: object, known: int, what: str) -> None:
    """Refuse stored data that a later release wrote, instead of misreading it."""
    if str(found).isdigit() and int(str(found)) > known:
        raise NewerFormat(
            f"{what} has format version {found}, and this cc-dagster reads up to version {known}. "
            "Upgrade cc-dagster."
        )
