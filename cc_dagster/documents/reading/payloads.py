"""From the body of an HTTP response to text: its transfer, content and character encodings."""

import contextlib
import re
import zlib
from collections.abc import Callable

import brotli
import pyarrow as pa
from w3lib.encoding import html_to_unicode

from cc_dagster.core.gzips import GZIP_MAGIC
from cc_dagster.documents.reading.text import NotADocument

LARGEST_PAGE = 16 << 20

_CHUNK_SIZE_LINE = re.compile(rb"([0-9a-fA-F]{1,8})\r\n")
_STARTS_AS_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<")
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")
_MOST_CODINGS = 3

# Each stops just past the limit. Browsers take "deflate" with or without its zlib wrapper.
_DECODERS: dict[str, list[Callable[[bytes], bytes]]] = {
    "gzip": [lambda data: zlib.decompressobj(31).decompress(data, LARGEST_PAGE + 1)],
    "deflate": [
        lambda data: zlib.decompressobj(15).decompress(data, LARGEST_PAGE + 1),
        lambda data: zlib.decompressobj(-15).decompress(data, LARGEST_PAGE + 1),
    ],
    "br": [lambda data: brotli.Decompressor().process(data, output_buffer_limit=LARGEST_PAGE + 1)],
    "zstd": [lambda data: pa.CompressedInputStream(pa.BufferReader(data), "zstd").read(LARGEST_PAGE + 1)],
}


def unwrap(payload: bytes, content_encoding: str) -> bytes:
    """Headers are only hints: older crawls store decoded payloads under their original headers."""
    payload = _unchunk(payload)
    codings = re.findall(r"gzip|deflate|br|zstd", content_encoding.lower())[-_MOST_CODINGS:]
    for coding in [*reversed(codings), None]:
        if len(payload) > LARGEST_PAGE:
            break
        payload = _decompress(payload, "gzip" if payload.startswith(GZIP_MAGIC) else coding)
    if len(payload) > LARGEST_PAGE:
        raise NotADocument("too_large")
    return payload


def decode(page: bytes, content_type: str, url: str) -> str:
    """The characters that a browser would see. Raises NotADocument("not_text") for binary data."""
    text = html_to_unicode(content_type, page, url=url)[1]
    start = text[:4096]
    # A tenth of compressed or other binary data reads as control characters.
    if len(_CONTROL_CHARACTER.findall(start)) * 40 > len(start):
        raise NotADocument("not_text")
    return text


def _unchunk(payload: bytes) -> bytes:
    chunks = []
    position = 0
    while size := _CHUNK_SIZE_LINE.match(payload, position):
        position = size.end() + int(size[1], 16)
        chunks.append(payload[size.end() : position])
        position += 2
    return b"".join(chunks) or payload


def _decompress(payload: bytes, coding: str | None) -> bytes:
    if not coding or _STARTS_AS_MARKUP.match(payload):
        return payload
    for decoder in _DECODERS[coding]:
        with contextlib.suppress(zlib.error, brotli.error, OSError):
            decoded = decoder(payload)
            if decoded:
                return decoded
    return payload
