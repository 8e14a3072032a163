import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import cc_dagster as cc
from cc_dagster.testing import Page
from cc_dagster_tests.helpers import CRAWL

SITE = {"domains": ["example.org"]}


def get(destination, crawl=CRAWL, **arguments):
    """Calls `pages`, with those arguments that are a query's made into one."""
    query = {name: arguments.pop(name) for name in cc.Query.__dataclass_fields__ if name in arguments}
    return cc.pages(crawl, destination, cc.Query(**query or SITE), **arguments)


def stored(report):
    """The Parquet rows, read as a user would."""
    tables = [
        pq.read_table(path, partitioning=None) for path in sorted(Path(report.location).glob("*.parquet"))
    ]
    return pa.concat_tables(tables).to_pylist() if tables else []


def urls(report):
    return sorted(row["url"] for row in stored(report))


def record_of(origin, row):
    return origin.get(row["warc_filename"])[row["warc_record_offset"] :][: row["warc_record_length"]]


def assert_holds_the_origins_bytes(origin, report, pages):
    rows = stored(report)
    assert len(rows) == report.pages == pages
    for name in {row["local_file"] for row in rows}:
        data, own = (
            Path(report.location, name).read_bytes(),
            [row for row in rows if row["local_file"] == name],
        )
        assert data == b"".join(record_of(origin, row) for row in own)
        assert all(data[row["local_offset"] :].startswith(record_of(origin, row)) for row in own)


def record_requests(origin):
    return [request for request in origin.data_requests if request.key.startswith("crawl-data/")]


def index_requests(origin, kind=""):
    return [request for request in origin.data_requests if request.key.startswith(f"cc-index/{kind}")]


def asked(request):
    """The first and last byte of each range in a request."""
    spans = [span.split("-") for span in request.headers["Range"].removeprefix("bytes=").split(",")]
    return [(int(first), int(last)) for first, last in spans if first]


def add_scattered(origin, files=2, each=3):
    """A crawl in which the pages under /0 of each host lie too far apart to share one range."""
    hosts = [f"https://h{number:03}.example.org" for number in range(files * each)]
    wanted = [Page(f"{host}/0") for host in hosts]
    padding = [Page(f"{host}/padding", _NOISE, mime="text/plain") for host in hosts]
    rows = origin.add_indexed_crawl(CRAWL, wanted + padding, files=files)
    return [row for row in rows if row["url"].endswith("/0")]


_NOISE = random.Random(0).randbytes(60_000).hex()
SCATTERED = {"domains": ["example.org"], "mime": "text/html"}
