"""Ways for the stand-in to misbehave on one request."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Fault:
    """How the stand-in misbehaves on one request.

    Attributes:
        status: Answer with this status and `body`, in place of the object.
        body: The body that goes with `status`.
        headers: Headers that are added to the usual ones or replace them. None removes one.
        delay: Seconds before any answer.
        drop: Close the connection without an answer.
        cut_after: Close the connection after this many bytes of the body.
        stall_after: Go silent after this many bytes of the body.
        bytes_per_second: Send the body this slowly.
        endless: Repeat the body for as long as the client reads.
        ignore_range: Answer a Range request with the whole object.
        shift_range: Start the reply this many bytes from where it was asked, and say so in Content-Range.
        flip_byte: Invert the byte at this offset of the body.
    """

    status: int | None = None
    body: bytes = b""
    headers: Mapping[str, str | None] = field(default_factory=dict)
    delay: float = 0
    drop: bool = False
    cut_after: int | None = None
    stall_after: int | None = None
    bytes_per_second: float | None = None
    endless: bool = False
    ignore_range: bool = False
    shift_range: int = 0
    flip_byte: int | None = None

    @classmethod
    def slow_down(cls, retry_after: str | None = None) -> "Fault":
        """S3's 503."""
        return s3_error(503, "SlowDown", "Please reduce your request rate.", retry_after)

    @classmethod
    def access_denied(cls) -> "Fault":
        """S3's 403 for one closed key."""
        return s3_error(403, "AccessDenied", "Access Denied")

    @classmethod
    def firewall(cls, message: str = "Request blocked.") -> "Fault":
        """CloudFront's 403 for an address that passed the rate limit."""
        page = f"<!DOCTYPE HTML><HTML><BODY><H1>403 ERROR</H1>{message}</BODY></HTML>"
        return cls(
            status=403, body=page.encode(), headers={"Server": "CloudFront", "Content-Type": "text/html"}
        )

    @classmethod
    def error_page(cls) -> "Fault":
        """A proxy's error page with status 200."""
        page = b"<!DOCTYPE html><html><body>Service unavailable</body></html>"
        return cls(status=200, body=page, headers={"Server": "proxy", "Content-Type": "text/html"})


def s3_error(status: int, code: str, message: str, retry_after: str | None = None) -> Fault:
    body = f'<?xml version="1.0"?>\n<Error><Code>{code}</Code><Message>{message}</Message></Error>'
    headers = {"Content-Type": "application/xml", "Retry-After": retry_after}
    return Fault(status=status, body=body.encode(), headers=headers)
