"""What a page's tree holds that a reader does not see as text, and what it shows twice."""

import re
from itertools import takewhile

from turbohtml import Comment, Element, Text

_NEVER_TEXT = """
    audio, canvas, datalist, embed, iframe, input, map, noembed, noframes, object, rp, script, select, style,
    svg, template, textarea, title, video, img, link, meta, source,
    :is(span, a, label):is(.sr-only, .visually-hidden, .visuallyhidden, .screen-reader-text, .mw-editsection),
    :is(i, span):is(.material-icons, .material-icons-outlined, .material-symbols-outlined), .MathJax_Preview
"""
_DRAWN_FORMULAS = ".katex, .mwe-math-element, mjx-container, .MathJax, .MathJax_CHTML"
_FORMULAS_AS_PICTURES = "img:is(.latex, .math, .tex, .mwe-math-fallback-image-inline), .math > img"
_EMOJIS = "img:is(.emoji, .wp-smiley)"
_SIGN_OF_A_LINK = re.compile("[\\s¶#§🔗⚓\u200b\ue000-\uf8ff]+")
_HIDING_STYLE = re.compile(r"display:\s*none|visibility:\s*hidden", re.IGNORECASE)

_PANEL = re.compile(r"accordion|answer|faq|collaps|tab[-_s]*(?:pane|content)|toggle[-_]*content|spoiler")
_OPENER = re.compile("accordion|collapsible|faq")
_LONGEST_EMOJI = 8


def drop_unseen(body: Element) -> None:
    """Takes it out of the tree, and leaves each formula there once."""
    _place_streamed(body)
    for drawn in body.select(_DRAWN_FORMULAS):
        if (math := drawn.find("math")) and drawn.parent:
            drawn.replace_with(math)
    for script in body.select('script[type^="math/tex"]'):
        script.replace_with(_from_tex(script.text))
    for picture in body.select(_FORMULAS_AS_PICTURES):
        picture.replace_with(_from_tex(picture.attr("alt") or ""))
    for emoji in body.select(_EMOJIS):
        if len(alt := emoji.attr("alt") or "") <= _LONGEST_EMOJI and not alt.isascii():
            emoji.replace_with(Text(alt))
    for reading in body.select("rt"):
        reading.replace_with(Text(f"({reading.text})"))
    body.remove(_NEVER_TEXT)
    for button in body.select(":is(h1, h2, h3, h4, h5, h6) > button"):
        if (
            button.parent and button.parent.text.strip() != button.text.strip()
        ):  # it is beside the heading's words
            button.extract()
    for link in body.select('a[href*="#"]'):
        if _SIGN_OF_A_LINK.fullmatch(link.text):
            link.extract()


def is_hidden(element: Element) -> bool:
    """Whether its own attributes hide it. A panel that a click opens does not count as hidden."""
    style = element.attr("style")
    if element.attr("hidden") in (None, "until-found") and not (style and _HIDING_STYLE.search(style)):
        return False
    before = next((node for node in element.previous_siblings if isinstance(node, Element)), None)
    if before and before.tag == "button" and opens_a_panel(before):
        return False
    return element.attr("role") not in ("tabpanel", "region") and not _PANEL.search(
        element.attr("class") or ""
    )


def opens_a_panel(button: Element) -> bool:
    return button.text.rstrip().endswith("?") or bool(_OPENER.search(button.attr("class") or ""))


def _place_streamed(body: Element) -> None:
    """React sends late content hidden at the page's end, and a script moves it to where a template waits."""
    waiting = {_id_of(each)[2:]: each for each in body.select('template:is([id^="B:"], [id^="P:"])')}
    for late in body.select('[hidden][id^="S:"]'):
        del late.attrs["hidden"]
        template = waiting.pop(_id_of(late)[2:], None)
        if template and template.parent and late not in template.ancestors:
            if _id_of(template).startswith("B:"):  # what follows it stands in until then
                for node in list(
                    takewhile(lambda node: not isinstance(node, Comment), template.next_siblings)
                ):
                    node.extract()
            template.replace_with(*late.children, Text(""))


def _id_of(element: Element) -> str:
    return element.attr("id") or ""


def _from_tex(tex: str) -> Element:
    return Element("math", {"alttext": tex})
