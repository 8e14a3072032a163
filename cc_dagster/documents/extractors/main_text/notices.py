"""Finding by their wording the notices that no name gives away: of cookies, an empty cart, and scripts."""

import re
from collections.abc import Sequence
from itertools import compress

from cc_dagster.documents.extractors.main_text.blocks import Block, Page, Part, totals

_COOKIES = re.compile(r"cookie|çerez|ciastecz|eväste|kakor\b|куки\b|sütike?t")
_OF_A_SITE = re.compile(
    r"\b(?:we|our(?: \w+)?|site|website|and \w+ partners) (?:\w+ )?uses?\b|uses cookies|consent|accept all"
    r"|by (?:continuing|clicking|using)|verwende|\b(?:be)?nutz|zustimm|utilis|utiliz|\busa(?:mos)?\b|gebruik"
    r"|använder|bruger|bruker|używa|korzysta|použív|использу|kullan|käyt|használ|使用"
)
_SHORT_NOTICE = re.compile(
    r"(?:cart|bag|basket) is (?:\w+ )?empty"
    r"|no (?:items|products) in (?:the|your) (?:\w+ )?(?:cart|bag|basket)"
    r"|warenkorb ist (?:\w+ )?leer|panier est (?:\w+ )?vide|(?:carrito|cesta|carrinho) está vac?z?[ií]"
    r"|carrello è vuoto|winkel(?:wagen|mand)\w* is (?:\w+ )?leeg|koszyk jest pusty|корзина пуста"
    r"|(?:please|need to|must) enable javascript|^javascript is (?:disabled|required)"
)
_SUBJECT = re.compile(r"(?!we |wir |your |this ).*(?:cookie|privacy|datenschutz|confidentialité|privacidad)")
_LONGEST_COOKIE_NOTICE = 1000
_LONGEST_SHORT_NOTICE = 150
_LARGEST_BOX = 2500
_SMALL_BOX = 200


def notices_by_wording(page: Page) -> set[Part]:
    """The boxes that hold little but such a notice. A paragraph amid the page's other text is no box."""
    blocks = page.blocks
    worded = _worded_so(blocks)
    if not any(worded):
        return set()
    prose = totals(block.unlinked for block in blocks)
    of_notices = totals(block.size * is_so for block, is_so in zip(blocks, worded, strict=True))
    headlines = totals(block.level == 1 for block in blocks)
    buttons = totals(block.has_button for block in blocks)

    def is_box(part: Part) -> bool:
        is_small = prose(part) <= _SMALL_BOX and part.tag not in ("body", "main")
        is_mostly_notice = prose(part) <= min(2 * of_notices(part), _LARGEST_BOX)
        return (is_small or is_mostly_notice) and (not headlines(part) or prose(part) <= of_notices(part))

    boxes = set()
    for block in (block for block, is_so in zip(blocks, worded, strict=True) if is_so):
        box = None
        for part in block.part.lineage():
            if part.tag == "html" or not is_box(part):
                break
            box = part
        if box and (buttons(box) or prose(page.parts[0]) <= prose(box) + _SMALL_BOX or _stands_apart(box)):
            boxes.add(box)
    return boxes


def is_a_notice(blocks: Sequence[Block]) -> bool:
    """Whether a text is mostly such a notice, as that of a page which asks for consent is."""
    if sum(block.unlinked for block in blocks) > _LONGEST_COOKIE_NOTICE:
        return False
    worded = _worded_so(blocks)
    others = (block for block, is_so in zip(blocks, worded, strict=True) if not (is_so or block.level))
    return sum(block.unlinked for block in compress(blocks, worded)) > sum(block.unlinked for block in others)


def _worded_so(blocks: Sequence[Block]) -> list[bool]:
    is_about_cookies = any(block.level == 1 and _SUBJECT.match(block.text.lower()) for block in blocks)
    return [_is_worded_so(block, is_about_cookies) for block in blocks]


def _stands_apart(box: Part) -> bool:
    is_in_text = any(part.tag in ("article", "main", "section") for part in box.lineage())
    return box.tag in ("div", "aside", "noscript") and not is_in_text


def _is_worded_so(block: Block, is_about_cookies: bool) -> bool:
    if block.size > _LONGEST_COOKIE_NOTICE or block.kind in ("code", "row"):
        return False
    text = block.text.lower()
    if block.size <= _LONGEST_SHORT_NOTICE and _SHORT_NOTICE.search(text):
        return True
    return not is_about_cookies and bool(_COOKIES.search(text) and _OF_A_SITE.search(text))
