"""The languages of a text, by the detector that Common Crawl uses."""

import re

import pycld2

from cc_dagster.crawls.languages import labels_for

# CLD2 refuses a whole text for one control character or noncharacter.
_REFUSED_BY_CLD2 = re.compile(
    "[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ufdd0-\ufdef"
    + "".join(f"{chr(plane << 16 | 0xFFFE)}{chr(plane << 16 | 0xFFFF)}" for plane in range(17))
    + "]"
)


def detect_languages(text: str) -> list[str]:
    """Up to three labels, with the main language first."""
    found = pycld2.detect(_REFUSED_BY_CLD2.sub(" ", text), isPlainText=True, bestEffort=True)[2]
    labels = (label for _, code, percent, _ in found if percent for label in labels_for(code.lower()))
    return list(dict.fromkeys(labels))
