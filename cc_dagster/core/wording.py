"""Wording of sizes, times and untrusted text for terminals, logs and manifests."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import humanize
from rich import filesize

_LONGEST_DURATION = 1e10  # estimates from a trickle of bytes would overflow a timedelta
_MOST_NAMES = 12
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_URL_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]*")


def redact(text: str) -> str:
    """Drop the user, password and query (where signatures travel) from every URL in the text."""
    return _URL_QUERY.sub(r"\1", _URL_CREDENTIALS.sub("", text))


def printable(text: object, limit: int = 300) -> str:
    """One short line with no control characters and no URL credentials."""
    return as_written(redact(str(text)[:10_000]), limit)


def as_written(text: str, limit: int = 300) -> str:
    """Like `printable`, for the URL of a crawled page, which needs its query to be recognized."""
    line = " ".join(_URL_CREDENTIALS.sub("", text[:10_000]).split())
    escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[:limit])
    return escaped + ("..." if len(line) > limit else "")


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that starts with a space, or nothing unless a choice is a near miss."""
    return "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(word, list(choices), n=1))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def grouped_by_reason(reasons: Mapping[str, str]) -> str:
    """Gives each reason once, after the names that it applies to."""
    names: dict[str, list[str]] = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(name)
    return " ".join(f"{some_names(found)}: {reason}" for reason, found in names.items())


def human_size(size: float) -> str:
    return filesize.decimal(int(size))


def human_duration(seconds: float) -> str:
    return humanize.naturaldelta(min(max(seconds, 1), _LONGEST_DURATION), months=False)


def human_cpu_time(seconds: float) -> str:
    """In hours however many, since they are shared among cores."""
    return f"{seconds / 3600:,.1f} hours" if seconds >= 3600 else human_duration(seconds)


def describe_failures(failures: dict[str, str], noun: str, total: int) -> str:
    examples = "; ".join(f"{key}: {error}" for key, error in list(failures.items())[:3])
    more = f"; and {len(failures) - 3:,} more" if len(failures) > 3 else ""
    return f"{len(failures):,} of {plural(total, noun)} failed. {examples}{more}."
