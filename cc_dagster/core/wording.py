"""Wording of sizes, times and untrusted text for terminals, logs and manifests."""

import difflib
import re
from collections.abc import Iterable

_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_URL_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]*")


def redact(text: str) -> str:
    """Drop the user, password and query (where signatures travel) from every URL in the text."""
    return _URL_QUERY.sub(r"\1", _URL_CREDENTIALS.sub("", text))


def printable(text: object, limit: int = 300) -> str:
    """One short line with no control characters and no URL credentials."""
    line = " ".join(redact(str(text)[:10_000]).split())
    escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[:limit])
    return escaped + ("..." if len(line) > limit else "")


def nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word, list(choices), n=1, cutoff=0)[0]


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def human_size(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} B"


def human_duration(seconds: float) -> str:
    for unit, scale in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * scale:
            return f"{seconds / scale:,.0f} {unit}"
    return f"{seconds:.1f} s" if 0 < seconds < 1 else f"{seconds:.0f} s"


def describe_failures(failures: dict[str, str], noun: str, total: int) -> str:
    examples = "; ".join(f"{key}: {error}" for key, error in list(failures.items())[:3])
    more = f"; and {len(failures) - 3:,} more" if len(failures) > 3 else ""
    return f"{len(failures):,} of {plural(total, noun)} failed. {examples}{more}."
