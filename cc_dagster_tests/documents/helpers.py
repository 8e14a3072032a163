import gzip

import pyarrow.parquet as pq

from cc_dagster import (
    Notice,
    Selection,
    Snapshot,
    extract,
)
from cc_dagster_tests.helpers import CRAWL

ALL = Selection()


def documents(dest, result):
    return [
        row
        for path in Snapshot(dest, result.data_version).locations
        for row in pq.ParquetFile(path).read().to_pylist()
    ]


def extract_one(origin, dest, body, subset="wet", name="a.warc.wet.gz", **options):
    key = f"crawl-data/{CRAWL}/segments/1.0/{subset}/{name}"
    origin.put(key, body)
    origin.put_list(CRAWL, subset, [key])
    return extract(CRAWL, subset, dest, selection=ALL, **options)


def record(payload, number, kind="conversion", length=None, more=""):
    head = (
        f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: http://example.org/{number}\r\n{more}"
        f"WARC-Date: 2024-01-01T00:00:00Z\r\nWARC-Record-ID: <urn:x:{number}>\r\n"
        f"Content-Length: {length or len(payload)}\r\n\r\n"
    )
    return head.encode() + payload + b"\r\n\r\n"


def zipped(*records):
    return b"".join(map(gzip.compress, records))


def response(number, body, kind="text/html", status=200, headers=""):
    http = f"HTTP/1.1 {status} X\r\nContent-Type: {kind}\r\n{headers}\r\n".encode()
    return record(
        http + body, number, "response", more="Content-Type: application/http; msgtype=response\r\n"
    )


def staged_files(dest):
    """Downloads and documents that have no place yet."""
    return [
        path for path in (dest / ".cc-dagster" / "partial").iterdir() if path.suffix in (".part", ".parquet")
    ]


def notices(events):
    return " ".join(event.message for event in events if isinstance(event, Notice))


def lock_file(dest, result):
    return dest / "snapshots" / f"{result.data_version}.parquet"


def overwrite(path, at=200):
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(b"8 bytes!")
