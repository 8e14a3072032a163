"""What an answer that carries no data means: try again, wait out a block, or give up on the key."""

import asyncio
import contextlib
import html
import re

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.transfer.failures import Blocked, Retryable, SignatureRefused, Unavailable, UnexpectedStatus
from cc_dagster.transfer.reply import Reply

WITH_DATA = (200, 206, 416)

_ERROR_BODY_BYTES = 4096
_S3_ERROR_CODE = re.compile(rb"<Error>\s*<Code>(\w+)</Code>")
_BAD_CREDENTIALS = (b"InvalidAccessKeyId", b"SignatureDoesNotMatch", b"InvalidToken", b"ExpiredToken")
_FINAL = {
    401: "needs a password",
    403: "closed",
    404: "missing",
    410: "missing",
}


def is_overload(status: int) -> bool:
    return status in (408, 429) or status >= 500


def is_redirect(status: int) -> bool:
    return 300 <= status < 400


async def read_error_body(reply: Reply, seconds: float) -> bytes:
    """As much of its start as comes in time."""
    body = b""
    with contextlib.suppress(Retryable, TimeoutError):
        async with asyncio.timeout(seconds):
            while chunk := await reply.read():
                body += chunk[:_ERROR_BODY_BYTES]
                if len(body) >= _ERROR_BODY_BYTES:
                    break
    return body


def failure_for(reply: Reply, body: bytes, origin_name: str, *, signed: bool) -> Exception:
    """The exception that stands for an answer outside WITH_DATA."""
    status = reply.status
    s3_code = _S3_ERROR_CODE.search(body)
    # S3 echoes parts of a signed request, session token included.
    said = s3_code[1].decode() if signed and s3_code else quote_body(body)
    if is_overload(status):
        return Retryable(f"http_{status}", f"HTTP {status}: {said}")
    if status == 403 and not s3_code:  # the firewall sends a page, and S3 or a mirror of it sends XML
        return Blocked("blocked", said or "no message")
    if signed and s3_code and s3_code[1] in (*_BAD_CREDENTIALS, b"NoSuchBucket"):
        return InputError(f"{origin_name} refused us: {said}. Check the bucket and the AWS credentials.")
    return _refusal(status, said)


def failure_at_signed_address(status: int, body: bytes, host: str) -> Exception:
    """The body is never quoted, since it may echo the signature."""
    s3_code = _S3_ERROR_CODE.search(body)
    said = (
        f"{s3_code[1].decode() + ' ' if s3_code else ''}from {printable(host)}, to which the origin redirects"
    )
    if is_overload(status):
        return Retryable(f"http_{status}", f"HTTP {status}: {said}")
    if status in (401, 403, 410) or (status == 400 and b"expired" in body.lower()):
        return SignatureRefused(
            "expired", f"the signed address is refused or has expired (HTTP {status}: {said})"
        )
    return _refusal(status, said)


def redirect_failure(status: int, reason: str) -> Exception:
    detail = f"HTTP {status}, a redirect that is not followed because {printable(reason)}"
    if status in (301, 308):
        return Unavailable(status, f"moved for good ({detail})")
    return UnexpectedStatus(status, detail)


def _refusal(status: int, said: str) -> Exception:
    if status in _FINAL:
        return Unavailable(status, f"{_FINAL[status]} (HTTP {status}: {said})")
    return UnexpectedStatus(status, f"HTTP {status}: {said}")


def quote_body(body: bytes) -> str:
    """The start of an error page, as one line of harmless text."""
    page = body[:_ERROR_BODY_BYTES].decode(errors="replace")
    return printable(html.unescape(re.sub(r"<[^<>]*>", " ", page)), 240)
