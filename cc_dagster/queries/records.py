"""Checking that some bytes are exactly the record that a hit names."""

import base64
import contextlib
import hashlib
import re
from urllib.parse import unquote_to_bytes

from isal import isal_zlib

from cc_dagster.core.gzips import GZIP_ERRORS
from cc_dagster.core.wording import printable
from cc_dagster.queries.folder import Page
from cc_dagster.queries.hits import Hit, milliseconds
from cc_dagster.transfer.failures import Damaged

_LARGEST_UNPACKED = 128 << 20
_HEADER = re.compile(r"^([\w-]+):[ \t]*(.*?)[ \t]*\r?$", re.MULTILINE)
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_STATUS = re.compile(rb"HTTP/\S+ +([0-9]{3})")


def check_record(hit: Hit, member: bytes) -> Page:
    """The page, with what the hit lacked taken from the record. Raises Damaged."""
    record = _unpack(member)
    end_of_head = _BLANK_LINE.search(record)
    if not record.startswith(b"WARC/") or not end_of_head:
        raise Damaged("it is not a WARC record")
    head = record[: end_of_head.start()].decode(errors="replace")
    headers = {name.lower(): value for name, value in _HEADER.findall(head)}
    url = headers.get("warc-target-uri", "").strip("<>")
    if not url or (hit.url and url != hit.url and unquote_to_bytes(url) != unquote_to_bytes(hit.url)):
        raise Damaged(f"it is the record of {printable(url) or 'no URL'}, not of the hit's")
    start, length = end_of_head.end(), headers.get("content-length", "")
    block = memoryview(record)[start : start + int(length) if re.fullmatch(r"[0-9]{1,12}", length) else None]
    digest, digest_ok = _check_digest(hit, headers, block)
    status, time = _STATUS.match(block), hit.time
    with contextlib.suppress(ValueError):
        time = time or milliseconds(headers.get("warc-date", ""))
    completed = hit._replace(
        url=hit.url or url,
        time=time,
        status=hit.status or (int(status[1]) if status else None),
        mime=hit.mime or headers.get("warc-identified-payload-type"),
        digest=digest,
    )
    return Page(completed, digest_ok, isal_zlib.crc32(member))


def _unpack(member: bytes) -> bytes:
    inflater = isal_zlib.decompressobj(isal_zlib.MAX_WBITS + 16)
    try:
        record = inflater.decompress(member, _LARGEST_UNPACKED)
    except GZIP_ERRORS as error:
        raise Damaged(f"it fails the gzip check ({printable(error)})") from None
    if not inflater.eof or inflater.unused_data:
        raise Damaged("it is not one whole gzip member")
    return record


def _check_digest(hit: Hit, headers: dict[str, str], block: memoryview) -> tuple[str | None, bool | None]:
    """The digest, and whether the payload has it. A revisit has the digest of another record's payload."""
    indexed, own = _sha1_in(hit.digest or ""), _sha1_in(headers.get("warc-payload-digest", ""))
    if not (indexed or own) or headers.get("warc-type") != "response":
        return indexed or own, None
    end_of_head = _BLANK_LINE.search(block)
    payload = block[end_of_head.end() if end_of_head else len(block) :]
    actual = base64.b32encode(hashlib.sha1(payload, usedforsecurity=False).digest()).decode()
    if indexed and own and indexed not in (own, actual):
        raise Damaged("it is another capture of that URL: its digest is not the hit's")
    return indexed or own, {indexed, own} <= {actual, None}


def _sha1_in(text: str) -> str | None:
    found = re.fullmatch(r"(?:SHA1:)?([A-Z2-7]{32})", text.upper())
    return found[1] if found else None
