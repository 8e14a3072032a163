"""The extractor `fast`, which is resiliparse's main content."""

import html
import re
import unicodedata

from resiliparse.extract.html2text import extract_plain_text

from cc_dagster.documents.extractors.structure import parse_within_bounds

# resiliparse takes most texts of exactly three bytes, such as a minus sign or "på", for an icon, and drops
# them. So they are padded with a noncharacter, which is taken out again afterwards.
_PADDING = "\ufdd0"
_SHORT_TEXT = re.compile(
    r">\s*+(?=[^<]?(?:[^\x00-\x7f]|&(?!nbsp;\s*<)))((?:[^\s<>&]|&#?\w{1,32};?){1,2}+)(?=\s*+(</a>|<|\Z))"
)
_PILCROW = "¶"


def fast_text(page: str) -> str:
    tree = parse_within_bounds(_SHORT_TEXT.sub(_padded, page))
    text = extract_plain_text(tree, main_content=True, list_bullets=False, alt_texts=False)
    return text.replace(_PADDING, "")


def _padded(found: re.Match[str]) -> str:
    text = html.unescape(found[1])
    if text.isascii():
        return found[0]
    is_icon = unicodedata.category(text[0]) == "Co"
    is_link_to_heading = text == _PILCROW and found[2] == "</a>"
    return found[0] if is_icon or is_link_to_heading else found[0] + _PADDING
