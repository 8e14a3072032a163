"""A crawl whose WARCs, CDX index and columnar index agree, laid out as Common Crawl's are."""

import base64
import gzip
import hashlib
import json
import random
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Any

from cc_dagster.crawls.spellings import escaped_twice
from cc_dagster.crawls.surt import ascii_host, split_url, surt_key

Row = dict[str, Any]

_SITES = {
    "example.org": "eng",
    "blog.example.org": "eng",
    "docs.example.org:8443": "deu,eng",
    "www.example.com": "eng",
    "example.net": "deu",
    "saga.example": "isl",
    "saga-shop.example": "isl,eng",
}
_WORDS = {
    "eng": "the of and to in that is was for with harbour garden evening children bridge music summer letter",
    "deu": "der die und in den von zu das mit sich nicht Hafen Garten Abend Kinder Brücke Sommer Brief",
    "isl": "og að í á sem er til við það um en með höfnin garður kvöld börnin brú tónlist sumar bréf",
}
_FIRST_WITH_STATUSES = "CC-MAIN-2016"
_FIRST_WITH_REDIRECTS = "CC-MAIN-2019-47"
_CDX_FIELDS = {  # its name in a line, its column in the table, and the first crawl that has it
    "url": ("url", ""),
    "mime": ("content_mime_type", _FIRST_WITH_STATUSES),
    "mime-detected": ("content_mime_detected", "CC-MAIN-2017-34"),
    "status": ("fetch_status", _FIRST_WITH_STATUSES),
    "digest": ("content_digest", ""),
    "length": ("warc_record_length", ""),
    "offset": ("warc_record_offset", ""),
    "filename": ("warc_filename", ""),
    "languages": ("content_languages", "CC-MAIN-2018-34"),
    "truncated": ("content_truncated", _FIRST_WITH_REDIRECTS),
    "redirect": ("fetch_redirect", _FIRST_WITH_REDIRECTS),
}
_BLOCKS_IN_A_SHARD = 4
_GROUPS_IN_A_FILE = 3


@dataclass(frozen=True)
class Page:
    """One capture for `StandIn.add_indexed_crawl`.

    Attributes:
        url: Where it was captured.
        text: Its text. If left out, text in its first language is generated from the URL. Bytes are
            the whole payload.
        languages: The index's labels, largest share first, such as "deu,eng". Only HTML has them.
        mime: The type of its content.
        status: Its HTTP status. Any but 200 puts it among the crawl's diagnostics.
        redirect: The address in its Location header.
        truncated: Why the crawler cut it, such as "length".
    """

    url: str
    text: str | bytes | None = None
    languages: str | None = "eng"
    mime: str = "text/html"
    status: int = 200
    redirect: str | None = None
    truncated: str | None = None


def generate_pages(crawl: str, per_site: int = 6) -> Iterator[Page]:
    """Each site's last page is new in this crawl. The others are the same in every crawl."""
    for site, languages in _SITES.items():
        paths = ["", *(f"articles/{number}" for number in range(1, per_site - 1)), f"news?from={crawl[8:]}"]
        yield from (Page(f"https://{site}/{path}", languages=languages) for path in paths)
        yield Page(f"https://{site}/report.pdf", mime="application/pdf")
        yield Page(f"https://{site}/gone", "Not found.", status=404)
        yield Page(f"https://{site}/robots.txt", "User-agent: *", mime="text/plain")


def make_warcs(crawl: str, pages: Iterable[Page], files: int) -> tuple[dict[str, bytes], list[Row]]:
    """The pages dealt out over the files, in which they are sorted by URL, and a table row for each."""
    bodies: dict[str, bytearray] = defaultdict(bytearray)
    rows = []
    start = datetime(int(crawl[8:12]), 1, 1, tzinfo=UTC) + timedelta(weeks=int(crawl[13:]) - 1)
    for number, page in sorted(enumerate(pages), key=lambda numbered: numbered[1].url):
        subset = "warc" if page.status == 200 else "crawldiagnostics"
        subset = "robotstxt" if page.url.endswith("/robots.txt") else subset
        key = f"crawl-data/{crawl}/segments/1800000000000.0/{subset}/SITES-{number % files:05}.warc.gz"
        time = start + timedelta(seconds=number)
        payload = _payload(page)
        body = bodies[key]
        body += b"" if body else _record("warcinfo", key, time, {}, b"description: generated\r\n")
        digest = base64.b32encode(hashlib.sha1(payload, usedforsecurity=False).digest()).decode()
        http = f"HTTP/1.1 {page.status} {HTTPStatus(page.status).phrase}\r\nContent-Type: {page.mime}\r\n"
        http += f"Location: {page.redirect}\r\n\r\n" if page.redirect else "\r\n"
        target = {"WARC-Target-URI": page.url}
        headers = target | {"WARC-Payload-Digest": f"sha1:{digest}"}
        headers |= {"WARC-Truncated": page.truncated} if page.truncated else {}
        response = _record("response", page.url, time, headers, http.encode() + payload)
        host = ascii_host(split_url(page.url)[0])
        is_address = host.rpartition(".")[2].isdigit()
        has_status = crawl >= _FIRST_WITH_STATUSES
        rows.append(
            {
                "url_surtkey": _key_in(crawl, page.url),
                "url": page.url,
                "url_host_name": None if is_address else host,
                "url_host_tld": None if is_address else host.rpartition(".")[2],
                "fetch_time": time,
                "fetch_status": page.status if has_status else -1,
                "fetch_redirect": page.redirect,
                "content_digest": digest,
                "content_mime_type": page.mime if has_status else None,
                "content_mime_detected": page.mime.lower() if crawl >= "CC-MAIN-2017-34" else None,
                "content_languages": page.languages if page.mime.lower() == "text/html" else None,
                "content_truncated": page.truncated,
                "warc_filename": key,
                "warc_record_offset": len(body),
                "warc_record_length": len(response),
                "subset": subset,
            }
        )
        body += response + _record("metadata", page.url, time, target, b"fetchTimeMs: 100\r\n")
    rows.sort(key=lambda row: (row["url_surtkey"], row["fetch_time"]))
    return {key: bytes(body) for key, body in bodies.items()}, rows


def make_cdx_index(crawl: str, rows: Sequence[Row], block_lines: int) -> dict[str, bytes]:
    """The shards and cluster.idx, by key, for rows that are sorted by key and time."""
    shards: dict[str, bytearray] = defaultdict(bytearray)
    cluster = []
    for number, start in enumerate(range(0, len(rows), block_lines)):
        lines = [cdx_line(crawl, row) for row in rows[start : start + block_lines]]
        block = gzip.compress("".join(lines).encode(), 1, mtime=0)
        name = f"cdx-{number // _BLOCKS_IN_A_SHARD:05}.gz"
        shard = shards[name]
        cluster.append(f"{lines[0].partition(' {')[0]}\t{name}\t{len(shard)}\t{len(block)}\t{number + 1}\n")
        shard += block
    files = {**shards, "cluster.idx": bytearray("".join(cluster).encode())}
    return {f"cc-index/collections/{crawl}/indexes/{name}": bytes(body) for name, body in files.items()}


def cdx_line(crawl: str, row: Row) -> str:
    fields = {name: row[column] for name, (column, since) in _CDX_FIELDS.items() if crawl >= since}
    text = json.dumps({name: str(value) for name, value in fields.items() if value is not None})
    return f"{row['url_surtkey']} {row['fetch_time']:%Y%m%d%H%M%S} {text}\n"


def make_table_index(crawl: str, rows: Sequence[Row], group_rows: int) -> dict[str, bytes]:
    """The Parquet files by key. As in the real table, their numbers do not follow the order of the keys."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {"fetch_time": pa.timestamp("ms", "UTC"), "fetch_status": pa.int16()}
    types |= {"warc_record_offset": pa.int32(), "warc_record_length": pa.int32()}
    absent = ["subset"]
    absent += ["content_languages"] if crawl < "CC-MAIN-2018-39" else []
    absent += ["content_truncated", "fetch_redirect"] if crawl < _FIRST_WITH_REDIRECTS else []
    files = {}
    size = group_rows * _GROUPS_IN_A_FILE
    for subset in sorted({row["subset"] for row in rows}):
        part = [row for row in rows if row["subset"] == subset]
        schema = pa.schema((name, types.get(name, pa.string())) for name in part[0] if name not in absent)
        for number, start in enumerate(reversed(range(0, len(part), size))):
            sink = pa.BufferOutputStream()
            pq.write_table(
                pa.Table.from_pylist(part[start : start + size], schema),
                sink,
                row_group_size=group_rows,
                compression="gzip",
                store_schema=False,
                write_statistics=not "CC-MAIN-2017-43" <= crawl <= "CC-MAIN-2018-43",
                use_deprecated_int96_timestamps=crawl < "CC-MAIN-2020",
            )
            key = f"cc-index/table/cc-main/warc/crawl={crawl}/subset={subset}/part-{number:05}.gz.parquet"
            files[key] = bytes(sink.getvalue())
    return files


def _key_in(crawl: str, url: str) -> str:
    return escaped_twice(surt_key(url)) if crawl < "CC-MAIN-2025-05" else surt_key(url)


def _payload(page: Page) -> bytes:
    text = page.text
    if isinstance(text, bytes):
        return text
    if text is None:
        rng = random.Random(page.url)
        words = _WORDS.get((page.languages or "")[:3], _WORDS["eng"]).split()
        text = " ".join(rng.choices(words, k=rng.randint(60, 300))) + "."
    if page.mime.lower() == "text/html":
        text = f'<!DOCTYPE html><html><meta charset="utf-8"><body><main><p>{text}</p></main></body></html>'
    return text.encode()


def _record(kind: str, identity: str, time: datetime, headers: dict[str, str], block: bytes) -> bytes:
    fields = {
        "WARC-Type": kind,
        "WARC-Date": f"{time:%Y-%m-%dT%H:%M:%SZ}",
        "WARC-Record-ID": f"<{uuid.uuid5(uuid.NAMESPACE_URL, f'{kind} {identity} {time}').urn}>",
        "Content-Type": f"application/{'http; msgtype=response' if kind == 'response' else 'warc-fields'}",
        "Content-Length": str(len(block)),
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in (fields | headers).items())
    return gzip.compress(b"WARC/1.0\r\n%b\r\n%b\r\n\r\n" % (head.encode(), block), 1, mtime=0)
