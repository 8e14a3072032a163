"""From an archive's records to documents: what WET and WARC share, and the text of WET records."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime

from fastwarc.warc import WarcRecord, WarcRecordType

from cc_dagster.documents.document import Document
from cc_dagster.sources.reader import Capture
from cc_dagster.sources.records import LocatedRecord

BAD_RECORD_ERRORS = (OSError, ValueError, LookupError)

DocumentOrReason = Document | str  # the reason is why a record gave no document


class NotADocument(Exception):
    """Its message is the reason under which the record is counted."""


def describe_record(record: WarcRecord, text: str, capture: Capture) -> Document:
    """Raises one of BAD_RECORD_ERRORS if the record lacks a header that documents need."""
    header = record.headers.get
    identifier = header("WARC-Record-ID")
    url = header("WARC-Target-URI")
    if not identifier or not url:
        raise LookupError("the record has no id or no URL")
    return Document(
        text=text,
        id=identifier,
        url=url[1:-1] if url[0] == "<" and url[-1] == ">" else url,  # as WARC 1.0's grammar had it
        date=datetime.fromisoformat(header("WARC-Date") or ""),
        language=capture.languages[0] if capture.languages else None,
        languages=capture.languages,
        refers_to=header("WARC-Refers-To"),
        file_path=capture.file_path,
        offset=capture.offset,
    )


def wet_documents(records: Iterable[LocatedRecord], key: str, details: bool) -> Iterator[DocumentOrReason]:
    for offset, length, record in records:
        if isinstance(record, str):
            yield record
        elif record.record_type == WarcRecordType.conversion:
            codes = record.headers.get("WARC-Identified-Content-Language")
            languages = codes.replace(" ", "").split(",") if codes else []
            try:
                yield _wet_document(record, Capture(key, offset, languages, length), details)
            except BAD_RECORD_ERRORS:
                yield "bad_record"


def _wet_document(record: WarcRecord, capture: Capture, details: bool) -> DocumentOrReason:
    payload = record.reader.read()
    document = describe_record(record, payload.decode(errors="replace"), capture)
    if len(payload) != record.content_length:
        return "bad_record"
    if not payload or payload.isspace():
        return "empty"
    if not details:
        return document
    header = record.headers.get
    return replace(
        document,
        mime=bare_type(header("Content-Type")) or None,
        digest=header("WARC-Payload-Digest") or header("WARC-Block-Digest"),  # the block is the payload
        length=capture.length,
        truncated=True if header("WARC-Truncated") else None,
    )


def bare_type(content_type: str | None) -> str:
    """`Text/HTML; charset=utf-8` gives `text/html`."""
    return (content_type or "").partition(";")[0].strip().lower()
