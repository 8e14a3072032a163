"""Which lines of a page are its site's menus and footers, given how its host's pages share them.

A shared line goes, unless it is part of a passage of running text. That may be an article which the site
serves at two URLs, so it stays in one of the pages that have it, which is called its owner.
Lock files are rebuilt with these rules, so raise the number in `RULES` with any change to the result.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

RULES = "lines2"

# Lengths are in bytes of UTF-8, which are fairer to Chinese than characters are.
_PARAGRAPH = 80
_PASSAGE = 200
_LONG_PASSAGE = 1500
_LINE_OF_VERSE = 30  # on average; the entries of a menu are shorter
_MANY_PAGES = 5
_WORD = re.compile(r"\w")
_SENTENCE_ENDS = (".", "!", "?", "\u3002", "\u0964")


class Sharing(NamedTuple):
    """How one line is shared. Lines that the very same pages have are in one `group`."""

    pages: int
    group: int
    is_owner: bool


class _Line(NamedTuple):
    number: int
    size: int
    ends_a_sentence: bool
    sharing: Sharing | None


def distinct_lines(text: str) -> list[str]:
    """The lines that are compared. One without a word, such as `}`, says nothing about its site."""
    return [line for line in dict.fromkeys(map(str.strip, text.split("\n"))) if _WORD.search(line)]


def lines_to_cut(text: str, shared: Mapping[str, Sharing], host_pages: int) -> list[int]:
    """The numbers of the lines, from 0. `shared` has those of `distinct_lines` that another page has too."""
    texts = [line.strip() for line in text.split("\n")]
    is_cut = {number: line in shared for number, line in enumerate(texts) if _WORD.search(line)}
    if any(sharing.is_owner for sharing in shared.values()):
        lines = [_described(number, texts[number], shared) for number in is_cut]
        is_cut.update((line.number, False) for line in _passages(lines, host_pages))
    cut = [number for number in is_cut if is_cut[number]]
    return _with_wordless_lines(texts, is_cut) if cut and len(is_cut) < len(texts) else cut


def without_lines(text: str, numbers: Collection[int]) -> str:
    cut = set(numbers)
    return "\n".join(line for number, line in enumerate(text.split("\n")) if number not in cut)


def _described(number: int, line: str, shared: Mapping[str, Sharing]) -> _Line:
    return _Line(number, len(line.encode()), line.endswith(_SENTENCE_ENDS), shared.get(line))


def _passages(lines: Sequence[_Line], host_pages: int) -> Iterator[_Line]:
    own_text = _in_paragraphs([line.size for line in lines if not line.sharing])
    positions = defaultdict(list)
    for position, line in enumerate(lines):
        if line.sharing and line.sharing.is_owner:
            positions[line.sharing].append(position)
    for sharing, group in positions.items():
        is_widespread = sharing.pages >= _MANY_PAGES and sharing.pages * 2 > host_pages
        if is_widespread and own_text:
            continue
        if sharing.pages < host_pages and not is_widespread:
            yield from _as_a_whole(lines, group)
            continue
        runs = itertools.groupby(enumerate(group), lambda pair: pair[1] - pair[0])
        found = [
            line for _, run in runs for line in _apart_from_menus([lines[position] for _, position in run])
        ]
        # Beside a much longer text of the page's own, it is a legal notice or the like.
        if _in_paragraphs([line.size for line in found]) >= min(own_text // 2, _LONG_PASSAGE):
            yield from found


def _as_a_whole(lines: Sequence[_Line], group: Sequence[int]) -> Iterator[_Line]:
    """The host has pages without these lines, so the site's menus are not among them."""
    sizes = [lines[position].size for position in group]
    if sum(sizes) < max(_PASSAGE, _LINE_OF_VERSE * len(sizes)) and _in_paragraphs(sizes) < _PASSAGE:
        return
    yield from (lines[position] for position in group)
    for before, after in itertools.pairwise(group):
        if after - before == 2 and lines[before + 1].size < _PARAGRAPH:  # a heading such as "Results"
            yield lines[before + 1]


def _apart_from_menus(run: Sequence[_Line]) -> Sequence[_Line]:
    """Nearly every page has these neighbouring lines, so only their shape tells a passage from a menu."""
    paragraphs = [position for position, line in enumerate(run) if line.size >= _PARAGRAPH]
    if not paragraphs:
        return []
    start = paragraphs[0]
    end = paragraphs[-1] + 1
    sizes = [line.size for line in run[start:end]]
    if _in_paragraphs(sizes) < max(_PASSAGE, sum(sizes) * 2 // 3):
        return [line for line in run if line.size >= _PASSAGE]
    while start and run[start - 1].ends_a_sentence:
        start -= 1
    while end < len(run) and run[end].ends_a_sentence:
        end += 1
    return run[max(start - 1, 0) : end]  # with its headline


def _in_paragraphs(sizes: Sequence[int]) -> int:
    return sum(size for size in sizes if size >= _PARAGRAPH)


def _with_wordless_lines(texts: Sequence[str], is_cut: Mapping[int, bool]) -> list[int]:
    """Symbols stay beside a line that stays, and an empty line stays after one, unless it comes last."""
    cut = {number for number in is_cut if is_cut[number]}
    for before, after in itertools.pairwise([-1, *is_cut, len(texts)]):
        if is_cut.get(before, True) and is_cut.get(after, True):
            cut.update(range(before + 1, after))
    last = max((number for number, text in enumerate(texts) if text and number not in cut), default=-1)
    for number, text in enumerate(texts):
        if not text and (number == 0 or number - 1 in cut or number > last):
            cut.add(number)
    return sorted(cut)
