"""The pages of a WARC, WAT or WET file as `Record`s, with a reason for each that cannot be one."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import Any

from fastwarc.warc import WarcRecord, WarcRecordType

from cc_dagster.core.patterns import Pattern
from cc_dagster.documents.reading.text import BAD_RECORD_ERRORS, languages_after, url_and_id, wet_languages
from cc_dagster.sources.reader import Archive, Capture
from cc_dagster.sources.records import LocatedRecord
from cc_dagster.tables.record import Record, ResponseRecord, WatRecord

NO_MATCH = "no_match"

_OF_A_RESPONSE = b'"HTTP-Response-Metadata"'


def pages_in(archive: Archive, subset: str, pattern: Pattern | None) -> Iterator[Record | str]:
    """The pages in their order. `pattern` only spares parsing some of those that it does not match."""
    key = archive.source.key
    if subset == "wet":
        return _of_wet(archive.records(partial(_unmatched, pattern) if pattern else None), key)
    if subset == "wat":
        return _of_wat(archive.records(), key)
    if subset == "pages":
        return _of_warc((one for one in archive.records() if one.offset in archive.captures), archive)
    return _of_warc(archive.records(), archive)


def _unmatched(pattern: Pattern, member: bytes) -> str | None:
    """NO_MATCH if the gzip member is plainly one record of text, which the pattern does not match."""
    end = member.find(b"\r\n\r\n")
    head, text = member[: end + 1], member[end + 4 : -4]
    is_plain = b"\nWARC-Type: conversion\r" in head and b"\nContent-Length: %d\r" % len(text) in head
    return NO_MATCH if is_plain and not pattern.may_be_in(text) else None


def _of_wet(records: Iterable[LocatedRecord], key: str) -> Iterator[Record | str]:
    for offset, _, record in records:
        if isinstance(record, str):
            yield record
        elif record.record_type == WarcRecordType.conversion:
            try:
                yield Record(*_head(record), _block(record), (key, offset), wet_languages(record))
            except BAD_RECORD_ERRORS:
                yield "bad_record"


def _of_wat(records: Iterable[LocatedRecord], key: str) -> Iterator[Record | str]:
    waiting: WatRecord | None = None
    for offset, _, record in records:
        if isinstance(record, str):
            yield record
        elif record.record_type == WarcRecordType.metadata:
            try:
                payload = _block(record)
                if waiting:
                    waiting.follower = payload
                    yield waiting
                    waiting = None
                if _OF_A_RESPONSE in payload:
                    waiting = WatRecord(*_head(record), payload, (key, offset))
            except BAD_RECORD_ERRORS:
                yield "bad_record"
    if waiting:
        yield waiting


def _of_warc(records: Iterable[LocatedRecord], archive: Archive) -> Iterator[Record | str]:
    waiting: ResponseRecord | None = None
    for offset, _, record in records:
        if waiting:
            if not isinstance(record, str):
                waiting.take_labels(languages_after(record, waiting.id))
            yield waiting
            waiting = None
        if isinstance(record, str):
            yield record
        elif record.record_type == WarcRecordType.response:
            try:
                waiting = _response(
                    record, archive.captures.get(offset) or Capture(archive.source.key, offset)
                )
            except BAD_RECORD_ERRORS:
                yield "bad_record"
    if waiting:
        yield waiting


def _response(record: WarcRecord, capture: Capture) -> ResponseRecord:
    url, headers = _head(record)
    record.parse_http(auto_decode="none")
    if not record.is_http_parsed:
        raise ValueError("it holds no HTTP response")
    http = record.http_headers
    common = url, headers, record.reader.read(), capture[:2], capture.languages
    return ResponseRecord(*common, status=http.status_code, headers=http.astuples())


def _head(record: WarcRecord) -> tuple[str, Any]:
    """The URL and the WARC headers. Raises one of BAD_RECORD_ERRORS if a row could not name its page."""
    headers = record.headers
    datetime.fromisoformat(headers.get("WARC-Date") or "")
    return url_and_id(record)[0], headers


def _block(record: WarcRecord) -> bytes:
    block: bytes = record.reader.read()
    if len(block) != record.content_length:
        raise ValueError("it is shorter than it states")
    return block
