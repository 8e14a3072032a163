"""Parsing a page for resiliparse, unless its structure would take more than a few seconds of work.

Parsing and extracting both take time in proportion to the sum of the elements' depths, which a small page
can make huge. The limits are on the structure, and not on time, so every machine drops the same pages.
"""

import re
from collections import Counter
from typing import Any, NamedTuple

from resiliparse.parse.html import HTMLTree

from cc_dagster.documents.extractors.trees import MOST_ATTRIBUTES, MOST_TAGS
from cc_dagster.documents.reading.text import NotADocument

_MOST_PARSER_STEPS = 300_000_000
_MOST_REOPENED = 3_000_000
_MOST_TREE_STEPS = 15_000_000
_STEPS_FOR_A_NODE = 20
_LONG_TAG = 2000
# Nearly all pages are within these, and cannot take long.
_USUAL_TAGS = 15_000
_USUAL_REOPENED = 500_000
_UNUSUAL_DEPTH = " > ".join("*" * 60)

_QUOTED_VALUE = r"""=\s*+(?:"[^"]*+"|'[^']*+')"""
_COMMENT = r"!--(?:[^-]++|-(?!->))*+(?:-->)?"
_RAW_TEXTS = [
    rf"(?i:{name})[\s>](?:[^<]++|<(?!/(?i:{name})))*+(?:</(?i:{name}))?"
    for name in ("script", "style", "textarea")
]
_NOT_MARKUP = "|".join([_COMMENT, *_RAW_TEXTS])
_TAG = re.compile(rf"<(?:{_NOT_MARKUP}|(/?)((?i:[a-z])[^\s/>]*+)((?:[^>=]++|{_QUOTED_VALUE}|=)*+))")
_ATTRIBUTE = r"""[\s/]*+[^\s/>][^\s/>=]*+(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s>]*+))?+"""
_USUAL_TAG = r"""/[a-z0-9]++>|[a-z][a-z0-9]*+(?: [-a-z]++="[^"]*+"){0,99}+>"""  # only to be quick
_OTHER_TAG = rf"/?[^\s/>]++(?:{_ATTRIBUTE}){{0,{MOST_ATTRIBUTES}}}+[\s/]*+(?:>|\Z)"
_UNTIL_A_CROWDED_TAG = re.compile(
    rf"(?:[^<]*+<(?:{_NOT_MARKUP}|{_USUAL_TAG}|(?!/?[a-zA-Z])|{_OTHER_TAG}))*+[^<]*+", re.ASCII
)
_NEVER_NESTED = frozenset(
    "a area base br col dd dt embed hr img input li link meta p param source td th tr track wbr".split()
)
_FORMATTING = frozenset("b big code em font i nobr s small strike strong tt u".split())
_FORMATTING_TAG = re.compile(
    rf"<(?:{'|'.join(sorted(_FORMATTING))})[\s/](?:[^>=]++|{_QUOTED_VALUE}|=)*+", re.ASCII | re.IGNORECASE
)


class _Estimate(NamedTuple):
    depths: int  # the sum over all tags of the elements that are still open
    comparisons: int  # of each attribute or option with those before it
    reopened: int  # unclosed formatting elements, which the parser copies into each later block


def parse_within_bounds(page: str) -> HTMLTree:
    """Raises NotADocument("too_complex"). It spares a usual page the costly estimate."""
    if not _UNTIL_A_CROWDED_TAG.fullmatch(page):  # the parser compares each attribute with those before it
        raise NotADocument("too_complex")
    tags = page.count("<")
    if tags <= _USUAL_TAGS and tags * len(set(_FORMATTING_TAG.findall(page))) <= _USUAL_REOPENED:
        tree = HTMLTree.parse(page)
        if tree.document is None or tree.document.query_selector(_UNUSUAL_DEPTH) is None:
            return tree
    return _parse_unusual(page)


def _parse_unusual(page: str) -> HTMLTree:
    if page.count("<") > MOST_TAGS:
        raise NotADocument("too_complex")
    estimate = _estimate(page)
    if estimate.depths + estimate.comparisons > _MOST_PARSER_STEPS or estimate.reopened > _MOST_REOPENED:
        raise NotADocument("too_complex")
    tree = HTMLTree.parse(page)
    # The estimate is far too high for a sloppy page, whose tags the parser closes. Only the tree can tell.
    might_be_deep = estimate.depths + estimate.reopened * 100 > _MOST_TREE_STEPS // 4
    if might_be_deep and _is_too_deep(tree):
        raise NotADocument("too_complex")
    return tree


def _estimate(page: str) -> _Estimate:
    """From the tags alone. An element counts as open until its own end tag."""
    still_open: Counter[str] = Counter()
    formatting: dict[str, dict[str, None]] = {name: {} for name in _FORMATTING}  # ordered sets
    depth = depths = comparisons = options = unclosed_formats = reopened = 0
    for is_end, name, attributes in _TAG.findall(page):
        depths += depth
        reopened += unclosed_formats
        name = name.lower()
        if len(attributes) > _LONG_TAG:
            comparisons += len(re.sub(_QUOTED_VALUE, " ", attributes).split()) ** 2
        if not name or name in _NEVER_NESTED or (attributes.endswith("/") and still_open["svg"]):
            continue
        if name in ("option", "select"):
            options = options + (not is_end) if name == "option" else 0
            comparisons += options
        elif not is_end:
            still_open[name] += 1
            depth += 1
            if name in _FORMATTING and attributes not in formatting[name]:  # equal ones are not all copied
                formatting[name][attributes] = None
                unclosed_formats += 1
        elif still_open[name]:
            still_open[name] -= 1
            depth -= 1
            if name in _FORMATTING and len(formatting[name]) > still_open[name]:
                formatting[name].popitem()
                unclosed_formats -= 1
    return _Estimate(depths, comparisons, reopened)


def _is_too_deep(tree: HTMLTree) -> bool:
    """It goes from sibling to sibling, because iterating over `child_nodes` takes quadratic time."""
    pending: list[tuple[Any, int]] = [(tree.document, 0)]
    steps = 0
    while pending and steps <= _MOST_TREE_STEPS:
        node, depth = pending.pop()
        if node is not None:
            steps += depth + _STEPS_FOR_A_NODE
            pending += [(node.next, depth), (node.first_child, depth + 1)]
    return steps > _MOST_TREE_STEPS
