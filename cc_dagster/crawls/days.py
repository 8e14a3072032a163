"""Choosing news files by the time in their names."""

import contextlib
import re
from collections.abc import Sequence
from datetime import date

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable

NEW = "new"

_BEGUN = re.compile(r"/CC-NEWS-([0-9]{14})-[^/]*$")
_DAY = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_DAYS = re.compile(rf"last:([1-9][0-9]{{0,4}})|({_DAY})(?:\.\.({_DAY}))?")


class NoFileOfDays(InputError):
    """A month has no file of the chosen days. Among several months, it is skipped."""


def is_all_news(crawl: str) -> bool:
    return crawl.strip().upper() == "CC-NEWS"


def is_last_days(days: str | None) -> bool:
    return bool(days and days.startswith("last:"))


def day_of(key: str) -> str:
    """The day on which a news file was begun, as in 2025-01-03."""
    return _dashed(_times_begun([key])[key])


def month_of(day: str) -> str:
    return f"CC-NEWS-{day[:7]}"


def parse_days(days: str) -> int | tuple[str, str]:
    """A number of days, or the first and the last day as YYYYMMDD."""
    found = _DAYS.fullmatch(days.strip().lower())
    if found and found[1]:
        return int(found[1])
    with contextlib.suppress(ValueError):
        if found:
            first = date.fromisoformat(found[2])
            last = date.fromisoformat(found[3] or found[2])
            if first <= last:
                return first.isoformat().replace("-", ""), last.isoformat().replace("-", "")
    raise InputError(
        "days must be `new`, last:N, a day or FIRST..LAST, such as 2025-01-03..2025-01-09, "
        f"not '{printable(days)}'."
    )


def keep_days(keys: Sequence[str], days: str) -> list[str]:
    """The files begun on these days, and the one that was still being written when the first day began."""
    begun = _times_begun(keys)
    present = sorted({time[:8] for time in begun.values()})
    wanted = parse_days(days)
    first, last = (present[-wanted:][0], present[-1]) if isinstance(wanted, int) else wanted
    if not any(first <= day <= last for day in present):
        raise NoFileOfDays(
            f"This list has no file of {printable(days)}. Choose days from {_dashed(present[0])} to "
            f"{_dashed(present[-1])}, or the news month that holds yours."
        )
    start = max((time for time in begun.values() if time <= f"{first}000000"), default=first)
    return [key for key in keys if start <= begun[key] and begun[key][:8] <= last]


def keep_since(keys: Sequence[str], day: str) -> list[str]:
    """The files of this day and of all later ones."""
    return keep_days(keys, f"{day}..{max(day, *map(day_of, keys))}")


def _times_begun(keys: Sequence[str]) -> dict[str, str]:
    begun = {found.string: found[1] for found in map(_BEGUN.search, keys) if found}
    if len(begun) < len(keys) or not begun:
        raise InputError("Only news files have a day in their names. Leave days out of the selection.")
    return begun


def _dashed(day: str) -> str:
    return f"{day[:4]}-{day[4:6]}-{day[6:8]}"
