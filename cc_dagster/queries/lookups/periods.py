"""The year, month or day of `get --at`, and how near to it the captures of a crawl can be."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable

_DATE = re.compile(r"([0-9]{4})(?:[-/]([0-9]{1,2})(?:[-/]([0-9]{1,2}))?)?|([0-9]{4})([0-9]{2})([0-9]{2})?")

# How many days before and after the week of its name a crawl's captures can lie. By the catalog, those from
# 2015 on keep within 18 and 14 days, and the earlier ones within 23 and 60.
_REACH = 21, 16
_REACH_BEFORE_2015 = 25, 62


class Period(NamedTuple):
    """The time from `start` up to `end`."""

    start: datetime
    end: datetime

    @classmethod
    def read(cls, text: str) -> Self:
        """Raises InputError unless the text is a year, a month or a day. Days are those of UTC."""
        found = _DATE.fullmatch(text.strip())
        numbers = [int(number) for number in found.groups() if number] if found else []
        try:
            year, month, day = [*numbers, 1, 1][:3]
            start = datetime(year, month, day, tzinfo=UTC)
            if len(numbers) == 3:
                return cls(start, start + timedelta(days=1))
            years, months = divmod(month, 12) if len(numbers) == 2 else (1, 0)
            return cls(start, datetime(year + years, months + 1, 1, tzinfo=UTC))
        except (ValueError, OverflowError):
            raise InputError(
                f"'{printable(text)}' is not a year, a month or a day. Write --at like 2021, 2021-06 or "
                "2021-06-30."
            ) from None

    @classmethod
    def of_crawl(cls, crawl: str) -> Self:
        """A period that holds all of a crawl's captures."""
        year = min(max(int(crawl[8:12]), 2000), 9000)  # a mistyped one must not overflow
        week = datetime(year, 1, 1, tzinfo=UTC) + timedelta(weeks=int(crawl[13:]) - 1)
        before, after = _REACH if week.year >= 2015 else _REACH_BEFORE_2015
        return cls(week - timedelta(days=before), week + timedelta(days=after))

    def distance_to(self, other: "Period") -> tuple[timedelta, timedelta]:
        """The gap between the two, which is 0 if they overlap, and then the gap between their middles."""
        gap = max(timedelta(0), other.start - self.end, self.start - other.end)
        return gap, abs((other.start - self.start) + (other.end - self.end)) / 2
