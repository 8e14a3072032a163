"""Ways for the stand-in to misbehave on one request."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Fault:
    """With a `status`, that answer replaces the object. The other fields spoil its delivery.

    headers: added to, or put in place of, the usual ones; None removes one.
    delay: seconds before any answer.
    drop: close the connection without an answer.
    cut_after, stall_after: close the connection, or go silent, after this many bytes of the body.
    bytes_per_second: send the body this slowly.
    endless: repeat the body for as long as the client reads.
    ignore_range: answer a Range request with the whole object.
    shift_range: start the reply this many bytes from where it was asked, and say so in Content-Range.
    flip_byte: invert the byte at this offset of the body.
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
