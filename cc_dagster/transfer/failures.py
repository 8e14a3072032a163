"""What can go wrong with one file. The type says whether to try again."""


class Retryable(Exception):
    """Worth another try. `reason` is the short label under which the retry is counted."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class Damaged(Retryable):
    """A whole body arrived and failed its checks. After a few of these, the origin's copy is to blame."""

    def __init__(self, detail: str, reason: str = "damaged") -> None:
        super().__init__(reason, detail)


class Blocked(Retryable):
    """The firewall's 403. The shared budget does the waiting, and the file loses no retry."""


class FileFailed(Exception):
    """This file cannot be had in this run. The others go on."""


class Unavailable(FileFailed):
    """The key is missing or closed."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status
