"""Reading a user's list of domains, URLs or exclusions, and saying what became of each other line."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from cc_dagster.core.concurrency import stop_check
from cc_dagster.core.errors import InputError
from cc_dagster.core.user_files import FileLike, open_user_file
from cc_dagster.core.wording import as_written, plural
from cc_dagster.crawls.list_layouts import Cell, cells_of, is_header, is_like_a_url, is_place
from cc_dagster.crawls.place_names import (
    HOST,
    PADDING,
    Place,
    is_ending,
    read_domain,
    read_exclusion,
    read_listed_url,
    read_top_level,
)
from cc_dagster.crawls.surt import host_name, reverse_labels, split_url

MOST_NAMED = 20

_MOST_TITLES = 5
_BETWEEN_PLACES = re.compile(r"[\s,;|]+")
_BEFORE_ANOTHER_URL = re.compile(
    r"[,;|](?=[\"'<]?(?:https?://|urn:uuid:|(?:[\w*-]+\.)+[a-z]{2,}/))", re.IGNORECASE
)
_HOME_PAGE = re.compile(r"[^)]*\)/")


@dataclass(frozen=True)
class ListKind:
    """What a list is for. A lost exclusion leaks a page, so only the other kinds forgive a few bad lines."""

    noun: str
    read: Callable[[str], list[Place]]


DOMAINS = ListKind("domain", read_domain)
URLS = ListKind("URL", read_listed_url)
EXCLUSIONS = ListKind("exclusion", read_exclusion)


class Listed(NamedTuple):
    """One domain, URL or id in a list, with every place that it can mean."""

    line: int
    text: str
    places: list[Place]


class PlaceList:
    """Iterate over it once. After that, `name` is the file's, and `notices` has what the user should hear.

    Raises InputError for a file that cannot be read, and for lines that cannot.
    """

    def __init__(self, given: FileLike, kind: ListKind) -> None:
        self.name = ""
        self.notices: list[str] = []
        self._given = given
        self._kind = kind
        self._count = 0
        self._titles: list[Cell] = []
        self._headers: set[str] = set()
        self._unreadable = _Examples()
        self._endings = _Examples()
        self._shared_domains = _Examples()
        self._home_pages = _Examples()

    def __iter__(self) -> Iterator[Listed]:
        check = stop_check()
        with open_user_file(self._given, "Name a local file with one domain or URL a line.") as file:
            self.name = file.name
            for cell in cells_of(file, self.notices.append, prefers_domains=self._kind is DOMAINS):
                check()
                try:
                    listed = self._read(cell)
                except ValueError as problem:
                    if not cell.problem and " " not in cell.text and is_like_a_url(cell.text):
                        file.require_sure(cell.line, cell.text.strip(PADDING))
                    self._set_aside(cell._replace(problem=str(problem)))
                else:
                    for each in () if cell.text.isascii() else listed:
                        file.require_sure(cell.line, each.text.strip(PADDING))
                    self._count += len(listed)
                    yield from listed
        self._conclude()

    def _read(self, cell: Cell) -> list[Listed]:
        if cell.problem:
            raise ValueError(cell.problem)
        if self._kind is not URLS and HOST.fullmatch(cell.text) and not cell.text.startswith("www"):
            listed = [Listed(cell.line, cell.text, [Place("domain", reverse_labels(cell.text))])]  # the usual
        else:
            listed = self._read_ending(cell) or self._read_words(cell)
        if self._kind is EXCLUSIONS:
            for each in listed:
                self._note_reach(each)
        return listed

    def _read_ending(self, cell: Cell) -> list[Listed]:
        """A bare word at the top is a title, since id and site are endings too. NA is R's empty cell."""
        word = cell.text.strip(PADDING)
        is_title = not self._count or word.lower() in self._headers or word == "NA"
        if self._kind is not EXCLUSIONS or "/" in word or (is_title and not word.startswith(("*.", "."))):
            return []
        places = read_top_level(word)
        return [Listed(cell.line, word, places)] if places else []

    def _read_words(self, cell: Cell) -> list[Listed]:
        words = _words_in(cell.text)
        listed = [Listed(cell.line, word, self._kind.read(word)) for word in words]
        if not listed:
            raise ValueError("it has no host name such as example.org")
        other_cuts = list(cell.other_cuts)
        if len(words) > 1 and "/" in words[0] and "\t" not in cell.text and cell.text.count("://") < 2:
            other_cuts.append(re.sub(r"\s", "%20", cell.text))  # one URL with spaces or commas
        elif len(words) > 1:
            other_cuts += [word for word in cell.text.split() if word not in words]
        for text in other_cuts:
            with contextlib.suppress(ValueError):
                listed[0].places.extend(self._kind.read(text))
        return listed

    def _note_reach(self, listed: Listed) -> None:
        """These reach much further, or much less far, than their writer may think."""
        kind, key = listed.places[0]
        is_short = key.count(",") == 1 or listed.text.startswith("*.")  # a look-up for each line is slow
        if kind == "domain" and "," not in key:
            self._endings.add(f".{key} (line {listed.line})")
        elif kind == "domain" and is_short and is_ending(host_name(key)):
            self._shared_domains.add(f".{host_name(key)} (line {listed.line})")
        elif kind == "url" and _HOME_PAGE.fullmatch(key):
            self._home_pages.add(f"line {listed.line}")

    def _set_aside(self, cell: Cell) -> None:
        text = cell.text.strip(PADDING)
        if is_header(text) and (not self._count or text.lower() in self._headers):
            self._headers.add(text.lower())
            if not read_top_level(text):
                return
        elif (
            self._count
            or self._unreadable.count
            or len(self._titles) == _MOST_TITLES
            or not _may_be_title(cell)
        ):
            self._refuse(cell)
            return
        if not self._count:
            self._titles.append(cell)

    def _refuse(self, cell: Cell) -> None:
        self._unreadable.add(
            f"Line {cell.line} of {self.name} is not a domain or a URL: "
            f"'{as_written(cell.text, 200)}': {cell.problem}."
        )
        is_hopeless = self._kind is EXCLUSIONS or self._unreadable.count > max(self._count, 1000)
        if is_hopeless and self._unreadable.count > MOST_NAMED:
            raise self._error("There are more.")

    def _conclude(self) -> None:
        if not self._count and not self._headers and not self._unreadable.count:
            for title in self._titles:
                hint = f"; to name that ending, write *.{title.text}" if read_top_level(title.text) else ""
                self._refuse(
                    title._replace(problem=title.problem + (hint if self._kind is EXCLUSIONS else ""))
                )
        bad = self._unreadable
        is_few = bad.count <= min(self._count, max(MOST_NAMED, self._count // 100))
        if bad.count and (self._kind is EXCLUSIONS or not is_few):
            raise self._error(f"There are {bad.unnamed:,} more." if bad.unnamed else "")
        if not self._count and self._kind is not EXCLUSIONS:
            example = "example.org" if self._kind is DOMAINS else "https://example.org/about"
            raise InputError(f"{self.name} holds no {self._kind.noun}s. Write one a line, such as {example}.")
        self.notices[:0] = map(self._title_notice, self._titles)
        if bad.count:
            self.notices.append(f"Skipped {plural(bad.count, 'unreadable line')}. {' '.join(bad.named)}")
        if not self._count:
            self.notices.append(f"{self.name} names no domain and no page, so nothing is left out by it.")
        for endings in (self._endings, self._shared_domains):
            if endings.count:
                self.notices.append(f"{self.name} leaves out every host under {endings}.")
        if self._home_pages.count:
            self.notices.append(
                f"In {self.name}, a URL without a path leaves out only that home page ({self._home_pages}). "
                "For the whole site, write its bare name, such as example.org."
            )

    def _title_notice(self, title: Cell) -> str:
        text = as_written(title.text, 80)
        is_ending = self._kind is EXCLUSIONS and read_top_level(title.text)
        hint = f" To leave out every host with that ending, write *.{text}." if is_ending else ""
        return f"Line {title.line} of {self.name}, '{text}', was skipped as a title.{hint}"

    def _error(self, more: str) -> InputError:
        them = (
            "the line, or put # in front of it" if self._unreadable.count == 1 else "them, or put # in front"
        )
        return InputError(" ".join(filter(None, [*self._unreadable.named, more, f"Fix {them}."])))


class _Examples:
    """Counts any number of texts, and keeps the first few."""

    def __init__(self) -> None:
        self.named: list[str] = []
        self.count = 0

    def add(self, text: str) -> None:
        self.count += 1
        if self.count <= MOST_NAMED:
            self.named.append(text)

    @property
    def unnamed(self) -> int:
        return self.count - len(self.named)

    def __str__(self) -> str:
        return ", ".join(self.named) + (f" and {self.unnamed:,} more" if self.unnamed else "")


def _may_be_title(cell: Cell) -> bool:
    if cell.text.startswith(("<", "{", "||", "@@")) or cell.is_row:
        return False
    return not is_like_a_url(cell.text) and not any(map(is_place, _BETWEEN_PLACES.split(cell.text)))


def _words_in(text: str) -> list[str]:
    """The places that a line names. A comma in a URL is the URL's own, unless another URL follows it."""
    words = []
    for word in text.split():
        for part in _BEFORE_ANOTHER_URL.split(word):
            words += [part] if "/" in part or "?" in part else _BETWEEN_PLACES.split(part)
    words = [word for word in words if word.strip(PADDING + "|")]
    for before, word in pairwise(words):
        if "/" in before and "/" not in word and not _is_sure_place(word):
            raise ValueError("it holds a space, which a URL writes as %20")
    return words


def _is_sure_place(word: str) -> bool:
    """The end of a URL with a space in it, such as `report.pdf`, has the form of a domain too."""
    if not is_place(word):
        return False
    host = split_url(word.strip(PADDING))[0]
    ending = host.rpartition(".")[2].lower()
    return "." not in host or ending in ("example", "test", "onion") or bool(read_top_level(ending))
