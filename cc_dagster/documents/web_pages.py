"""One record as the page that `get` returns: its headers, its body and its text."""

import contextlib
import importlib.util
import threading
from datetime import UTC, datetime

from cc_dagster.core.concurrency import offload
from cc_dagster.core.errors import InputError
from cc_dagster.core.events import OnEvent
from cc_dagster.core.reports.search import WebPage
from cc_dagster.core.settings import Settings
from cc_dagster.core.wording import redact
from cc_dagster.crawls.keys import crawl_subset_of
from cc_dagster.documents.extractors import names
from cc_dagster.documents.options import GetRequest
from cc_dagster.queries.lookups.one_record import Fetched, fetch_at, fetch_capture, one_url, record_named
from cc_dagster.queries.lookups.periods import Period
from cc_dagster.queries.lookups.searcher import choose_crawls, open_searcher
from cc_dagster.queries.records import UnpackedRecord, header_fields, parse_record

_LARGEST_BODY = 256 << 20


async def get_page(url: str, request: GetRequest, settings: Settings, emit: OnEvent) -> WebPage:
    """Find one record and fetch it, with its text unless the request is for the raw body."""
    crawl, status, extractor, raw = request.crawl, request.status, request.extractor, request.raw
    if raw and extractor:
        raise InputError("--raw gives the body as it is, so no extractor runs. Leave out one of the two.")
    at = None if request.at is None else Period.read(request.at)
    version = names.own_version(extractor)
    named = record_named(url, redact(settings.base_url))
    if named and request.chosen().keys() & {"crawl", "at", "status"}:
        raise InputError("FILE_PATH:OFFSET names one record. Leave out --crawl, --at and --status.")
    is_wet = named and ".wet" in named.key
    if is_wet and extractor:
        raise InputError("A WET file holds text already. Leave out --extractor.")
    # Loading the extractor takes as long as the look-up, which mostly waits.
    loader = threading.Thread(target=_load_extractor, args=(version,))
    if not raw and not is_wet:
        names.require_libraries(version, types=names.READABLE_TYPES)
        loader.start()
    async with open_searcher(settings, emit) as searcher:
        if named:
            fetched = await fetch_at(searcher, named)
        else:
            conditions = one_url(url, status)
            crawls = await choose_crawls(crawl or ("all" if at else "latest"), conditions, settings, emit)
            fetched = await fetch_capture(searcher, url, conditions, crawls, at, emit)
    if loader.is_alive():
        await offload(loader.join)
    return await offload(_as_page, fetched, extractor, raw)


def _load_extractor(version: str) -> None:
    module = "fast_text" if names.without_version(version) == "fast" else "main_text"
    with contextlib.suppress(ImportError):  # it is raised again where the extractor is used
        importlib.import_module("cc_dagster.documents.reading.page_reader")
        importlib.import_module(f"cc_dagster.documents.extractors.{module}")
        importlib.import_module("iso639")


def body_of(record: UnpackedRecord) -> tuple[dict[str, str], bytes]:
    """The HTTP headers and the body. A file that is itself compressed, such as a .gz, stays so."""
    head, payload = record.http()
    headers = header_fields(head)
    body = bytes(payload)
    if headers.get("content-encoding", "identity") != "identity" or "transfer-encoding" in headers:
        if not all(map(importlib.util.find_spec, ("brotli", "w3lib"))):
            raise InputError(
                "This body is compressed, and decompressing it needs the extra `html`. Install that."
            )
        from cc_dagster.documents.reading import payloads
        from cc_dagster.documents.reading.text import NotADocument

        is_cut = "warc-truncated" in record.headers
        with contextlib.suppress(NotADocument):  # one that would be huge stays as it was sent
            body = payloads.body_of(body, headers.items(), truncated=is_cut, largest=_LARGEST_BODY)
    return headers, body


def _as_page(fetched: Fetched, extractor: str | None, raw: bool) -> WebPage:
    hit = fetched.hit
    record = parse_record(fetched.member)
    headers, body = body_of(record)
    text = no_text = None
    if not raw and record.headers.get("warc-type") == "conversion":
        text = body.decode(errors="replace")
    elif not raw:
        from cc_dagster.documents.reading.page_reader import read_one_record

        document = read_one_record(fetched.member, extractor)
        no_text = document if isinstance(document, str) else None
        text = None if isinstance(document, str) else document.text
    return WebPage(
        url=record.url,
        crawl=crawl_subset_of(hit.key).crawl,
        date=datetime.fromtimestamp(hit.time / 1000, UTC) if hit.time else None,
        status=hit.status,
        headers=headers,
        body=body,
        text=text,
        no_text=no_text,
        truncated=bool(hit.truncated),
        file_path=hit.key,
        offset=hit.offset,
        length=hit.length,
    )
