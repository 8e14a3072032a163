"""URLs that the index files under another key than ours, or under one key though they differ."""

import re
from urllib.parse import quote, unquote

from cc_dagster.crawls.surt import split_url

_ESCAPES_PAST_ASCII = re.compile(r"(?:%[89a-f][0-9a-f])+")


def escaped_twice(key: str) -> str:
    """The key as crawls before CC-MAIN-2025-05 have it: an escape that is not UTF-8 is escaped again."""

    def again(escapes: re.Match[str]) -> str:
        text = unquote(escapes[0], errors="backslashreplace").replace("\\x", "%")
        return quote(text).lower()

    return _ESCAPES_PAST_ASCII.sub(again, key)


def differ_in_case(url: str, other: str) -> bool:
    """Of two URLs with one key, whether a part of the path or an argument differs only in letter case."""
    try:
        own, others = _parts(url), _parts(other)
    except ValueError:
        return False
    return not {part.lower() for part in own - others}.isdisjoint(part.lower() for part in others - own)


def _parts(url: str) -> set[str]:
    _, _, path, query = split_url(url)
    segments = (f"/{number} {name}" for number, name in enumerate(filter(None, path.split("/"))))
    return {unquote(part, errors="surrogateescape") for part in (*segments, *query.split("&"))}
