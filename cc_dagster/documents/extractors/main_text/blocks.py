"""What a page is cut into: blocks of text, and the parts of the page that hold them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal, NamedTuple

# The bits of a run's style.
BOLD = 1
ITALIC = 2
CODE = 4
LINK = 8
CONTROL = 16  # a button or a form's label
KEEPS_LINES = 32

LINE_BREAK = "\0"  # stands for <br> within a run, as no parsed text has this character
HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")

_SPACES = re.compile(r"[ \t\n\r\f]+")
_AROUND_A_BREAK = re.compile(r"(?<![ \xa0])[ \xa0]*+\0[ \0]*+")
_UNSEEN = re.compile("[\x01-\x08\x0b\x0e-\x1f\x7f\xad\u200b\ufeff\ufffe\uffff]")


class Run(NamedTuple):
    """Text in one style, with its spaces as the page's source has them."""

    text: str
    style: int
    tex: str = ""  # where the text is a formula whose source the page gives


@dataclass(eq=False, slots=True)
class Part:
    """An element that stands on lines of its own. It holds the page's blocks from `start` up to `end`."""

    tag: str
    parent: "Part | None"
    start: int
    end: int = 0
    id: str = ""
    classes: str = ""
    role: str = ""
    itemprop: str = ""
    is_hidden: bool = False
    number: int | None = None  # of an item in an ordered list, and of the next item in the list itself

    @property
    def numbers(self) -> range:
        """The numbers of its blocks."""
        return range(self.start, self.end)

    def lineage(self) -> Iterator["Part"]:
        """This part, and those around it from the nearest on."""
        part: Part | None = self
        while part:
            yield part
            part = part.parent


@dataclass(eq=False, slots=True)
class Block:
    """A paragraph, a heading, a listing of code or a table's row. It is kept or dropped as a whole."""

    kind: Literal["text", "heading", "code", "row"]
    part: Part
    text: str
    runs: Sequence[Run] = ()
    cells: Sequence[Sequence[Run]] = ()
    level: int = 0  # of a heading
    language: str = ""  # of code
    size: int = 0  # its characters, without spaces
    linked: int = 0  # how many of those are in links and controls

    @property
    def unlinked(self) -> int:
        return self.size - self.linked

    @property
    def table(self) -> Part | None:
        """The table whose row it is."""
        return (
            next(part for part in self.part.lineage() if part.tag == "table") if self.kind == "row" else None
        )

    @property
    def has_button(self) -> bool:
        return bool(self.linked) and any(run.style & CONTROL for run in self.runs)

    def is_prose(self, least: int) -> bool:
        """Whether it has at least so many characters, is no heading, and is not mostly links."""
        return self.size >= least and self.linked <= self.unlinked and self.kind != "heading"


@dataclass(slots=True)
class Page:
    """All that a page shows, in order. A part comes before the parts within it."""

    blocks: list[Block] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    is_forum: bool = False


def totals(values: Iterable[int]) -> Callable[[Part], int]:
    """From a value for each block of a page, a function that sums them over a part at no further cost."""
    sums = [0, *accumulate(values)]
    return lambda part: sums[part.end] - sums[part.start]


def shown(text: str) -> str:
    """The text of runs as a browser lays it out. Spaces that do not break still indent a line."""
    text = _SPACES.sub(" ", without_unseen(text))
    if LINE_BREAK in text:
        text = _AROUND_A_BREAK.sub("\n", text)
        return text.lstrip(" \n").replace("\xa0", " ").rstrip()
    return text.replace("\xa0", " ").strip()


def without_unseen(text: str) -> str:
    """Drops control characters, and the marks that only say where a word may break."""
    return text if text.isprintable() else _UNSEEN.sub("", text)


def size_of(text: str) -> int:
    return sum(map(len, text.split()))
