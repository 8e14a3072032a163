"""From an archive's records to documents: what WET and HTML share, and the text of WET records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from fastwarc.warc import WarcRecord, WarcRecordType

from cc_dagster.documents.document import Document
from cc_dagster.documents.records import Entry

BAD_RECORD_ERRORS = (OSError, ValueError, LookupError)

Outcome = Document | str  # a document, or the reason why a record gave none


class Capture(NamedTuple):
    """Where Common Crawl keeps a record that was copied into another file, and the index's languages."""

    file_path: str
    offset: int
    languages: Sequence[str] = ()


Captures = Mapping[int, Capture]  # by the offset of the copy


class NotADocument(Exception):
    """Its message is the reason under which the record is counted."""


def describe_record(record: WarcRecord, text: str, capture: Capture) -> Document:
    """Raises one of BAD_RECORD_ERRORS if the record lacks a header that documents need."""
    header = record.headers.get
    identifier, url = header("WARC-Record-ID"), header("WARC-Target-URI")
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


def wet_documents(entries: Iterable[Entry], key: str) -> Iterator[Outcome]:
    for offset, record in entries:
        if isinstance(record, str):
            yield record
        elif record.record_type == WarcRecordType.conversion:
            try:
                yield _wet_document(record, key, offset)
            except BAD_RECORD_ERRORS:
                yield "bad_record"


def _wet_document(record: WarcRecord, key: str, offset: int) -> Outcome:
    payload, codes = record.reader.read(), record.headers.get("WARC-Identified-Content-Language")
    capture = Capture(key, offset, codes.replace(" ", "").split(",") if codes else [])
    document = describe_record(record, payload.decode(errors="replace"), capture)
    if len(payload) != record.content_length:
        return "bad_record"
    return "empty" if not payload or payload.isspace() else document
