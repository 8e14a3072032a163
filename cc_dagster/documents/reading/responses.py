"""The HTTP responses of a WARC file, with the languages that Common Crawl gives them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fastwarc.warc import WarcRecord, WarcRecordType

from cc_dagster.documents.document import Document
from cc_dagster.documents.extractors.names import HTML_TYPES
from cc_dagster.documents.reading.payloads import LARGEST_PAGE
from cc_dagster.documents.reading.text import (
    BAD_RECORD_ERRORS,
    NotADocument,
    describe_record,
    languages_after,
)
from cc_dagster.sources.reader import Capture, Captures
from cc_dagster.sources.records import LocatedRecord

_SIZE_OF_EARLY_CUTS = 1 << 20  # before CC-MAIN-2019-35, a cut payload was not always marked


class Response(NamedTuple):
    """A page whose text has not been extracted yet. Its document has what the record's headers tell."""

    document: Document
    payload: bytes
    headers: Sequence[tuple[str, str]]  # with their names in lower case

    def header(self, name: str) -> str:
        """The first of that name, or the empty text."""
        return next((value for each, value in self.headers if each == name), "")


def responses_in(
    records: Iterable[LocatedRecord], key: str, captures: Captures, types: Sequence[str]
) -> Iterator[Response | str]:
    """The successful responses of these types, or of HTML if none is given, and a reason for each other.

    From CC-MAIN-2018-34 on, the metadata record that follows a response names its languages.
    """
    waiting: Response | None = None
    for offset, length, record in records:
        if waiting:
            labels = [] if isinstance(record, str) else languages_after(record, waiting.document.id)
            yield waiting._replace(document=with_languages(waiting.document, labels)) if labels else waiting
            waiting = None
        if isinstance(record, str):
            yield record
        elif record.record_type == WarcRecordType.response:
            try:
                waiting = _read_response(
                    record, captures.get(offset) or Capture(key, offset, [], length), types
                )
            except NotADocument as reason:
                yield str(reason)
            except BAD_RECORD_ERRORS:
                yield "bad_record"
    if waiting:
        yield waiting


def unwanted_type(types: Sequence[str]) -> NotADocument:
    return NotADocument("other_type" if types else "not_html")


def with_languages(document: Document, labels: Sequence[str]) -> Document:
    return replace(document, language=labels[0] if labels else None, languages=labels)


def _read_response(record: WarcRecord, capture: Capture, types: Sequence[str]) -> Response:
    document = describe_record(record, "", capture)
    record.parse_http(auto_decode="none")
    if not record.is_http_parsed:
        raise unwanted_type(types)
    if not 200 <= (record.http_headers.status_code or 0) < 300:
        raise NotADocument("http_status")
    mime = (record.headers.get("WARC-Identified-Payload-Type") or record.http_content_type or "").lower()
    if mime and mime not in (types or HTML_TYPES):
        raise unwanted_type(types)
    payload = record.reader.read(LARGEST_PAGE + 1)
    document = replace(
        document,
        mime=mime or None,
        digest=record.headers.get("WARC-Payload-Digest"),
        length=capture.length,
        truncated="WARC-Truncated" in record.headers or len(payload) == _SIZE_OF_EARLY_CUTS,
    )
    return Response(
        document, payload, [(name.lower(), value) for name, value in record.http_headers.astuples()]
    )
