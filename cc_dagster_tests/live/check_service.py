"""Checks what cc-dagster assumes of Common Crawl's service, and prints a table of what held.

pytest runs this file only when it is named. It reaches Common Crawl only with CHECK_REAL_COMMON_CRAWL=1.
Without that it checks the origin at CC_DAGSTER_BASE_URL and CC_DAGSTER_CATALOG_URL, which must be on
loopback. docs/development.md has the command.
"""

import asyncio
import contextlib
import gzip
import hashlib
import json
import math
import os
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cc_dagster as cc
from cc_dagster.core.events import ignore
from cc_dagster.core.version import __version__
from cc_dagster.core.wording import human_size, printable
from cc_dagster.crawls.ids import list_key
from cc_dagster.crawls.places import Places
from cc_dagster.crawls.surt import surt_key
from cc_dagster.origin.catalog import parse_catalog
from cc_dagster.queries.counts import PageCounts
from cc_dagster.queries.hits import KEYED_HITS
from cc_dagster.queries.indexes.cdx import plan_cdx
from cc_dagster.queries.indexes.table import read_footer, table_files
from cc_dagster.queries.lookups.one_record import fetch_capture, one_url
from cc_dagster.queries.lookups.periods import Period
from cc_dagster.queries.lookups.searcher import Crawls, Searcher
from cc_dagster.queries.records import check_record
from cc_dagster.transfer.clock import Clock
from cc_dagster.transfer.failures import FileFailed, Unavailable
from cc_dagster.transfer.origin import Origin
from cc_dagster.transfer.ranges import MOST_BYTES, MOST_RANGES, Ranges, SeveralRefused, Span
from cc_dagster.transfer.retrying import Retrier

SWITCH = "CHECK_REAL_COMMON_CRAWL"
MOST_REQUESTS = 40
MOST_BYTES_IN_ALL = 100_000_000

URLS = ("CC_DAGSTER_BASE_URL", "CC_DAGSTER_CATALOG_URL")
USERS_ENVIRONMENT = dict(os.environ)  # before the suite's fixtures replace it


@pytest.fixture
def settings(monkeypatch):
    if USERS_ENVIRONMENT.get(SWITCH) == "1":
        # The suite shuts every way out. This opens them again, as the user has them.
        network = ["SSL_CERT_FILE", "http_proxy", "https_proxy", "no_proxy", "HTTPS_PROXY", "NO_PROXY"]
        for name in ("CC_DAGSTER_TEST_VIOLATIONS", "CC_DAGSTER_CONTACT", *URLS, *network):
            monkeypatch.delenv(name, raising=False)
            if name in USERS_ENVIRONMENT:
                monkeypatch.setenv(name, USERS_ENVIRONMENT[name])
        return cc.Settings(rate=1, threads=1, retries=3, backoff_max=30, max_blocked=0)
    base_url, catalog_url = (USERS_ENVIRONMENT.get(name, "") for name in URLS)
    if {urlsplit(base_url).hostname, urlsplit(catalog_url).hostname} != {"127.0.0.1"}:
        pytest.skip(f"set {SWITCH}=1 to check Common Crawl, or set both URLs to a stand-in on 127.0.0.1")
    quick = {"rate": 0, "backoff_min": 0.001, "backoff_max": 0.01}
    return cc.Settings(
        base_url=base_url, catalog_url=catalog_url, threads=1, retries=3, max_blocked=0, **quick
    )


def test_the_service_is_as_we_assume(settings, record_property):
    rows, heading = asyncio.run(check(settings))
    lines = [
        f"| {claim} | {verdict} | {printable(seen).replace('|', '/')} |" for claim, verdict, seen in rows
    ]
    record_property(
        "table", "\n".join([heading, "", "| assumption | held | seen |", "|---|---|---|", *lines])
    )
    if {verdict for _, verdict, _ in rows} != {"yes"}:
        pytest.fail("Not all assumptions held. Please report the table below.", pytrace=False)


class NotTried(Exception):
    """Says why."""


class Rationed(Origin):
    """Sends nothing that could pass the limits, retries and redirects included."""

    def __init__(self, url, settings, spent):
        super().__init__(url, settings, Clock(), ignore)
        self._spent = spent

    async def _send(self, *arguments):
        requests, size = self._spent()
        if requests >= MOST_REQUESTS or size + 2 * MOST_BYTES > MOST_BYTES_IN_ALL:
            raise NotTried("the allowance of requests and bytes is used up")
        return await super()._send(*arguments)


async def check(settings):
    """For each assumption its words, whether it held and what was seen. Then a heading for them."""
    service = Service(settings)
    rows = []
    async with service.origin, service.catalog:
        for assumption in ASSUMPTIONS:
            try:
                outcome = "yes", await assumption(service)
            except NotTried as reason:
                outcome = "not tried", reason
            except Exception as error:
                outcome = "NO", str(error).partition("\n")[0] or type(error).__name__
            rows.append((assumption.__doc__, *outcome))
    requests, size = service.spent()
    where = f"{service.origin.name} ({service.learnt.get('crawl', 'no crawl')})"
    when = f"{datetime.now(UTC):%Y-%m-%d}"
    return rows, f"cc-dagster {__version__} at {where} on {when}: {requests} requests, {human_size(size)}."


class Service:
    """The two hosts. `learnt` has what one check hands on to later ones."""

    def __init__(self, settings):
        self.origin = Rationed(settings.base_url, settings, self.spent)
        self.catalog = Rationed(settings.catalog_url, replace(settings, retries=0), self.spent)
        counts = PageCounts(self.origin, cc.PagesReport())
        self.ranges = Ranges(self.origin, counts.traffic)
        self.searcher = Searcher(self.ranges, counts, ignore)
        self.learnt = {}

    def spent(self):
        return self.origin.requests_sent + self.catalog.requests_sent, self.ranges.traffic.bytes_downloaded

    def needs(self, name):
        if name not in self.learnt:
            raise NotTried(f"an earlier check gave no {name}")
        return self.learnt[name]

    async def retrying(self, attempt, origin=None):
        return await Retrier(origin or self.origin, self.ranges.traffic).run(attempt)

    async def get(self, key, headers=None, origin=None):
        """The reply and its body. The body of a whole file that came in place of a range is not read."""

        async def attempt():
            body = b""
            async with (origin or self.origin).get(key, headers or {}, lambda: None) as reply:
                while (not headers or reply.status == 206) and (chunk := await reply.read()):
                    body += chunk
                    self.ranges.traffic.bytes_downloaded += len(chunk)
                    if len(body) > MOST_BYTES:
                        raise FileFailed(f"{key} is far larger than expected")
            return reply, body

        return await self.retrying(attempt, origin)


async def catalog(service):
    """The catalog lists the crawls"""
    reply, body = await service.get("", origin=service.catalog)
    body = gzip.decompress(body) if reply.headers.get("Content-Encoding") == "gzip" else body
    crawls = sorted(parse_catalog(body))
    # The newest crawl's indexes may not be published yet.
    service.learnt |= {"catalog": json.loads(body), "crawl": crawls[-2:][0]}
    return f"{len(crawls)} crawls, up to {crawls[-1]}"


async def dates(service):
    """A crawl is made near the week of its name"""
    entries = [entry for entry in service.needs("catalog") if len(entry["id"]) == len("CC-MAIN-2024-22")]
    for entry in entries:
        first, last = (datetime.fromisoformat(entry[end]).replace(tzinfo=UTC) for end in ("from", "to"))
        period = Period.of_crawl(entry["id"])
        assert period.start <= first and last <= period.end, f"{entry['id']} runs from {first} to {last}"
    return f"all {len(entries)}"


async def a_list(service):
    """A list has the keys of its crawl"""
    crawl = service.needs("crawl")
    keys = gzip.decompress((await service.get(list_key(crawl, "robotstxt")))[1]).decode().split()
    others = [key for key in keys if not key.startswith(f"crawl-data/{crawl}/segments/")]
    assert keys and not others, f"it has {others[:1] or 'no key'}"
    service.learnt["small file"] = keys[0]
    return f"{len(keys):,} robots.txt files"


async def a_missing_key(service):
    """A missing key gets 404"""
    try:
        reply, _ = await service.get(list_key(service.needs("crawl"), "absent"))
    except Unavailable as refusal:
        assert refusal.status == 404, str(refusal)
        return "404"
    raise AssertionError(f"it got {reply.status}")


async def a_small_files_etag(service):
    """A small file's ETag is its MD5"""
    reply, body = await service.get(service.needs("small file"))
    etag = reply.headers.get("ETag", "")
    service.learnt |= {"body": body, "ETag": etag}
    assert etag.strip('"') == hashlib.md5(body, usedforsecurity=False).hexdigest(), (
        f"it is {etag or 'absent'}"
    )
    return human_size(len(body))


async def a_suffix_range(service):
    """A suffix range gives the end of a file, and its size"""
    key, body = service.needs("small file"), service.needs("body")
    end, size = await service.retrying(lambda: service.ranges.read_end(key, 100))
    assert (end, size) == (body[-100:], len(body)), "it gave other bytes"
    return "100 bytes"


async def resuming(service):
    """A download resumes with the same ETag"""
    body, etag = service.needs("body"), service.needs("ETag")
    start = max(1, len(body) - 1000)
    reply, rest = await service.get(
        service.needs("small file"), {"Range": f"bytes={start}-", "If-Range": etag}
    )
    seen = f"{reply.status} with {reply.headers.get('ETag')}"
    assert (rest, reply.headers.get("ETag")) == (body[start:], etag), seen
    return seen


async def several_ranges(service):
    """One request can ask for several ranges"""
    key, body = service.needs("small file"), service.needs("body")
    spans = [Span(start, start + 2) for start in range(0, len(body) - 2, max(4, len(body) // MOST_RANGES))]
    spans = spans[:MOST_RANGES]
    parts = None
    with contextlib.suppress(SeveralRefused):
        parts = await service.retrying(lambda: service.ranges.read(key, spans))
    assert parts is not None, "they are refused, so each page takes a request of its own"
    assert parts == {span: body[span.start : span.end] for span in spans}, "some are missing or wrong"
    return f"{len(spans)} ranges"


async def the_columnar_index(service):
    """The columnar index has our columns, and statistics for its keys"""
    index = service.searcher.index_of(service.needs("crawl"))
    keys = await table_files(index, one_url("example.org", 200))
    footer = pq.read_metadata(pa.BufferReader(b"PAR1" + await read_footer(index, keys[len(keys) // 2])))
    lacking = {*KEYED_HITS.names, "content_mime_detected"} - set(footer.schema.names)
    assert not lacking, f"it lacks {', '.join(sorted(lacking))}"
    statistics = footer.row_group(0).column(footer.schema.names.index("url_surtkey")).statistics
    assert statistics and statistics.has_min_max, "it has no statistics"
    service.learnt["key"] = statistics.min
    return f"{len(keys)} files; {footer.num_row_groups} row groups in one"


class KeyAndItsBlock(Places):
    """Takes every line of the blocks that are read for its places."""

    def covers(self, key):
        return True


async def the_cdx_index(service):
    """The CDX index is sorted, and has a page of the columnar index"""
    key = service.needs("key")
    index = service.searcher.index_of(service.needs("crawl"))
    conditions = replace(one_url("example.org", 200), places=KeyAndItsBlock(urls=frozenset({key})))
    lines = [row for piece in await plan_cdx(index, conditions) for row in (await piece.read()).to_pylist()]
    urls = [row["url"] for row in lines if row["url_surtkey"] == key]
    assert urls, f"it lacks {key}"
    service.learnt |= {"lines": lines, "URL": urls[0]}
    return key


async def keys(service):
    """We give a URL the key that the index gives it"""
    lines = service.needs("lines")
    wrong = [row for row in lines if surt_key(row["url"]) != row["url_surtkey"]]
    assert len(wrong) <= len(lines) // 100, f"{len(wrong)} of {len(lines)} differ, such as {wrong[0]['url']}"
    return f"{len(lines) - len(wrong):,} of {len(lines):,}"


async def one_page(service):
    """A page is where the index says, and has its digest"""
    url = service.needs("URL")
    crawls = Crawls([service.needs("crawl")])
    hit, member = await fetch_capture(service.searcher, url, one_url(url, 200), crawls, None, ignore)
    service.learnt["WARC"] = hit.key
    assert check_record(hit, member).digest_ok, f"the payload at {hit.key}:{hit.offset} has another digest"
    return f"{hit.key}:{hit.offset}"


async def a_warcs_etag(service):
    """A WARC's ETag counts parts of 64 MiB"""
    reply, _ = await service.get(service.needs("WARC"), {"Range": "bytes=0-0"})
    etag, size = reply.headers.get("ETag", ""), int(reply.headers["Content-Range"].rpartition("/")[2])
    seen = f"{etag} for {human_size(size)}"
    assert etag.strip('"').endswith(f"-{math.ceil(size / (64 << 20))}"), seen
    return seen


ASSUMPTIONS = [
    catalog,
    dates,
    a_list,
    a_missing_key,
    a_small_files_etag,
    a_suffix_range,
    resuming,
    several_ranges,
    the_columnar_index,
    the_cdx_index,
    keys,
    one_page,
    a_warcs_etag,
]
