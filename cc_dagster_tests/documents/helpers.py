import gzip
import hashlib

import pyarrow.parquet as pq

from cc_dagster import (
    Notice,
    Selection,
    Snapshot,
    extract,
)
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.options import ExtractionOptions
from cc_dagster.documents.reading.reader import DocumentReader
from cc_dagster.documents.recipe import make_recipe
from cc_dagster.jobs.takedowns import Takedowns
from cc_dagster.sources.manifest import Source
from cc_dagster.sources.outputs import FORMAT
from cc_dagster.sources.reader import Archive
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


def converted(folder, source, subset="warc", **options):
    """The rows of one archive, and the reasons for the rest. It spares a test the download and the worker."""
    if isinstance(source, bytes):
        (folder / "source").write_bytes(source)
        source = folder / "source"
    recipe = make_recipe(CrawlSubset(CRAWL, subset), ExtractionOptions(**options))
    output = folder / "converted.parquet"
    archive = Archive(Source("key", hashlib.sha256(source.read_bytes()).hexdigest()), source, {}, Takedowns())
    DocumentReader(recipe).write(archive, output)
    file = pq.ParquetFile(output)
    return file.read().to_pylist(), FORMAT.read_metadata(file.metadata.metadata, "")["dropped"]


def record(payload, number, kind="conversion", length=None, more="", url=None):
    url = url or f"http://example.org/{number}"
    head = (
        f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: {url}\r\n{more}"
        f"WARC-Date: 2024-01-01T00:00:00Z\r\nWARC-Record-ID: <urn:x:{number}>\r\n"
        f"Content-Length: {length or len(payload)}\r\n\r\n"
    )
    return head.encode() + payload + b"\r\n\r\n"


def zipped(*records):
    return b"".join(map(gzip.compress, records))


def response(number, body, kind="text/html", status=200, headers="", more="", url=None):
    http = f"HTTP/1.1 {status} X\r\nContent-Type: {kind}\r\n{headers}\r\n".encode()
    more += "Content-Type: application/http; msgtype=response\r\n"
    return record(http + body, number, "response", more=more, url=url)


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


def make_pdf(*pages, trailer=b"", nesting=0):
    """With `nesting`, each page draws a form that draws the next ten times, and so on."""

    def stream(content, about=b""):
        return b"<<%b/Length %d>>stream\n%b\nendstream" % (about, len(content), content)

    first_form = 5 + 2 * len(pages)
    kids = b" ".join(b"%d 0 R" % (5 + 2 * number) for number in range(len(pages)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[%b]/Count %d/MediaBox[0 0 600 800]>>" % (kids, len(pages)),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        b"<</Title(A report)/CreationDate(D:20200101)>>",
    ]
    for text in pages:
        resources = b"/Resources<</Font<</F 3 0 R>>/XObject<</X %d 0 R>>>>" % first_form
        objects.append(b"<</Type/Page/Parent 2 0 R%b/Contents %d 0 R>>" % (resources, len(objects) + 2))
        objects.append(stream(b"BT/F 12 Tf 50 700 Td(%b)Tj ET /X Do" % text.encode()))
    for _ in range(nesting):
        about = b"/Subtype/Form/BBox[0 0 9 9]/Resources<</XObject<</X %d 0 R>>>>" % (len(objects) + 2)
        objects.append(stream(b"/X Do " * 10, about))
    body = b"%PDF-1.4\n"
    table = b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, content in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(body)
        body += b"%d 0 obj\n%b\nendobj\n" % (number, content)
    end = b"trailer<</Size %d/Root 1 0 R/Info 4 0 R%b>>\n" % (len(objects) + 1, trailer)
    return body + table + end + b"startxref\n%d\n%%%%EOF\n" % len(body)
