"""The languages of a text, by the detector that Common Crawl uses."""

import re

import pycld2

from cc_dagster.crawls.languages import labels_for

# CLD2 refuses a whole text for one control character or noncharacter. The last range is wider than those,
# because listing the two that end each plane makes the search as slow as the detection.
_MAYBE_REFUSED = re.compile("[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ufdd0-\ufdef\ufffe\uffff\U0001fffe-\U0010ffff]")


def detect_languages(text: str) -> list[str]:
    """Up to three labels, with the main language first."""
    found = pycld2.detect(_MAYBE_REFUSED.sub(_accepted, text), isPlainText=True, bestEffort=True)[2]
    labels = (label for _, code, percent, _ in found if percent for label in labels_for(code.lower()))
    return list(dict.fromkeys(labels))


def _accepted(found: re.Match[str]) -> str:
    code = ord(found[0])
    return found[0] if code > 0xFFFF and code & 0xFFFF < 0xFFFE else " "
