"""What an answer that carries no data means: try again, wait out a block, or give up on the key."""

import asyncio
import contextlib
import html
import re

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.transfer.failures import Blocked, Retryable, Unavailable, UnexpectedStatus
from cc_dagster.transfer.reply import Reply

WITH_DATA = (200, 206, 416)

_ERROR_BODY_BYTES = 4096
_S3_ERROR_CODE = re.compile(rb"<Error>\s*<Code>(\w+)</Code>")
_BAD_CREDENTIALS = (b"InvalidAccessKeyId", b"SignatureDoesNotMatch", b"InvalidToken", b"ExpiredToken")
_FINAL = {
    301: "moved for good, and redirects are never followed",
    308: "moved for good, and redirects are never followed",
    401: "needs a password",
    403: "closed",
    404: "missing",
    410: "missing",
}


def is_overload(status: int) -> bool:
    return status in (408, 429) or status >= 500


async def read_error_body(reply: Reply, seconds: float) -> bytes:
    """As much of its start as comes in time."""
    body = b""
    with contextlib.suppress(Retryable, TimeoutError):
        async with asyncio.timeout(seconds):
            while len(body) < _ERROR_BODY_BYTES and (chunk := await reply.read()):
                body += chunk[:_ERROR_BODY_BYTES]
    return body


def failure_for(reply: Reply, body: bytes, origin_name: str, *, signed: bool) -> Exception:
    """The exception that stands for an answer outside WITH_DATA."""
    status, s3_code = reply.status, _S3_ERROR_CODE.search(body)
    # S3 echoes parts of a signed request, session token included.
    said = s3_code[1].decode() if signed and s3_code else quote_body(body)
    if is_overload(status):
        return Retryable(f"http_{status}", f"HTTP {status}: {said}")
    if status == 403 and not s3_code:  # the firewall sends a page, and S3 or a mirror of it sends XML
        return Blocked("blocked", said or "no message")
    if signed and s3_code and s3_code[1] in (*_BAD_CREDENTIALS, b"NoSuchBucket"):
        return InputError(f"{origin_name} refused us: {said}. Check the bucket and the AWS credentials.")
    if 300 <= status < 400 and "Location" in reply.headers:
        said = f"to {printable(reply.headers['Location'])}"
    if status in _FINAL:
        return Unavailable(status, f"{_FINAL[status]} (HTTP {status}: {said})")
    note = ", a redirect, which is never followed" if 300 <= status < 400 else ""
    return UnexpectedStatus(status, f"HTTP {status}{note}: {said}")


def quote_body(body: bytes) -> str:
    """The start of an error page, as one line of harmless text."""
    page = body[:_ERROR_BODY_BYTES].decode(errors="replace")
    return printable(html.unescape(re.sub(r"<[^<>]*>", " ", page)), 240)
