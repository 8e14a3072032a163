"""One crawled page, as a scan gives it to whatever makes its rows."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from multidict import CIMultiDict, CIMultiDictProxy
from pydantic_core import from_json, to_json

from cc_dagster.documents.extractors.names import HTML_TYPES
from cc_dagster.documents.reading.text import NotADocument, bare_type, labels_in

if TYPE_CHECKING:
    import turbohtml

_WAT_KEY = re.compile(r"(.+)/wat/[^/]+")
_WARC_NAME = re.compile(r"[\w.-]+\.warc\.gz")


class _Parts:
    """What a record is made from. Users never give these."""

    def __init__(
        self,
        url: str,
        warc_headers: Mapping[str, str],
        payload: bytes,
        address: tuple[str, int],
        languages: Sequence[str] = (),
    ) -> None:
        self.url = url
        self.id = warc_headers.get("WARC-Refers-To") or warc_headers.get("WARC-Record-ID")
        self._warc_headers = warc_headers
        self._payload = payload
        self._address = address
        self._labels = languages


class Record(_Parts):
    """One crawled page, from a WARC, WAT or WET file. Nothing is decoded or parsed until you ask for it.

    `cc_dagster.testing.make_record` makes one for a test.

    Attributes:
        url: The page's URL.
        id: The id of the WARC record that holds the page.
    """

    url: str
    id: str | None

    def __repr__(self) -> str:
        return f"<Record {self.url}>"

    @property
    def date(self) -> datetime:
        """When the page was crawled."""
        return datetime.fromisoformat(self._warc_headers["WARC-Date"])

    @property
    def file_path(self) -> str:
        """The key of Common Crawl's file that holds the page. For WAT, that is the WARC file."""
        return self._address[0]

    @property
    def offset(self) -> int:
        """Where the record starts in that file."""
        return self._address[1]

    @property
    def status(self) -> int | None:
        """The HTTP status. It is None for WET."""
        return None

    @property
    def headers(self) -> CIMultiDictProxy[str]:
        """The HTTP headers, whose names ignore case. `getall` gives a repeated one. WET has none."""
        return CIMultiDictProxy(CIMultiDict(self._header_pairs()))

    @property
    def mime(self) -> str | None:
        """The page's type, such as "text/html". It is "text/plain" for WET."""
        return "text/plain"

    @property
    def languages(self) -> Sequence[str]:
        """Labels such as "eng", the main one first. They are detected for a WARC record that has none."""
        return self._labels

    @property
    def body(self) -> bytes:
        """The response's body without any compression, the text of WET, or the JSON of WAT."""
        return self._payload

    @cached_property
    def text(self) -> str | None:
        """The body as characters, decoded as a browser would. HTML keeps its tags. None for binary data."""
        return self._decoded()

    @property
    def metadata(self) -> dict[str, Any] | None:
        """For WAT, the parsed JSON. Otherwise it is None."""
        return None

    def _header_pairs(self) -> Sequence[tuple[str, str]]:
        return ()

    def _decoded(self) -> str | None:
        return self._payload.decode(errors="replace")


class ResponseRecord(Record):
    """A response of a WARC file."""

    def __init__(self, *common: Any, status: int | None, headers: Sequence[tuple[str, str]]) -> None:
        super().__init__(*common)
        self._status = status
        self._pairs = headers

    @property
    def status(self) -> int | None:
        return self._status

    @cached_property
    def mime(self) -> str | None:
        identified = self._warc_headers.get("WARC-Identified-Payload-Type")
        return bare_type(identified or self.headers.get("content-type")) or None

    @cached_property
    def languages(self) -> Sequence[str]:
        if self._labels:
            return self._labels
        from cc_dagster.documents.extractors.languages import detect_languages

        with contextlib.suppress(NotADocument):
            return detect_languages(self.text or "" if self.mime == "text/plain" else self.tree().to_text())
        return ()

    @cached_property
    def body(self) -> bytes:
        from cc_dagster.documents.reading.payloads import body_of

        headers = [(name.lower(), value) for name, value in self._pairs]
        return body_of(self._payload, headers, truncated="WARC-Truncated" in self._warc_headers)

    def take_labels(self, labels: Sequence[str]) -> None:
        self._labels = labels or self._labels

    def tree(self) -> "turbohtml.Document":
        """A new parse of the page. Raises NotADocument unless it is HTML."""
        from cc_dagster.documents.extractors.trees import parse_page

        is_html = self.mime in HTML_TYPES if self.mime else b"<html" in self.body[:4096].lower()
        if not is_html:
            raise NotADocument("not_html")
        if self.text is None:
            raise NotADocument("not_text")
        return parse_page(self.text)

    def _header_pairs(self) -> Sequence[tuple[str, str]]:
        return self._pairs

    def _decoded(self) -> str | None:
        from cc_dagster.documents.reading.payloads import decode

        body = self.body
        try:
            return decode(body, self.headers.get("content-type", ""), self.url)
        except NotADocument:
            return None


class WatRecord(Record):
    """What a WAT file says of a response."""

    follower: bytes = b""  # the JSON of the next record, which can name this one's languages

    @cached_property
    def metadata(self) -> dict[str, Any]:
        try:
            return dict(from_json(self._payload))
        except (ValueError, TypeError):
            return _leniently(self._payload)

    @property
    def response(self) -> Mapping[str, Any]:
        """The part of the metadata that describes the HTTP response."""
        return part_of(self.metadata, "Envelope", "Payload-Metadata", "HTTP-Response-Metadata")

    @property
    def file_path(self) -> str:
        return self._in_warc[0]

    @property
    def offset(self) -> int:
        return self._in_warc[1]

    @property
    def status(self) -> int | None:
        status = str(part_of(self.response, "Response-Message").get("Status"))
        return int(status) if status.isdecimal() and len(status) == 3 else None

    @property
    def mime(self) -> str | None:
        own = part_of(self.metadata, "Envelope", "WARC-Header-Metadata")
        return bare_type(own.get("WARC-Identified-Payload-Type") or self.headers.get("content-type")) or None

    @cached_property
    def languages(self) -> Sequence[str]:
        if self._labels or b"languages-cld2" not in self.follower:
            return self._labels
        envelope = part_of(_leniently(self.follower), "Envelope")
        if part_of(envelope, "WARC-Header-Metadata").get("WARC-Concurrent-To") != self.id:
            return ()
        fields = part_of(envelope, "Payload-Metadata", "WARC-Metadata-Metadata").get("Metadata-Records", ())
        return next((labels_in(one["Value"]) for one in fields if one["Name"] == "languages-cld2"), ())

    @cached_property
    def _in_warc(self) -> tuple[str, int]:
        """The response's address in its WARC file or, if the metadata does not tell, this record's own."""
        container = part_of(self.metadata, "Container")
        segment = _WAT_KEY.fullmatch(self._address[0])
        name, offset = str(container.get("Filename")), str(container.get("Offset"))
        if segment and _WARC_NAME.fullmatch(name) and offset.isdecimal():
            return f"{segment[1]}/warc/{name}", int(offset)
        return self._address

    def _header_pairs(self) -> Sequence[tuple[str, str]]:
        named = part_of(self.response, "Headers").items()
        return [(name, str(one)) for name, all in named for one in (all if isinstance(all, list) else [all])]

    def _decoded(self) -> str:
        """The JSON without escapes such as `\\/` and `\\u00fe`, which a pattern would miss."""
        has_escapes = b"\\/" in self._payload or b"\\u" in self._payload
        return (to_json(self.metadata) if has_escapes else self._payload).decode(errors="replace")


class Names(NamedTuple):
    """What an exclusion can know a record by."""

    url: str
    id: str | None
    refers_to: str | None


def names_of(record: Record) -> Names:
    return Names(record.url, record._warc_headers.get("WARC-Record-ID"), record.id)


def payload_digest_of(record: Record) -> str | None:
    return record._warc_headers.get("WARC-Payload-Digest")


def size_of(record: Record) -> int:
    return len(record._payload)


def _leniently(payload: bytes) -> dict[str, Any]:
    """JSON that may hold stray bytes, control characters or half a surrogate pair."""
    try:
        values = json.loads(payload.decode(errors="replace"), strict=False)
        return dict(json.loads(json.dumps(values, ensure_ascii=False).encode(errors="replace")))
    except (ValueError, TypeError, RecursionError):
        raise NotADocument("bad_record") from None


def part_of(values: Mapping[str, Any], *names: str) -> Mapping[str, Any]:
    for name in names:
        inner = values.get(name)
        values = inner if isinstance(inner, dict) else {}
    return values
