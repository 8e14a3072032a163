"""Texts that name several crawls: `A,B`, `A..B` and `last:N`."""

import re
from collections.abc import Collection, Sequence

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.crawls.ids import SHIPPED_CRAWLS, parse_crawl
from cc_dagster.crawls.series import MAIN, NEWS, series_of

_LAST = re.compile(rf"({NEWS.name}-)?LAST:(.*)")


def names_several(text: str) -> bool:
    """Judged by its form, so that a script sees the same output however many crawls there are."""
    return "," in text or ".." in text or bool(_LAST.fullmatch(text.strip().upper()))


def needs_catalog(text: str) -> bool:
    return any(
        series_of(term).is_in_catalog and (names_several(term) or term == "LATEST") for term in _terms(text)
    )


def expand_crawls(text: str, known: Sequence[str]) -> list[str]:
    """Each crawl once, in the order given, and oldest first within a range. `known` is the catalog's."""
    return list(dict.fromkeys(crawl for term in _terms(text) for crawl in _expand(term, known)))


def _terms(text: str) -> list[str]:
    return [term.strip().upper() for term in text.split(",") if term.strip()] or [text]


def _expand(term: str, known: Sequence[str]) -> Sequence[str]:
    last = _LAST.fullmatch(term)
    if last:
        if not re.fullmatch(r"0*[1-9][0-9]{0,5}", last[2]):
            raise InputError(f"last: needs a number of crawls, such as last:6, not '{printable(last[2])}'.")
        return (NEWS if last[1] else MAIN).crawls(known)[-int(last[2]) :]
    if ".." not in term:
        return [_one(term, known)]
    ends = term.split("..")
    if len(ends) != 2 or not all(ends):
        raise InputError(f"'{printable(term)}' is not a range. Write FIRST..LAST, where LAST may be latest.")
    first, final = (_one(end, known) for end in ends)
    if series_of(first) is not series_of(final):
        raise InputError(f"A range cannot run from {first} to {final}. Give two crawls or two news months.")
    if first > final:
        raise InputError(f"{first} is later than {final}. Write {final}..{first}.")
    # An end that the catalog lacks is tried all the same: it may be new.
    return sorted({first, final, *(each for each in series_of(first).crawls(known) if first < each < final)})


def _one(term: str, known: Sequence[str]) -> str:
    return known[-1] if term.strip() == "LATEST" else parse_crawl(term, known)


def among_held(term: str, held: Collection[str]) -> set[str]:
    """Those of the held crawls that one term names. `latest` and `last:N` count among these too."""
    known = sorted(crawl for crawl in held if series_of(crawl).is_in_catalog)
    if "latest" in term.lower() and not known:
        return set()
    first, _, last = term.strip().upper().partition("..")
    if last == "LATEST" and parse_crawl(first, SHIPPED_CRAWLS) > known[-1]:
        return set()
    return set(expand_crawls(term, known or SHIPPED_CRAWLS)).intersection(held)
