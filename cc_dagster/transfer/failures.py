"""What can go wrong with one file. The type says whether to try again."""


class Retryable(Exception):
    """Worth another try. `reason` is the short label under which the retry is counted."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class BadCertificate(Retryable):
    """The host's certificate is not trusted."""


class Blocked(Retryable):
    """The firewall's 403. The shared budget does the waiting, and the file loses no retry."""


class SignatureRefused(Retryable):
    """A signed address that the origin redirected to is refused. The next try asks the origin for another."""


class Damaged(Retryable):
    """A whole body arrived and failed its checks. After a few of these, the file fails as BadAtOrigin."""

    def __init__(self, detail: str, reason: str = "damaged") -> None:
        super().__init__(reason, detail)


class UnexpectedStatus(Damaged):
    """An answer such as 302 or 400, which a proxy may send once. It gets as few tries as a damaged body."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail, f"http_{status}")
        self.status = status


class FileFailed(Exception):
    """This file cannot be had in this run. The others go on.

    `origin_lacks_it` is true when the origin has no sound copy to give, so trying harder will not help.
    """

    origin_lacks_it = False


class BadAtOrigin(FileFailed):
    """The origin serves the key damaged, time after time."""

    origin_lacks_it = True


class Unavailable(FileFailed):
    """The origin answers with a status that refuses the key: it is missing, closed, moved or the like."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.origin_lacks_it = status in (403, 404, 410)

    @property
    def likely_cause(self) -> str:
        """A sentence for when every key gets this answer."""
        if 300 <= self.status < 400:
            return "The origin has probably moved, or wants https: set base_url to its new address."
        if self.status == 401:
            return "The origin wants a user and password: set base_url like https://user:password@host/."
        if self.origin_lacks_it:
            return "The list is probably for another origin, or base_url names the wrong folder."
        return "Either base_url is wrong, or a proxy is answering in the origin's place."


class NoWorkingSignature(Unavailable):
    """Every signed address that the origin gave for the key was refused. That does not make it missing."""

    def __init__(self, detail: str) -> None:
        super().__init__(403, detail)
        self.origin_lacks_it = False

    @property
    def likely_cause(self) -> str:
        return "The origin's signed addresses do not work. Tell its operator, or use another base_url."
