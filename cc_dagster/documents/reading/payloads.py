"""From the payload of an HTTP response to its body, and from the body to characters."""

import re
import zlib
from collections.abc import Callable, Iterable

import brotli
import pyarrow as pa
from w3lib.encoding import html_to_unicode

from cc_dagster.documents.reading.text import NotADocument

LARGEST_PAGE = 16 << 20

_CHUNK_SIZE_LINE = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;[^\r\n]*)?\r\n")
_TRAILERS = re.compile(rb"(?:[\w-]+:[^\r\n]*\r\n)*(?:\r\n)+")
_CUT_FRAMING = re.compile(rb"(?:0\r\n|[0-9a-fA-F]*)\r?")
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")
_MOST_CODINGS = 4


def body_of(
    payload: bytes,
    headers: Iterable[tuple[str, str]],
    *,
    truncated: bool = False,
    largest: int = LARGEST_PAGE,
) -> bytes:
    """The payload without the codings that the headers name. Their names are in lower case.

    Older crawls store decoded payloads under their original headers, so a coding is undone only where the
    payload really has it.

    Raises:
        NotADocument: The body has more than `largest` bytes.
    """
    for coding in reversed(_codings(headers)[-_MOST_CODINGS:]):
        if len(payload) > largest:
            break
        if coding == "chunked":
            payload = _unchunked(payload, truncated)
        elif coding in _DECODERS:
            payload = _decompressed(payload, coding, truncated, largest + 1)
    if len(payload) > largest:
        raise NotADocument("too_large")
    return payload


def decode(body: bytes, content_type: str, url: str) -> str:
    """The characters that a browser would see. Raises NotADocument("not_text") for binary data."""
    text = html_to_unicode(content_type, body, url=url)[1]
    start = text[:4096]
    # A tenth of compressed or other binary data reads as control characters.
    if len(_CONTROL_CHARACTER.findall(start)) * 40 > len(start):
        raise NotADocument("not_text")
    return text


def _codings(headers: Iterable[tuple[str, str]]) -> list[str]:
    """The codings in the order in which the server applied them."""
    named: dict[str, list[str]] = {"content-encoding": [], "transfer-encoding": []}
    for name, value in headers:
        if name in named:
            named[name] += re.findall(r"[\w-]+", value.lower())
    return named["content-encoding"] + named["transfer-encoding"]


def _unchunked(payload: bytes, truncated: bool) -> bytes:
    """The joined chunks, or the payload itself unless it is framed soundly up to its end or its cut."""
    chunks: list[bytes] = []
    position = 0
    while line := _CHUNK_SIZE_LINE.match(payload, position):
        start, size = line.end(), int(line[1], 16)
        if not size:
            if _TRAILERS.fullmatch(payload, start):
                return b"".join(chunks)
            break
        chunks.append(payload[start : start + size])
        if not b"\r\n".startswith(payload[start + size : start + size + 2]):
            return payload
        position = min(start + size + 2, len(payload))
    is_cut = truncated and chunks and _CUT_FRAMING.fullmatch(payload, position)
    return b"".join(chunks) if is_cut else payload


def _decompressed(payload: bytes, coding: str, truncated: bool, limit: int) -> bytes:
    try:
        body, is_certain = _DECODERS[coding](payload, limit)
    except (zlib.error, brotli.error, OSError):
        return payload
    return body if is_certain or len(body) >= limit or (truncated and body) else payload


# Each gives about `limit` bytes at most, and whether the data is certain to have that coding. Plain text can
# pass for the start of a stream that has no signature, but not for a whole one.


def _gzip(data: bytes, limit: int) -> tuple[bytes, bool]:
    body = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(data, limit)
    return body, len(data) > 1


def _deflate(data: bytes, limit: int) -> tuple[bytes, bool]:
    """Browsers take it with or without its zlib wrapper."""
    is_wrapped = len(data) > 1 and data[0] & 0x0F == zlib.DEFLATED and int.from_bytes(data[:2]) % 31 == 0
    stream = zlib.decompressobj(zlib.MAX_WBITS if is_wrapped else -zlib.MAX_WBITS)
    body = stream.decompress(data, limit)
    return body, bool(is_wrapped and body) or (stream.eof and not stream.unused_data)


def _brotli(data: bytes, limit: int) -> tuple[bytes, bool]:
    stream = brotli.Decompressor()
    return stream.process(data, output_buffer_limit=limit), stream.is_finished()


def _zstd(data: bytes, limit: int) -> tuple[bytes, bool]:
    return pa.CompressedInputStream(pa.BufferReader(data), "zstd").read(limit), True


_DECODERS: dict[str, Callable[[bytes, int], tuple[bytes, bool]]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "br": _brotli,
    "zstd": _zstd,
}
