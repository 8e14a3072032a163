"""A site with one private page and its copies, and a search through every byte that is stored."""

import contextlib
import io
import re
import zipfile
import zlib

import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.core.settings import state_dir
from cc_dagster.store import open_store
from cc_dagster.testing import Page
from cc_dagster_tests.corpora.helpers import nearly, prose

PRIVATE = "https://example.org/private-matter"
COPY = "https://mirror.example/copy"
NEAR = "https://mirror.example/near"
SECRET = prose("secret") + "."
OTHERS = {f"https://example.org/{number}": prose(number) + "." for number in range(3)}
NEEDLES = ("example.org/private-matter", "org,example)/private-matter", SECRET[200:260])
SITES = ["example.org", "mirror.example"]


def site(*, near=False):
    """Text by URL. A near copy has nearly all of the secret, and stays among the documents."""
    return {PRIVATE: SECRET, COPY: SECRET, **OTHERS, **({NEAR: nearly(SECRET)} if near else {})}


def publish_pages(origin, crawl, texts):
    return origin.add_indexed_crawl(crawl, [Page(url, text) for url, text in texts.items()], files=2)


def traces(dest, *needles):
    """The files of the destination and the state folder that hold a needle, however it is packed."""
    store = open_store(dest)
    files = {str(path): path.read_bytes() for path in state_dir().rglob("*") if path.is_file()}
    if store.is_local:
        files |= {
            str(path.relative_to(dest)): path.read_bytes() for path in dest.rglob("*") if path.is_file()
        }
    else:
        tops = (
            ".cc-dagster",
            "corpora",
            "documents",
            "pages",
            "runs",
            "snapshots",
            "manifests",
            "crawl-data",
        )
        files |= {path: store.read(path) for top in tops for path in store.list(top)}
        files["takedowns.parquet"] = store.read("takedowns.parquet") or b""
    wanted = [needle.encode() for needle in needles or NEEDLES]
    return sorted(
        name
        for name, data in files.items()
        if any(needle in piece for piece in _unpacked(name.encode() + b"\0", data) for needle in wanted)
    )


def _unpacked(*pieces):
    for data in pieces:
        yield data
        if data.startswith(b"PAR1"):
            with contextlib.suppress(pa.ArrowException, OSError):
                yield from _unpacked(*_values(pq.ParquetFile(pa.BufferReader(data)).read()))
        elif data.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                yield from _unpacked(*map(archive.read, archive.namelist()))
        else:
            for start in re.finditer(rb"\x1f\x8b\x08|\x78[\x01\x9c\xda]", data):
                with contextlib.suppress(zlib.error):
                    yield zlib.decompressobj(zlib.MAX_WBITS + 32).decompress(data[start.start() :])
            for start in re.finditer(rb"\x28\xb5\x2f\xfd", data):  # pages of Parquet, as an index's cache has
                with contextlib.suppress(pa.ArrowException, OSError):
                    stream = pa.CompressedInputStream(pa.BufferReader(data[start.start() :]), "zstd")
                    while block := stream.read(256):
                        yield block


def _values(table):
    for column in table.columns:
        for value in column.to_pylist():
            yield value if isinstance(value, bytes) else str(value).encode()
