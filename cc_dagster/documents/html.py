"""The main text and language of an HTML response, by resiliparse."""

import codecs
import re
import zlib
from functools import cache

import pycountry
from fastwarc.warc import WarcRecord
from resiliparse.extract.html2text import extract_plain_text
from resiliparse.parse.encoding import detect_encoding, map_encoding_to_html5
from resiliparse.parse.lang import detect_fast

from cc_dagster.core.gzips import GZIP_MAGIC

_CHUNK_SIZE_LINE = re.compile(rb"([0-9a-fA-F]{1,8})\r\n")
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_LARGEST_PAGE = 16 << 20
_META_CHARSET = re.compile(rb"<meta[^>]+charset\s*=\s*[\"']?\s*([\w:.-]+)", re.IGNORECASE)
_SHORTEST_FOR_LANGUAGE = 20
# resiliparse's n-grams take these two for Chinese, though kana and hangul settle the matter.
_OWN_SCRIPTS = {"jpn": re.compile("[\u3041-\u30ff]"), "kor": re.compile("[\uac00-\ud7a3]")}


class NotADocument(Exception):
    """Its message is the reason under which the record is counted."""


def main_text(record: WarcRecord) -> str:
    record.parse_http(auto_decode="none")
    if not record.is_http_parsed:
        raise NotADocument("not_html")
    if not 200 <= (record.http_headers.status_code or 0) < 300:
        raise NotADocument("http_status")
    kind = (record.headers.get("WARC-Identified-Payload-Type") or record.http_content_type or "").lower()
    if kind and kind not in _HTML_TYPES:
        raise NotADocument("not_html")
    page = _unwrap(record.reader.read(_LARGEST_PAGE))
    if not kind and b"<html" not in page[:4096].lower():
        raise NotADocument("not_html")
    return str(extract_plain_text(_decode(page, record.http_charset), main_content=True, list_bullets=False))


def _unwrap(payload: bytes) -> bytes:
    """Judged by the bytes: older crawls store decoded payloads under their original encoding headers."""
    chunks, position = [], 0
    while size := _CHUNK_SIZE_LINE.match(payload, position):
        position = size.end() + int(size[1], 16)
        chunks.append(payload[size.end() : position])
        position += 2
    payload = b"".join(chunks) or payload
    if payload.startswith(GZIP_MAGIC):
        try:
            return zlib.decompressobj(31).decompress(payload, _LARGEST_PAGE)
        except zlib.error:
            raise NotADocument("bad_record") from None
    return payload


def _decode(page: bytes, http_charset: str | None) -> str:
    """Labels are often wrong, so each is believed only if the bytes decode under it."""
    if page.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return page.decode("utf-16", "replace")
    meta = _META_CHARSET.search(page, 0, 4096)
    labels = [label for label in (http_charset, meta and meta[1].decode()) if label]
    declared = [name for label in labels if (name := map_encoding_to_html5(label, fallback_utf8=False))]
    # Latin-1 decodes anything and is many servers' default, so it yields to any other label.
    declared.sort(key=lambda name: codecs.lookup(name).name == "cp1252")
    # Bytes that happen to be valid UTF-8 are UTF-8, unless they are a 7-bit encoding in disguise.
    for name in [*declared, "utf-8-sig"] if b"\x1b$" in page else ["utf-8-sig", *declared]:
        try:
            # Not final: Common Crawl cuts long pages, perhaps in the middle of a character.
            return codecs.getincrementaldecoder(name)().decode(page, final=False)
        except UnicodeError:
            continue
    lenient = page.decode("utf-8", "replace")
    if lenient.count("\ufffd") * 10 < len(lenient) - len(lenient.encode("ascii", "ignore")):
        return lenient  # UTF-8 with a few stray bytes
    return page.decode(detect_encoding(page) or "utf-8", "replace")


def detect_language(text: str) -> str | None:
    start = text[:2000]
    for code, script in _OWN_SCRIPTS.items():
        if len(script.findall(start)) * 10 > len(start):
            return code
    return _iso_639_3(str(detect_fast(text.lower())[0])) if len(text) >= _SHORTEST_FOR_LANGUAGE else None


@cache
def _iso_639_3(code: str) -> str | None:
    language = pycountry.languages.get(alpha_2=code) or pycountry.languages.get(alpha_3=code)
    return str(language.alpha_3) if language else None
