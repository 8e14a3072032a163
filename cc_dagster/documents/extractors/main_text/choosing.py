"""Which of a page's blocks are its main content.

trafilatura finds where the content lies, but drops much within it, and stops at the end of its first
container. So its choice is only the start.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import islice

from cc_dagster.documents.extractors.main_text.blocks import Block, Page, Part, totals
from cc_dagster.documents.extractors.main_text.furniture import Doubt, Furniture
from cc_dagster.documents.extractors.main_text.notices import is_a_notice
from cc_dagster.documents.extractors.main_text.outline import chosen_by_trafilatura

# Sizes in characters.
_PHRASE = 30
_CLAUSE = 60
_SENTENCE = 80
_PARAGRAPH = 150
_SHORT_TEXT = 1500

_SHARE_OF_THE_REGION = 0.85
_SHARE_OF_A_SHAPE = 0.25
_FEWEST_CARDS = 6
_NEAREST_PARTS = 3
_NEARBY = 6  # blocks
_FARTHEST_HEADLINE = 40  # blocks before the text
_VARYING_CLASS = re.compile(r"\d|^(?:odd|even|first|last|alt)$")


def main_content(page: Page) -> list[Block]:
    if not page.blocks:
        return []
    choice = _Choice(page)
    choice.add_thread()
    choice.add_continuations()
    choice.add_cards()
    choice.fill_region()
    choice.add_headline_and_lead()
    choice.fill_manual()
    choice.complete_tables()
    choice.complete_lists()
    choice.add_captions()
    choice.drop_buttons_and_copies()
    choice.match_headings()
    return choice.blocks()


class _Choice:
    """The numbers of the blocks that are kept so far, and the steps that change them."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self._blocks = page.blocks
        furniture = Furniture(page)
        left_out = {number for number, doubt in enumerate(furniture.doubts(lambda _: True)) if doubt}
        self._kept = chosen_by_trafilatura(page, left_out)
        if not self._kept:
            doubts = furniture.doubts(lambda _: False)
            self._kept = {n for n, block in enumerate(page.blocks) if block.unlinked and not doubts[n]}
        kept_size = self._kept_size()
        self._doubts = furniture.doubts(lambda part: 2 * kept_size(part) > kept_size(page.parts[0]))
        self._kept = {number for number in self._kept if self._doubts[number] <= Doubt.ASIDE}

    def blocks(self) -> list[Block]:
        """The kept blocks. A notice is no content, nor is a title or a link beside one."""
        blocks = [self._blocks[number] for number in sorted(self._kept)]
        is_bare = sum(block.size for block in blocks) < _SENTENCE and not any(b.is_prose(1) for b in blocks)
        return [] if is_a_notice(blocks) or (is_bare and Doubt.NOTICE in self._doubts) else blocks

    def add_thread(self) -> None:
        """Where a page has only a title and comments, it is a discussion."""
        if sum(self._blocks[n].size for n in self._kept if self._is_sound_prose(n, _PHRASE)) < _SENTENCE:
            self._kept.update(
                number
                for number, block in enumerate(self._blocks)
                if self._doubts[number] == Doubt.COMMENTS and block.is_prose(_PHRASE // 2)
            )

    def add_continuations(self) -> None:
        """An article in several containers, or a thread of posts, goes on in containers of the same names."""
        prose = [number for number in range(len(self._blocks)) if self._is_sound_prose(number, _PHRASE)]
        shapes = {number: _shape(self._blocks[number]) for number in prose}
        sizes: Counter[object] = Counter()
        for number in self._kept.intersection(prose):
            sizes[shapes[number]] += self._blocks[number].size
        least = _SHARE_OF_A_SHAPE * sizes.total()
        self._kept.update(
            number
            for number, shape in shapes.items()
            if sizes[shape] > least and any(classes for _, classes in shape)
        )

    def add_cards(self) -> None:
        """On a listing or a shop's shelf, the content is a row of like cards, each with a link."""
        is_mild = [doubt <= Doubt.ASIDE for doubt in self._doubts]
        size = totals(block.size * mild for block, mild in zip(self._blocks, is_mild, strict=True))
        linked = totals(block.linked for block in self._blocks)
        rows = defaultdict(list)
        for part in self._page.parts:
            if len(part.numbers) > 1 and linked(part) and size(part) >= _PHRASE and is_mild[part.start]:
                rows[part.parent, part.tag, *part.classes.split()[:1]].append(part)
        candidates = [
            cards
            for cards in rows.values()
            if len(cards) >= _FEWEST_CARDS and Doubt.NONE in self._doubts[cards[0].start : cards[0].end]
        ]
        cards = max(candidates, key=lambda cards: sum(map(size, cards)), default=[])
        numbers = {number for card in cards for number in card.numbers if is_mild[number]}
        rest = self._size(self._kept - numbers)
        if rest < _SHORT_TEXT and self._size(numbers) > 3 * rest:
            self._kept.update(
                n
                for n in numbers
                if self._blocks[n].size > _PHRASE // 2 or self._blocks[n].level or not self._blocks[n].linked
            )

    def fill_region(self) -> None:
        """Where nearly all that is kept lies, everything is content that nothing speaks against."""
        if not self._kept:
            return
        kept_size = self._kept_size()
        most = _SHARE_OF_THE_REGION * kept_size(self._page.parts[0])
        region = next(part for part in reversed(self._page.parts) if kept_size(part) >= most)
        self._kept = {
            number
            for number in self._kept
            if number in region.numbers
            or (not self._doubts[number] and self._blocks[number].linked <= self._blocks[number].unlinked)
        }
        around = next(filter(_is_main, region.lineage()), None)
        self._add_further_containers(around or list(islice(region.lineage(), _NEAREST_PARTS))[-1])
        prose = [number for number in self._kept if self._is_sound_prose(number, _SENTENCE)]
        stretch = range(min([region.start, *prose]), max([region.end, *prose]))
        self._kept.update(number for number in stretch if self._reads_as_content(number))
        self._kept.update(
            number
            for number in (around or region).numbers
            if self._is_sound_prose(number, 1 if self._blocks[number].kind == "code" else _PARAGRAPH)
        )

    def _add_further_containers(self, around: Part) -> None:
        """A text also goes on in a neighbour of another name, if that is mostly paragraphs."""
        paragraphs = defaultdict(list)
        for number in around.numbers:
            block = self._blocks[number]
            if block.part.tag == "p" and block.part.parent and self._is_sound_prose(number, _CLAUSE):
                paragraphs[block.part.parent].append(number)
        for container, numbers in paragraphs.items():
            if len(numbers) > 1 or container.tag == "section" or numbers[0] in self._kept:
                own = [
                    n
                    for n in container.numbers
                    if container in islice(self._blocks[n].part.lineage(), _NEAREST_PARTS)
                ]
                if 2 * self._size(numbers) > self._size(own):
                    self._kept.update(filter(self._reads_as_content, own))

    def add_headline_and_lead(self) -> None:
        if not self._kept:
            return
        start = min((n for n in self._kept if self._blocks[n].is_prose(_SENTENCE)), default=min(self._kept))
        top = min((block.level for block in self._blocks if block.kind == "heading"), default=1)
        for number in reversed(range(max(start - _FARTHEST_HEADLINE, 0), start)):
            block = self._blocks[number]
            if block.level == min(top, 2) and self._can_be_the_headline(number, start):
                self._kept.add(number)
                self._kept.update(n for n in range(number, start) if self._is_lead(n))
                return

    def fill_manual(self) -> None:
        """In a text with listings of code, short lines and links are content too."""
        listings = [number for number in self._kept if self._blocks[number].kind == "code"]
        if not listings or self._page.is_forum:
            return
        first, last = self._blocks[min(listings)].part, max(listings)
        whole = next((part for part in first.lineage() if _is_main(part) and last in part.numbers), None)
        end = max(self._kept) + 1
        for number in range(min(self._kept), max(whole.end, end) if whole else end):
            block = self._blocks[number]
            if self._reads_as_content(number) or (
                not self._doubts[number]
                and block.part.tag == "p"
                and self._blocks[number - 1].kind == "heading"
            ):
                self._kept.add(number)

    def add_captions(self) -> None:
        """Adds those of tables, listings and quotations. That of a picture means little without it."""
        for part in self._page.parts:
            if part.tag == "figcaption" and part.parent and not self._kept.isdisjoint(part.parent.numbers):
                self._kept.update(n for n in part.numbers if self._doubts[n] <= Doubt.ASIDE)

    def complete_tables(self) -> None:
        tables = {self._blocks[number].table for number in self._kept} - {None}
        self._kept.update(
            number
            for number, block in enumerate(self._blocks)
            if block.table in tables and self._doubts[number] <= Doubt.ASIDE
        )

    def complete_lists(self) -> None:
        """An item that is only a link belongs with the others, and with a line that announces it."""
        lists = defaultdict(list)
        for number, block in enumerate(self._blocks):
            item = next((part for part in islice(block.part.lineage(), 2) if part.tag == "li"), None)
            if item and item.parent and not self._doubts[number]:
                lists[item.parent].append(number)
        for whole, numbers in lists.items():
            before = whole.start - 1
            is_announced = before in self._kept and self._blocks[before].text.endswith((":", "\uff1a"))
            if is_announced or 3 * self._size(self._kept.intersection(numbers)) >= self._size(numbers):
                self._kept.update(numbers)

    def drop_buttons_and_copies(self) -> None:
        """A page may quote itself, and often has a heading or a paragraph once more for small screens."""
        numbers = sorted(self._kept)
        counts = Counter(self._blocks[number].text for number in numbers)
        firsts: dict[str, Block] = {}
        previous = None
        for number in numbers:
            block = self._blocks[number]
            first = firsts.setdefault(block.text, block)
            if block.kind == "heading":
                is_dropped = previous is not None and previous.level and previous.text == block.text
            elif block.kind != "text":
                is_dropped = False
            elif block.size < _PHRASE and not block.unlinked:
                is_dropped = counts[block.text] > 2 or block.has_button
            else:
                is_dropped = block.size > _CLAUSE and first is not block and _is_a_copy(block, first)
            if is_dropped:
                self._kept.discard(number)
            previous = block

    def match_headings(self) -> None:
        """Keeps a heading with what follows it, and drops one that ends the text or heads only links."""
        next_kept: Block | None = None
        first = min((n for n in self._kept if self._blocks[n].is_prose(_SENTENCE)), default=len(self._blocks))
        for number in reversed(range(len(self._blocks))):
            block = self._blocks[number]
            if block.kind == "heading":
                following = self._blocks[min(number + 1, len(self._blocks) - 1)]
                if number + 1 in self._kept:
                    if not 0 < following.level <= block.level and self._can_head_the_next(number):
                        self._kept.add(number)
                elif (block.level > 1 or number > first) and block.size < _SENTENCE and not block.linked:
                    is_empty = next_kept and 0 < next_kept.level <= block.level
                    if not next_kept or (
                        is_empty and (following.linked or self._doubts[number + 1] > Doubt.ASIDE)
                    ):
                        self._kept.discard(number)
            if number in self._kept:
                next_kept = block

    def _can_be_the_headline(self, number: int, start: int) -> bool:
        """A site's name is short, and is a link or lies outside the page's main part."""
        block, doubt = self._blocks[number], self._doubts[number]
        mains = [part for part in self._blocks[start].part.lineage() if _is_main(part)]
        is_outside = mains and number not in mains[-1].numbers
        is_sound = doubt <= (Doubt.NONE if is_outside else Doubt.ASIDE)
        return is_sound and bool(block.unlinked or block.size >= _PHRASE)

    def _can_head_the_next(self, number: int) -> bool:
        """A heading that is a link must lie amid the text, as the site's logo does not."""
        is_amid = self._blocks[number].unlinked or not self._kept.isdisjoint(range(number - _NEARBY, number))
        return bool(is_amid) and self._doubts[number] <= min(self._doubts[number + 1], Doubt.ASIDE)

    def _reads_as_content(self, number: int) -> bool:
        block, doubt = self._blocks[number], self._doubts[number]
        if block.kind == "code":
            return doubt <= Doubt.ASIDE and "hidden" not in block.part.classes.split()
        if doubt:
            return False
        if block.kind == "row" or block.part.tag in ("dt", "summary") or block.linked <= block.unlinked:
            return True
        return bool(block.unlinked) and (block.kind == "heading" or block.text.endswith((".", ":", "。")))

    def _is_lead(self, number: int) -> bool:
        block = self._blocks[number]
        is_named_so = any("teaser" in part.classes for part in islice(block.part.lineage(), 2))
        is_sound = self._doubts[number] <= (Doubt.ASIDE if is_named_so else Doubt.NONE)
        least = _PHRASE if block.part.tag == "p" and self._blocks[number - 1].level else _SENTENCE
        return is_sound and block.size >= least and 3 * block.linked <= block.size

    def _is_sound_prose(self, number: int, least: int) -> bool:
        return not self._doubts[number] and self._blocks[number].is_prose(least)

    def _size(self, numbers: Iterable[int]) -> int:
        return sum(self._blocks[number].size for number in numbers)

    def _kept_size(self) -> Callable[[Part], int]:
        return totals(block.size * (number in self._kept) for number, block in enumerate(self._blocks))


def _is_main(part: Part) -> bool:
    return part.tag in ("article", "main") or part.role == "main"


def _shape(block: Block) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """The tags and classes of the nearest parts around a block."""
    return tuple(
        (part.tag, tuple(name for name in part.classes.split() if not _VARYING_CLASS.search(name)))
        for part in islice(block.part.lineage(), _NEAREST_PARTS)
    )


def _is_a_copy(block: Block, first: Block) -> bool:
    """A text may also repeat itself, as a song or a manual does. It then does so in the same markup."""
    tags, first_tags = ({part.tag for part in islice(each.part.lineage(), 5)} for each in (block, first))
    if (tags | first_tags) & {"dd", "section", "td"}:
        return False
    return "blockquote" in tags - first_tags or _shape(block) != _shape(first)
