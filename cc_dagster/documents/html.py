"""From the HTML responses of a WARC file to documents: their main text, and their languages."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import pycld2
from fastwarc.warc import WarcRecord, WarcRecordType
from resiliparse.extract.html2text import extract_plain_text

from cc_dagster.crawls.languages import labels_for
from cc_dagster.documents.document import Document
from cc_dagster.documents.filters import Filter, first_reason
from cc_dagster.documents.payloads import LARGEST_PAGE, decode, unwrap
from cc_dagster.documents.records import Entry
from cc_dagster.documents.structure import parse_within_bounds
from cc_dagster.documents.text import (
    BAD_RECORD_ERRORS,
    Capture,
    Captures,
    NotADocument,
    Outcome,
    describe_record,
)

_HTML_TYPES = ("text/html", "application/xhtml+xml")
_LANGUAGES_FIELD = re.compile(rb"^languages-cld2:(.*)$", re.MULTILINE)
_LARGEST_METADATA = 1 << 16
# CLD2 refuses a whole text for one control character or noncharacter.
_REFUSED_BY_CLD2 = re.compile(
    "[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ufdd0-\ufdef"
    + "".join(f"{chr(plane << 16 | 0xFFFE)}{chr(plane << 16 | 0xFFFF)}" for plane in range(17))
    + "]"
)


class _Response(NamedTuple):
    """A page whose text has not been extracted yet."""

    document: Document
    payload: bytes
    content_encoding: str
    states_its_type: bool


def html_documents(
    entries: Iterable[Entry], key: str, captures: Captures, language_filters: Sequence[Filter]
) -> Iterator[Outcome]:
    """A page that Common Crawl has labelled meets `language_filters` first, which spares its parsing."""
    for response in _labelled_responses(entries, key, captures):
        if isinstance(response, str):
            yield response
        elif response.document.languages and (reason := first_reason(language_filters, response.document)):
            yield reason
        else:
            try:
                yield _with_text(response)
            except NotADocument as reason:
                yield str(reason)
            except BAD_RECORD_ERRORS:
                yield "bad_record"


def detect_languages(text: str) -> list[str]:
    """Up to three labels, with the main language first."""
    found = pycld2.detect(_REFUSED_BY_CLD2.sub(" ", text), isPlainText=True, bestEffort=True)[2]
    labels = (label for _, code, percent, _ in found if percent for label in labels_for(code.lower()))
    return list(dict.fromkeys(labels))


def _labelled_responses(entries: Iterable[Entry], key: str, captures: Captures) -> Iterator[_Response | str]:
    """From CC-MAIN-2018-34 on, the metadata record that follows a response names its languages."""
    waiting: _Response | None = None
    for offset, record in entries:
        if waiting:
            labels = [] if isinstance(record, str) else _labels_in(record, waiting.document)
            yield waiting._replace(document=_with_languages(waiting.document, labels)) if labels else waiting
            waiting = None
        if isinstance(record, str):
            yield record
        elif record.record_type == WarcRecordType.response:
            try:
                waiting = _read_response(record, captures.get(offset) or Capture(key, offset, []))
            except NotADocument as reason:
                yield str(reason)
            except BAD_RECORD_ERRORS:
                yield "bad_record"
    if waiting:
        yield waiting


def _read_response(record: WarcRecord, capture: Capture) -> _Response:
    document = describe_record(record, "", capture)
    record.parse_http(auto_decode="none")
    if not record.is_http_parsed:
        raise NotADocument("not_html")
    if not 200 <= (record.http_headers.status_code or 0) < 300:
        raise NotADocument("http_status")
    kind = (record.headers.get("WARC-Identified-Payload-Type") or record.http_content_type or "").lower()
    if kind and kind not in _HTML_TYPES:
        raise NotADocument("not_html")
    encoding = record.http_headers.get("Content-Encoding") or ""
    return _Response(document, record.reader.read(LARGEST_PAGE + 1), encoding, bool(kind))


def _labels_in(record: WarcRecord, document: Document) -> list[str]:
    if record.record_type != WarcRecordType.metadata:
        return []
    if record.headers.get("WARC-Concurrent-To") != document.id:
        return []
    try:
        field = _LANGUAGES_FIELD.search(record.reader.read(_LARGEST_METADATA))
        codes = [entry.get("code-iso-639-3") for entry in json.loads(field[1])["languages"]] if field else []
    except (*BAD_RECORD_ERRORS, TypeError, AttributeError):
        return []
    # An unknown language is written as the word "null".
    return list(dict.fromkeys(code for code in codes if isinstance(code, str) and len(code) == 3))


def _with_text(response: _Response) -> Outcome:
    page = unwrap(response.payload, response.content_encoding)
    if not response.states_its_type and b"<html" not in page[:4096].lower():
        return "not_html"
    text = extract_plain_text(parse_within_bounds(decode(page)), main_content=True, list_bullets=False)
    if not text or text.isspace():
        return "empty"
    document = replace(response.document, text=text)
    return document if document.languages else _with_languages(document, detect_languages(text))


def _with_languages(document: Document, labels: Sequence[str]) -> Document:
    return replace(document, language=labels[0] if labels else None, languages=labels)
