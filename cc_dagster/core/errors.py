"""The error tree. Every message names a cause and what to do about it."""

from typing import Any, ClassVar, Literal


class CommonCrawlError(Exception):
    """Base of every error that this package raises on purpose.

    `kind` is where to look for the cause: "blocked", "origin", "storage" or "input".
    """

    kind: ClassVar[Literal["blocked", "origin", "storage", "input"]] = "origin"


class InputError(CommonCrawlError):
    """An argument, setting, list or destination is wrong. Trying again unchanged will not help."""

    kind = "input"


class UnknownOption(InputError, TypeError):
    """A keyword or a key that nothing takes. It is a TypeError too, as it would be for any function."""


class IncompleteError(CommonCrawlError):
    """The work stopped short. What finished is kept, and running again continues from there.

    Attributes:
        report: The counts of the run, of the type that the function returns. It is None if the run
            ended before it had any.
        can_pass: False if waiting cannot help, as with a key that the origin lacks.
    """

    report: Any = None
    can_pass: bool = True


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
