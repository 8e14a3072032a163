"""Reading lists of keys, as Common Crawl publishes them and as people keep them."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from typing import IO
from urllib.parse import unquote

from cc_dagster.core.errors import InputError
from cc_dagster.core.gzips import GZIP_ERRORS, GZIP_MAGIC, open_gzip
from cc_dagster.core.wording import printable, redact
from cc_dagster.crawls.keys import key_problem

MAX_LINES = 12_000_000
MAX_BYTES = 2 << 30
_MAX_LINE = 1 << 16
_MAX_HEADER_LINES = 5

_COMMON_CRAWL_PREFIX = re.compile(
    r"(?:https?://)?(?:data\.commoncrawl\.org|commoncrawl\.s3[\w.-]*\.amazonaws\.com"
    r"|s3\.amazonaws\.com/commoncrawl)/|s3[an]?://(?:commoncrawl|aws-publicdatasets)/",
    re.IGNORECASE,
)
_PADDING = " \t\r\n\u00a0\u200b\ufeff,;"  # commas and semicolons: a spreadsheet's empty columns
_QUOTES = "\"'\u201c\u201d\u2018\u2019"
_MEANT_AS_KEY = re.compile(r"^\S*/\S*$|crawl-data/|cc-index/|\.(gz|parquet|warc|wet|wat|zstd?)\b")


def read_list(file: IO[bytes], name: str, base_url: str) -> list[str]:
    """The distinct keys in a seekable file, in order. `name` is for messages."""
    try:
        _check_size(_unzipped(file), name)
        return parse_lines(_lines(_unzipped(file)), name, base_url)
    except GZIP_ERRORS as error:
        raise InputError(
            f"{name} is a truncated or damaged gzip file ({printable(error)}). Download the list again."
        ) from None


def _unzipped(file: IO[bytes]) -> IO[bytes]:
    file.seek(0)
    is_gzip = file.read(2) == GZIP_MAGIC
    file.seek(0)
    return open_gzip(file) if is_gzip else file


def _check_size(stream: IO[bytes], name: str) -> None:
    """A pass that keeps nothing, so that a bomb is refused before it can fill memory."""
    size = line_feeds = returns = 0
    while block := stream.read(_MAX_LINE):
        breaks = block.count(b"\n"), block.count(b"\r")
        size, line_feeds, returns = size + len(block), line_feeds + breaks[0], returns + breaks[1]
        if len(block) == _MAX_LINE and not any(breaks):
            raise InputError(f"{name} is not a list: it has a line of over 64 kB. Give one key a line.")
        if size > MAX_BYTES or max(line_feeds, returns) > MAX_LINES:
            raise InputError(
                f"{name} is past the limit of {MAX_LINES:,} lines or 2 GiB. Split it into smaller lists."
            )


def _lines(stream: IO[bytes]) -> Iterator[str]:
    head = stream.read(4)
    stream.seek(0)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    else:
        encoding = "utf-16-le" if head[1:2] == b"\0" else "utf-16-be" if head[:1] == b"\0" else "utf-8-sig"
    text = io.TextIOWrapper(stream, encoding, errors="replace")
    try:
        yield from text
    finally:
        if not text.closed:
            text.detach()


def parse_lines(lines: Iterable[str], name: str, base_url: str) -> list[str]:
    keys: dict[str, None] = {}
    origin = redact(base_url).rstrip("/") + "/"
    header_lines = directories = 0
    for number, line in enumerate(lines, 1):
        text = line.strip(_PADDING + "\x1a").strip(_QUOTES).strip()
        if not text or text[0] == "#":
            continue
        if not keys and text[0] in "<{":
            raise InputError(
                f"{name} is an error page or other document, not a list of keys: line {number} is "
                f"'{printable(text, 120)}'. Download the list again."
            )
        if "#" in text:
            text = re.split(r"\s+#", text)[0].strip(_PADDING + _QUOTES)
        key = to_key(text, origin)
        problem = "it is on another host" if "://" in key else key_problem(key.removesuffix("/"))
        if "\ufffd" in key:
            problem = "it is neither UTF-8 nor UTF-16 text"
        if key.endswith("/") and not key_problem(key + "file"):
            directories += 1
        elif not problem:
            keys[key] = None
        elif not keys and header_lines < _MAX_HEADER_LINES and not _MEANT_AS_KEY.search(text):
            header_lines += 1
        else:
            raise InputError(
                f"Line {number} of {name} is not a key: '{printable(text, 200)}': {problem}. "
                "Fix or remove the line; a list has one key a line."
            )
    if not keys:
        found = "only directories, as a segment list does" if directories else "no keys"
        raise InputError(
            f"{name} holds {found}. Get a list of files with, for example, "
            "`cc-dagster download-paths crawl CC-MAIN-2024-22 wet .`"
        )
    return list(keys)


def to_key(text: str, origin: str) -> str:
    """Strip what people put in front of a key. `origin` ends in a slash."""
    if text.startswith("crawl-data/"):
        return text
    if text.startswith(origin):
        text = unquote(text[len(origin) :])
    elif found := _COMMON_CRAWL_PREFIX.match(text):
        text = unquote(text[found.end() :])
    return text.removeprefix("./").removeprefix("/").removeprefix("common-crawl/")
