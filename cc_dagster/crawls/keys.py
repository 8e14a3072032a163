"""Keys: which are safe, and which crawl, subset and segment one belongs to."""

import re
from functools import lru_cache
from typing import NamedTuple

from cc_dagster.crawls.series import MAIN, NEWS

_OUR_FOLDERS = ("manifests", "snapshots", "documents", "pages", "corpora", "runs", ".cc-dagster")
_FORBIDDEN = re.compile(r'[\s\\:*?"<>|,;#]')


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
    found = _FORBIDDEN.search(key)
    if found:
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
    found = MAIN.crawl_and_subset_of(folder) or NEWS.crawl_and_subset_of(folder)
    return CrawlSubset(*found or ("other", "other"))


def _folder_after(marker: str, key: str) -> str | None:
    name, slash, _ = key.partition(marker)[2].partition("/")
    return name if slash else None


def segment_of(key: str) -> str | None:
    return _folder_after("/segments/", key)


def part_of(key: str) -> str | None:
    return _folder_after("/subset=", key)


def base_name(key: str) -> str:
    return key.rpartition("/")[2]


def capture_batch(key: str) -> str:
    """What a WARC file's key has in common with those of its WAT and WET files. Samples are ranked by it."""
    segment = segment_of(key)
    return key if segment is None else f"{segment}\t{base_name(key).partition('.')[0]}"
