"""From an archive's records to documents: what WET and WARC share, and the text of WET records."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime

from fastwarc.warc import WarcRecord, WarcRecordType

from cc_dagster.documents.document import Document
from cc_dagster.sources.reader import Capture
from cc_dagster.sources.records import LocatedRecord

BAD_RECORD_ERRORS = (OSError, ValueError, LookupError)

_LANGUAGES_FIELD = re.compile(rb"^languages-cld2:(.*)$", re.MULTILINE)
_LARGEST_METADATA = 1 << 16

DocumentOrReason = Document | str  # the reason is why a record gave no document


class NotADocument(Exception):
    """Its message is the reason under which the record is counted."""


def describe_record(record: WarcRecord, text: str, capture: Capture) -> Document:
    """The record's document. Raises one of BAD_RECORD_ERRORS if it lacks a header that documents need."""
    header = record.headers.get
    url, identifier = url_and_id(record)
    return Document(
        text=text,
        url=url,
        id=identifier,
        date=datetime.fromisoformat(header("WARC-Date") or ""),
        language=capture.languages[0] if capture.languages else None,
        languages=capture.languages,
        refers_to=header("WARC-Refers-To"),
        file_path=capture.file_path,
        offset=capture.offset,
    )


def url_and_id(record: WarcRecord) -> tuple[str, str]:
    """The URL of the record's page, and the record's id. Raises LookupError if it lacks either."""
    header = record.headers.get
    url, identifier = header("WARC-Target-URI"), header("WARC-Record-ID")
    if not url or not identifier:
        raise LookupError("the record has no id or no URL")
    return url[1:-1] if url[0] == "<" and url[-1] == ">" else url, identifier  # as WARC 1.0's grammar had it


def wet_languages(record: WarcRecord) -> list[str]:
    codes = record.headers.get("WARC-Identified-Content-Language")
    return codes.replace(" ", "").split(",") if codes else []


def languages_after(record: WarcRecord, response_id: str | None) -> list[str]:
    """The languages of a response, if this is the metadata record that follows it."""
    if (
        record.record_type != WarcRecordType.metadata
        or record.headers.get("WARC-Concurrent-To") != response_id
    ):
        return []
    try:
        field = _LANGUAGES_FIELD.search(record.reader.read(_LARGEST_METADATA))
    except BAD_RECORD_ERRORS:
        return []
    return labels_in(field[1]) if field else []


def labels_in(cld2: str | bytes) -> list[str]:
    """The labels in the JSON of a field `languages-cld2`."""
    try:
        codes = [entry.get("code-iso-639-3") for entry in json.loads(cld2)["languages"]]
    except (*BAD_RECORD_ERRORS, TypeError, AttributeError):
        return []
    # An unknown language is written as the word "null".
    return list(dict.fromkeys(code for code in codes if isinstance(code, str) and len(code) == 3))


def wet_documents(records: Iterable[LocatedRecord], key: str, details: bool) -> Iterator[DocumentOrReason]:
    for offset, length, record in records:
        if isinstance(record, str):
            yield record
        elif record.record_type == WarcRecordType.conversion:
            try:
                yield _wet_document(record, Capture(key, offset, wet_languages(record), length), details)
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
