"""Reading lists of keys, as Common Crawl publishes them and as people keep them."""

import re
from collections.abc import Iterable
from typing import IO
from urllib.parse import unquote

from cc_dagster.core.errors import InputError
from cc_dagster.core.tables import Table, find_table
from cc_dagster.core.user_files import UserFile
from cc_dagster.core.wording import printable, redact
from cc_dagster.crawls.keys import key_problem

_MAX_HEADER_LINES = 5

_COMMON_CRAWL_PREFIX = re.compile(
    r"(?:https?://)?(?:data\.commoncrawl\.org|commoncrawl\.s3[\w.-]*\.amazonaws\.com"
    r"|s3\.amazonaws\.com/commoncrawl)/|s3[an]?://(?:commoncrawl|aws-publicdatasets)/",
    re.IGNORECASE,
)
_PADDING = " \t\r\n\u00a0\u200b\ufeff,;"  # commas and semicolons: a spreadsheet's empty columns
_QUOTES = "\"'\u201c\u201d\u2018\u2019"
_MEANT_AS_KEY = re.compile(r"^\S*/\S*$|crawl-data/|cc-index/|\.(gz|parquet|warc|wet|wat|zstd?)\b")
_S3_LISTING = re.compile(
    r"[0-9]{4}-[0-9-]{5}\s+[0-9:]{8}\s+[0-9.]+(?: Bytes?| [KMGT]iB)?\s+(.+)|(PRE\s+\S+/)$"
)
_S3_TOTALS = ("Total Objects: ", "Total Size: ")
_INDEX_LINE = re.compile(r'(\S+ [0-9]{14} )?\{.*"(warc_record_)?offset"')
_KEY_IN_CELL = re.compile(r"(crawl-data|cc-index|contrib|projects)/.*[^/]")
_KEY_COLUMNS = ("warc_filename", "filename", "file_name", "key", "path", "file_path")


class ListsRecords(InputError):
    """The list names single records. Taking its keys would download a gigabyte for each page."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} lists single records, by offset and length, and not whole files. Save it as a file and "
            "give that to `cc-dagster download`, or keep only its column of keys to get the whole files."
        )


def read_list(stream: IO[bytes], name: str, base_url: str) -> list[str]:
    """The distinct keys in a list that an origin publishes, in order. `name` is for messages."""
    file = UserFile(stream, name, "utf-8-sig")
    file.check_limits()
    return read_keys(file, base_url)


def read_keys(file: UserFile, base_url: str) -> list[str]:
    table = find_key_table(file, base_url)
    if table is None:
        return parse_lines(enumerate(file.lines(), 1), file.name, base_url)
    if any("offset" in name for name in table.header):
        raise ListsRecords(file.name)
    if sum(cell.isdecimal() for cell in table.first_row) > 1 + sum("size" in name for name in table.header):
        raise InputError(
            f"The numbers in {file.name} may be the offsets and lengths of single records. If they are, give "
            "them the headers warc_record_offset and warc_record_length. To download the whole files, keep "
            "only the column of keys."
        )
    cells = table.rows(key_column(table, base_url))
    return parse_lines(((number, cell) for number, (cell,) in cells), file.name, base_url, most_headers=0)


def find_key_table(file: UserFile, base_url: str) -> Table | None:
    return find_table(file, lambda cell: _holds_key(cell, base_url))


def key_column(table: Table, base_url: str) -> int:
    found = [position for position, cell in enumerate(table.first_row) if _holds_key(cell, base_url)]
    named = table.column_named(*_KEY_COLUMNS)
    if len(found) == 1 and named not in found:
        return found[0]
    if named is None:
        raise InputError(
            f"{table.file.name} has {'several columns' if found else 'no column'} of keys. Give the one to "
            "download the header warc_filename."
        )
    return named


def _holds_key(cell: str, base_url: str) -> bool:
    key = to_key(cell.strip(_PADDING + _QUOTES), redact(base_url).rstrip("/") + "/")
    return bool(_KEY_IN_CELL.fullmatch(key)) and not key_problem(key)


def parse_lines(
    lines: Iterable[tuple[int, str]], name: str, base_url: str, most_headers: int = _MAX_HEADER_LINES
) -> list[str]:
    keys: dict[str, None] = {}
    origin = redact(base_url).rstrip("/") + "/"
    header_lines = directories = 0
    for number, line in lines:
        text = line.strip(_PADDING + "\x1a").strip(_QUOTES).strip()
        if not text or text[0] == "#" or text.startswith(_S3_TOTALS):
            continue
        if not keys and _INDEX_LINE.match(text):
            raise ListsRecords(name)
        listed = _S3_LISTING.match(text) if " " in text else None
        if listed:
            if listed[2] or "/" not in listed[1]:
                raise InputError(
                    f"Line {number} of {name} comes from `aws s3 ls` without --recursive, so its names "
                    "have no folders. List them again with `aws s3 ls --recursive`."
                )
            text = listed[1]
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
        elif not keys and header_lines < most_headers and not _MEANT_AS_KEY.search(text):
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
    found = _COMMON_CRAWL_PREFIX.match(text)
    if text.startswith(origin):
        text = unquote(text[len(origin) :])
    elif found:
        text = unquote(text[found.end() :])
    return text.removeprefix("./").removeprefix("/").removeprefix("common-crawl/")
