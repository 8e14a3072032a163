"""The extractors `main` and `markdown`, which are trafilatura's main text."""

import trafilatura
from lxml import etree
from lxml.html import HtmlElement

from cc_dagster.documents.extractors.trees import is_too_complex
from cc_dagster.documents.reading.text import NotADocument

# trafilatura has no use for these, and copies and searches the tree several times before it drops them.
_UNUSED_ELEMENTS = ("script", "style", "svg", "link", "meta", "source")
_UNUSED_ATTRIBUTES = "src srcset sizes alt title target rel width height loading decoding".split()
_STRUCTURED_DATA = "application/ld+json"
_KEPT_SCRIPT = "kept-script"
_TIMES_IN_PROSE = etree.XPath("//time[parent::p or parent::li or parent::td or parent::dd]")
_OUTER_MENUS = etree.XPath("descendant::nav[not(ancestor::nav)]")
_OUTER_LINKS = etree.XPath("descendant::a[not(ancestor::a)]")
_WORDS_OF_A_SENTENCE = 4
_LITTLE_TEXT = 500
_ONE_SENTENCE = 150
_INLINE_ELEMENTS = "a abbr b cite code em font i kbd mark small span strong sub sup u var".split()
_LONGEST_LABELS = 50  # the characters of a menu that are in no link


def main_text(tree: HtmlElement, *, as_markdown: bool = False) -> str:
    """It changes the tree. Raises NotADocument("too_complex")."""
    if is_too_complex(tree):
        raise NotADocument("too_complex")
    _drop_unused(tree)
    _keep_times_in_prose(tree)
    _prepare_short_page(tree)
    text = trafilatura.extract(
        tree,
        include_comments=False,
        deduplicate=False,  # it would make a page's text depend on the pages before it
        output_format="markdown" if as_markdown else "txt",
    )
    return text or ""


def _drop_unused(tree: HtmlElement) -> None:
    structured = [script for script in tree.iter("script") if script.get("type") == _STRUCTURED_DATA]
    for script in structured:
        script.tag = _KEPT_SCRIPT
    etree.strip_elements(tree, *_UNUSED_ELEMENTS, with_tail=False)
    for script in structured:
        script.tag = "script"
    etree.strip_attributes(tree, *_UNUSED_ATTRIBUTES)


def _prepare_short_page(tree: HtmlElement) -> None:
    """Where a page has little text, trafilatura falls back on all of it, with a line for each element."""
    menus = _OUTER_MENUS(tree)
    length = sum(map(_letters, tree.iterfind("body"))) - sum(map(_letters, menus))
    if length > _LITTLE_TEXT:
        return
    for menu in menus:
        linked = sum(map(_letters, _OUTER_LINKS(menu)))
        if _letters(menu) - linked <= max(linked, _LONGEST_LABELS):  # an unclosed <nav> holds the page itself
            menu.drop_tree()
    if length <= _ONE_SENTENCE:
        etree.strip_tags(tree, *_INLINE_ELEMENTS)


def _letters(element: HtmlElement) -> int:
    return len("".join(element.text_content().split()))


def _keep_times_in_prose(tree: HtmlElement) -> None:
    """trafilatura drops every <time>, which would turn "opens on <time>Monday</time>" into "opens on"."""
    for time in _TIMES_IN_PROSE(tree):
        previous = time.getprevious()
        before = time.getparent().text if previous is None else previous.tail
        if len(f"{before or ''} {time.tail or ''}".split()) >= _WORDS_OF_A_SENTENCE:
            time.tag = "span"
