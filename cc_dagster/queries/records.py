"""Checking that some bytes are exactly the record that a hit names."""

import base64
import contextlib
import hashlib
import re
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from isal import isal_zlib

from cc_dagster.core.gzips import GZIP_ERRORS
from cc_dagster.core.wording import printable
from cc_dagster.queries.folder import CheckedRecord
from cc_dagster.queries.hits import Hit, milliseconds
from cc_dagster.transfer.failures import Damaged

_LARGEST_DECOMPRESSED = 128 << 20
_EARLY_CUT = 1 << 20
_HEADER = re.compile(r"^([\w-]+):(.*)", re.MULTILINE)
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_LENGTH = re.compile(r"[0-9]{1,12}")
_SHA1 = re.compile(r"(?:SHA1:)?([A-Z2-7]{32})")
_STATUS = re.compile(rb"HTTP/\S+ +([0-9]{3})")


class UnpackedRecord(NamedTuple):
    """A decompressed WARC record. The names of its headers are in lower case."""

    headers: dict[str, str]
    block: memoryview

    @property
    def url(self) -> str:
        return self.headers.get("warc-target-uri", "").strip("<>")

    def http(self) -> tuple[str, memoryview]:
        """The head and the payload of the response. A record of another kind is all payload."""
        if not _STATUS.match(self.block):
            return "", self.block
        end_of_head = _BLANK_LINE.search(self.block)
        start = end_of_head.end() if end_of_head else len(self.block)
        return bytes(self.block[:start]).decode(errors="replace"), self.block[start:]


def parse_record(member: bytes) -> UnpackedRecord:
    """Raises Damaged."""
    record = _decompress(member)
    end_of_head = _BLANK_LINE.search(record)
    if not record.startswith(b"WARC/") or not end_of_head:
        raise Damaged("it is not a WARC record")
    head = record[: end_of_head.start()].decode(errors="replace")
    headers = dict(_headers_in(head))
    length = headers.get("content-length", "")
    end = end_of_head.end() + int(length) if _LENGTH.fullmatch(length) else None
    return UnpackedRecord(headers, memoryview(record)[end_of_head.end() : end])


def header_fields(head: str) -> dict[str, str]:
    """By lower-cased name. The values of a repeated header are joined by commas."""
    fields: dict[str, str] = {}
    for name, value in _headers_in(head):
        earlier = fields.get(name)
        fields[name] = value if earlier is None else f"{earlier}, {value}"
    return fields


def _headers_in(head: str) -> list[tuple[str, str]]:
    return [(name.lower(), value.removesuffix("\r").strip(" \t")) for name, value in _HEADER.findall(head)]


def check_record(hit: Hit, member: bytes) -> CheckedRecord:
    """The page, with what the hit lacked taken from the record. Raises Damaged."""
    record = parse_record(member)
    url = record.url
    if not url or (hit.url and url != hit.url and unquote_to_bytes(url) != unquote_to_bytes(hit.url)):
        raise Damaged(f"it is the record of {printable(url) or 'no URL'}, not of the hit's")
    digest, digest_ok = _check_digest(hit, record.headers, record.block)
    status = _STATUS.match(record.block)
    time = hit.time
    with contextlib.suppress(ValueError):
        time = time or milliseconds(record.headers.get("warc-date", ""))
    cut = record.headers.get("warc-truncated")
    completed = hit._replace(
        url=hit.url or url,
        time=time,
        status=hit.status or (int(status[1]) if status else None),
        mime=hit.mime or record.headers.get("warc-identified-payload-type"),
        digest=digest,
        truncated=hit.truncated or (None if cut is None else cut or "unspecified") or _unmarked_cut(record),
    )
    return CheckedRecord(completed, digest_ok, isal_zlib.crc32(member))


def _unmarked_cut(record: UnpackedRecord) -> str | None:
    """Before CC-MAIN-2019-35, a payload that was cut at 1 MiB did not always say so."""
    is_early = len(record.block) > _EARLY_CUT and record.headers.get("warc-date", "") < "2019-09"
    return "length" if is_early and len(record.http()[1]) == _EARLY_CUT else None


def _decompress(member: bytes) -> bytes:
    inflater = isal_zlib.decompressobj(isal_zlib.MAX_WBITS + 16)
    try:
        record = inflater.decompress(member, _LARGEST_DECOMPRESSED)
    except GZIP_ERRORS as error:
        raise Damaged(f"it fails the gzip check ({printable(error)})") from None
    if not inflater.eof or inflater.unused_data:
        raise Damaged("it is not one whole gzip member")
    return record


def _check_digest(hit: Hit, headers: dict[str, str], block: memoryview) -> tuple[str | None, bool | None]:
    """The digest, and whether the payload has it. A revisit has the digest of another record's payload."""
    indexed = _sha1_in(hit.digest or "")
    own = _sha1_in(headers.get("warc-payload-digest", ""))
    if not (indexed or own) or headers.get("warc-type") != "response":
        return indexed or own, None
    end_of_head = _BLANK_LINE.search(block)
    payload = block[end_of_head.end() if end_of_head else len(block) :]
    actual = base64.b32encode(hashlib.sha1(payload, usedforsecurity=False).digest()).decode()
    if indexed and own and indexed not in (own, actual):
        raise Damaged("it is another capture of that URL: its digest is not the hit's")
    return indexed or own, {indexed, own} <= {actual, None}


def _sha1_in(text: str) -> str | None:
    found = _SHA1.fullmatch(text.upper())
    return found[1] if found else None
