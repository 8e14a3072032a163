"""What surrounds the content on a page, as its tags, roles and names tell: menus, notices, advertisements."""

import re
from collections import Counter
from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache

from cc_dagster.documents.extractors.main_text.blocks import Page, Part, totals
from cc_dagster.documents.extractors.main_text.notices import notices_by_wording


class Doubt(IntEnum):
    """How much speaks against a part being content."""

    NONE = 0
    ASIDE = 1  # it is content only if trafilatura finds so
    FURNITURE = 2  # it is content only if trafilatura finds most of that in it
    # trafilatura is not shown the following.
    COMMENTS = 3  # they are content only on a page that has nothing else
    FRAME = 4  # the site's menus and its footer
    HIDDEN = 5
    NOTICE = 6


def _any_of(names: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{'|'.join(names.split())})(?![a-z])")


_BY_TAG_OR_ROLE = {
    **dict.fromkeys("aside banner complementary figcaption form noscript".split(), Doubt.ASIDE),
    **dict.fromkeys("alertdialog dialog menubar search tooltip".split(), Doubt.FURNITURE),
    **dict.fromkeys("contentinfo footer nav navigation".split(), Doubt.FRAME),
}
_NOTES = _any_of("admonition callout caution endnotes? footnotes? note tip topic warning")
_NAMES = {
    Doubt.NOTICE: _any_of(
        """
        cookies?-?(?:banner|bar|box|consent|dialog|disclaimer|hint|law|message|modal|notice|notification|popup)
        (?:consent|gdpr)-?(?:banner|cookie|manager|modal|popup) onetrust cmplz cky cookiebot borlabs didomi
        mini-?cart cart-?(?:drawer|empty|notification|popup) (?:ajax|drawer|empty|side)-?cart
        """
    ),
    Doubt.FRAME: _any_of("(?:global|main|page|site)-footer"),
    Doubt.COMMENTS: _any_of(
        r"""
        comments? commentlist disqus respond kommentar\w* comentarios? commentaires?
        (?:customer|product|user)-?reviews reviews?-?(?:card|item|list)s?
        """
    ),
    Doubt.FURNITURE: _any_of(
        """
        breadcrumbs? pagination skip-?link sr-only visually-?hidden newsletter call-to-action
        share-?(?:bar|box|buttons?|icons?|links?) sharedaddy shariff sharing social-?(?:icons|links|share)
        (?:more|related|similar)-?(?:articles?|content|links|news|posts?|products?|stories|threads)
        advertisement outbrain taboola author-?(?:bio|box|info) about-?(?:the-)?author
        user-?(?:details|extras|info|stats) (?:message|post)-?(?:signature|user(?!-?content)|profile) notices
        """
    ),
    Doubt.ASIDE: _any_of(
        r"""
        ads? advert\w* adsense sponsor\w* promo\w* banner cta signup subscri\w+ login modal popup overlay
        flyout nav navbar navigation navbox subnav menu toolbar pager sidebar footer masthead toc
        share social follow related recommend\w* popular trending teasers?
        read-?next most-?(?:read|viewed)
        author byline bio meta metadata postmeta tags? categories date timestamp credits? caption legend
        copyright disclaimer cookies? consent search rating reviews? feedback signature noprint
        """
    ),
}
_NOT_A_NAME = re.compile(
    r"(?<!\S)(?:(?:has|with|no|is|tag|category|format|type|topic|overflow)[-_]\S*|\S*[:\[]\S*)"
)
_HIDDEN = re.compile(r"(?<!\S)(?:hidden|hide|d-none|is-hidden)(?!\S)")
_SHOWN_ON_WIDE_SCREENS = re.compile(r"\b(?:sm|md|lg|xl)[:-](?:block|flex|grid|inline|table)")
_WORD_EDGE = re.compile(r"(?<=[a-z])(?=[A-Z])|[-_]+")
_PARAGRAPH = 100  # characters
_SMALLEST_WRAPPER = 1000
_LONGEST_FOOTER = 3000
_NOT_A_LETTER = re.compile(r"[\W_]+")


class Furniture:
    """The doubts about one page's parts."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self._prose = totals(block.unlinked for block in page.blocks)
        self._linked = totals(block.linked for block in page.blocks)
        self._buttons = totals(block.has_button for block in page.blocks)
        self._headlines = totals(block.level == 1 for block in page.blocks)
        self._first_paragraph = next(
            (n for n, block in enumerate(page.blocks) if block.is_prose(_PARAGRAPH)), 0
        )
        self._sections = Counter(self._kind_of_section(part) for part in page.parts)
        notices = notices_by_wording(page)
        own = ((part, Doubt.NOTICE if part in notices else self._doubt_about(part)) for part in page.parts)
        self._own = {part: doubt for part, doubt in own if doubt and not self._wraps_the_page(part, doubt)}

    def doubts(self, is_cleared: Callable[[Part], bool]) -> list[Doubt]:
        """The greatest doubt about the parts around each block. Only mild doubts can be cleared."""
        inherited: dict[Part | None, Doubt] = {}
        for part in self._page.parts:
            own = self._own.get(part, Doubt.NONE)
            if Doubt.NONE < own <= Doubt.FURNITURE and is_cleared(part):
                own = Doubt.NONE
            inherited[part] = max(own, inherited.get(part.parent, Doubt.NONE))
        return [inherited[block.part] for block in self._page.blocks]

    def _doubt_about(self, part: Part) -> Doubt:
        if part.tag in ("body", "main"):
            return Doubt.NONE
        named = max(self._doubt_in_name(part, part.id, is_id=True), self._doubt_in_name(part, part.classes))
        if named == Doubt.COMMENTS and self._page.is_forum:
            named = Doubt.NONE
        if named == Doubt.ASIDE and self._is_the_footer(part):
            named = Doubt.FRAME
        if part.is_hidden:
            return max(named, Doubt.HIDDEN)
        marked = max(_BY_TAG_OR_ROLE.get(each, Doubt.NONE) for each in (part.tag, part.role))
        is_note = part.tag == "aside" and _NOTES.search(f"{part.classes} {part.role}".lower())
        is_attribution = part.tag == "footer" and part.parent and part.parent.tag == "blockquote"
        return named if is_note or is_attribution else max(named, marked)

    def _is_the_footer(self, part: Part) -> bool:
        is_last = part.start > 0 and part.end == len(self._page.blocks)
        is_small = self._prose(part) < _LONGEST_FOOTER and not self._headlines(part)
        return is_last and is_small and f"{part.id}{part.classes}".lower().startswith("footer")

    def _doubt_in_name(self, part: Part, name: str, *, is_id: bool = False) -> Doubt:
        """A section about comments or navigation is named after its subject, and is none of those."""
        doubt = _doubt_in(name[:500]) if name else Doubt.NONE
        first = self._page.blocks[part.start]
        if not doubt or (doubt == Doubt.ASIDE and part.tag in ("dt", "dd")):
            return Doubt.NONE
        if is_id and (part.tag == "dt" or (first.kind == "heading" and first.part is part)):
            return Doubt.NONE
        if first.kind != "heading":
            return doubt
        is_plain_text = 10 * self._linked(part) < self._prose(part) and not self._buttons(part)
        if (
            doubt <= Doubt.FURNITURE
            and is_plain_text
            and (is_id or (part.tag == "section" and doubt == Doubt.ASIDE))
        ):
            return Doubt.NONE
        if is_id and self._sections[self._kind_of_section(part)] > 1:
            is_document = part.tag == "section" or "sect" in part.classes
            if is_document and not any(_doubt_in(inner.classes) == doubt for inner in self._within(part)):
                return Doubt.NONE
        return Doubt.NONE if doubt == Doubt.ASIDE and _letters(name) in _letters(first.text) else doubt

    def _within(self, part: Part) -> set[Part]:
        blocks = self._page.blocks[part.start : min(part.end, part.start + 20)]
        return {inner for block in blocks for inner in block.part.lineage() if inner.start > part.start}

    def _kind_of_section(self, part: Part) -> tuple[object, ...]:
        return part.parent, part.tag, part.classes, self._page.blocks[part.start].level

    def _wraps_the_page(self, part: Part, doubt: Doubt) -> bool:
        """A wrapper can be named after its sidebar, be hidden until a script has run, or be left open."""
        prose = self._prose(part)
        share = prose / (self._prose(self._page.parts[0]) or 1)
        if doubt == Doubt.NOTICE and prose < _SMALLEST_WRAPPER:
            return False
        if self._headlines(part) and (share > 0.25 or (doubt == Doubt.ASIDE and prose > _PARAGRAPH)):
            return True
        if doubt == Doubt.HIDDEN:
            return share > 0.8
        if doubt == Doubt.COMMENTS:
            return (
                share > 0.7
                and part.start <= self._first_paragraph
                and self._page.blocks[part.start].level > 0
            )
        return (
            part.tag == "nav"
            and share > 0.5
            and (part.end == len(self._page.blocks) or prose > _SMALLEST_WRAPPER)
        )


def _letters(text: str) -> str:
    return _NOT_A_LETTER.sub("", text.lower())


@lru_cache(4096)
def _doubt_in(names: str) -> Doubt:
    words = _WORD_EDGE.sub("-", _NOT_A_NAME.sub("", names)).lower()
    otherwise = (
        Doubt.ASIDE if _HIDDEN.search(names) and not _SHOWN_ON_WIDE_SCREENS.search(names) else Doubt.NONE
    )
    return next((doubt for doubt, pattern in _NAMES.items() if pattern.search(words)), otherwise)
