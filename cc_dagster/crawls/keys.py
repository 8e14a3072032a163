"""Keys: which are safe, and which crawl, subset and segment one belongs to."""

import re
from functools import lru_cache
from typing import NamedTuple

_OUR_FOLDERS = ("manifests", "snapshots", "documents", ".cc-dagster")
_FORBIDDEN = re.compile(r'[\s\\:*?"<>|,;#]')
_SEGMENT_FOLDERS = {
    "warc": "warc",
    "wat": "wat",
    "wet": "wet",
    "robotstxt": "robotstxt",
    "crawldiagnostics": "non200responses",
}
_CRAWL = r"(CC-MAIN-[0-9]{4}-[0-9]{2})"
_IN_SEGMENT = re.compile(rf"crawl-data/{_CRAWL}/segments/[^/]+/({'|'.join(_SEGMENT_FOLDERS)})/")
_IN_NEWS = re.compile(r"crawl-data/CC-NEWS/([0-9]{4})/([0-9]{2})/")
_IN_INDEX = re.compile(rf"cc-index/collections/{_CRAWL}/")
_IN_TABLE = re.compile(rf"cc-index/table/cc-main/warc/crawl={_CRAWL}/")


class CrawlSubset(NamedTuple):
    """The keys that share a manifest."""

    crawl: str
    subset: str

    def __str__(self) -> str:
        return f"crawl={self.crawl}/subset={self.subset}"


def key_problem(key: str) -> str | None:
    """Why this text cannot be a key, or None. What passes stays inside any origin and destination."""
    if not key.isprintable():
        return "it holds a control character"
    if found := _FORBIDDEN.search(key):
        return f"it holds the character '{found[0]}'"
    parts = key.split("/")
    if len(parts) == 1:
        return "it has no folder; a key is a whole path such as crawl-data/CC-MAIN-2024-22/segments/..."
    if any(not part or part[-1] == "." for part in parts):  # Windows drops trailing dots
        return "it has an empty, '.' or '..' part"
    if parts[0].casefold() in _OUR_FOLDERS:
        return f"the folder '{parts[0]}' is reserved for cc-dagster's own records"
    if len(key) > 60 and (len(key) > 1024 or max(map(len, key.encode().split(b"/"))) > 255):
        return "it is too long for a file name"
    return None


def crawl_subset_of(key: str) -> CrawlSubset:
    return _crawl_subset_of_folder(key[: key.rfind("/") + 1])


@lru_cache(maxsize=4096)
def _crawl_subset_of_folder(folder: str) -> CrawlSubset:
    if found := _IN_SEGMENT.match(folder):
        return CrawlSubset(found[1], _SEGMENT_FOLDERS[found[2]])
    if found := _IN_NEWS.match(folder):
        return CrawlSubset(f"CC-NEWS-{found[1]}-{found[2]}", "warc")
    if found := _IN_INDEX.match(folder):
        return CrawlSubset(found[1], "cc-index")
    if found := _IN_TABLE.match(folder):
        return CrawlSubset(found[1], "cc-index-table")
    return CrawlSubset("other", "other")


def _folder_after(marker: str, key: str) -> str | None:
    name, slash, _ = key.partition(marker)[2].partition("/")
    return name if slash else None


def segment_of(key: str) -> str | None:
    return _folder_after("/segments/", key)


def part_of(key: str) -> str | None:
    return _folder_after("/subset=", key)


def base_name(key: str) -> str:
    return key.rpartition("/")[2]
