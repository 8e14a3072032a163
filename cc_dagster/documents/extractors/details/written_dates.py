"""Reading a date as people write it. Babel knows each language's months, and its order of day and month."""

import re
from collections.abc import Iterator
from datetime import date
from functools import cache, lru_cache

from babel import Locale, UnknownLocaleError

_COMMON_LANGUAGES = "en ar bg cs da de el es fi fr he hi hr hu id it nb nl pl pt ro ru sk sv tr uk".split()
_MONTH = r"(?P<name>[^\s\d.,/|:()-]{3,15})\.?"
_DAY = r"(?<!\d)(?P<day>\d{1,2})(?:st|nd|rd|th|er|º|\.)?"
_YEAR = r"(?P<year>\d{4})(?!\d)"
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"(?<![\d.]){_YEAR}(?P<sign>[-/]|\. ?)(?P<month>\d\d?)(?P=sign)(?P<day>\d\d?)(?!\d)",
        rf"{_YEAR} ?[年년] ?(?P<month>\d\d?) ?[月월] ?(?P<day>\d\d?) ?[日일]",
        r"^(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?:$|T|\d{4,6}$)",
        rf"{_DAY} tháng (?P<month>\d\d?),? (?:năm )?{_YEAR}",
        rf"{_DAY}[ /-]?(?:de |of )?{_MONTH},?[ /-](?:del? )?{_YEAR}",
        rf"(?<![^\s\d.,/|:(-]){_MONTH} {_DAY}(?:, ?| ){_YEAR}",
        rf"{_YEAR}\.? {_MONTH} {_DAY}(?![\d:]|,? \d{{4}})",
        rf"(?<![\d.])(?P<first>\d\d?)(?P<sign>[-/]|\. ?)(?P<second>\d\d?)(?P=sign){_YEAR}",
        r"(?<![\d./])(?P<first>\d\d|\d(?=/))(?P<sign>[./])(?P<second>\d\d|\d(?=/))(?P=sign)(?P<year>\d\d)(?![./]?\d)",
    )
]


def dates_in(text: str, language: str) -> Iterator[tuple[int, date]]:
    """Each sure date with its position, in order. `language` is the page's tag, such as `en-US`, or empty."""
    matches = sorted(
        (found for form in _FORMS for found in form.finditer(text)), key=lambda found: found.start()
    )
    for found in matches:
        fields = found.groupdict()
        year = int(fields["year"]) + 2000 * (len(fields["year"]) == 2)
        if "first" in fields:
            day, month = _day_and_month(int(fields["first"]), int(fields["second"]), fields["sign"], language)
        else:
            day = int(fields["day"])
            month = _month_named(fields["name"], language) if "name" in fields else int(fields["month"])
        try:
            yield found.start(), date(year, month, day)
        except ValueError:
            continue


def _day_and_month(first: int, second: int, sign: str, language: str) -> tuple[int, int]:
    """Zeros where neither the numbers nor the language tell. English tells only with its country."""
    if first > 12 or first == second:
        return first, second
    if second > 12:
        return second, first
    locale = _locale(language)
    pattern = locale.date_formats["short"].pattern if locale and str(locale) != "en" else ""
    if pattern.startswith("M"):
        return second, first
    return (first, second) if pattern.startswith("d") or sign.startswith(".") else (0, 0)


def _month_named(name: str, language: str) -> int:
    """0 if it is no month, or another in each language that has it."""
    name = name.casefold()
    locale = _locale(language)
    if locale and name in _months(locale):
        return _months(locale)[name]
    months = {_months(_locale(each)).get(name) for each in _COMMON_LANGUAGES} - {None}
    return _months(_locale("en")).get(name) or (months.pop() or 0 if len(months) == 1 else 0)


@cache
def _months(locale: Locale) -> dict[str, int]:
    """By each full name and abbreviation, and by their first three or four letters where those are clear."""
    names = {
        name.casefold().rstrip(".").removeprefix("de "): number
        for context in ("format", "stand-alone")
        for width in ("wide", "abbreviated")
        for number, name in locale.months[context][width].items()
    }
    starts = {(name[:length], number) for name, number in names.items() for length in (3, 4)}
    clear = {start: number for start, number in starts if sum(start == other for other, _ in starts) == 1}
    return clear | names


@lru_cache(256)
def _locale(language: str) -> Locale | None:
    tag = language.strip().replace("_", "-")
    for each in (tag, tag.partition("-")[0]):
        try:
            return Locale.parse(each, sep="-")
        except (ValueError, UnknownLocaleError):
            continue
    return None
