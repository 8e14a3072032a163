"""The languages of a text, by CLD2, which Common Crawl uses, or by py3langid where that has no wheel."""

import re

from cc_dagster.crawls.languages import labels_for
from cc_dagster.documents.extractors import names

# CLD2 refuses a whole text for one control character or noncharacter. The last range is wider than those,
# because listing the two that end each plane makes the search as slow as the detection.
_MAYBE_REFUSED = re.compile("[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ufdd0-\ufdef\ufffe\uffff\U0001fffe-\U0010ffff]")
_LETTER = re.compile(r"[^\W\d_]")
_NO_LANGUAGE = "zxx"
_SAMPLES = 10
_SAMPLE_LENGTH = 500


def detect_languages(text: str) -> list[str]:
    """Up to three labels, with the main language first."""
    codes = _by_cld2(text) if names.detector() == "pycld2" else _by_langid(text)
    return list(dict.fromkeys(label for code in codes for label in labels_for(code)))


def _by_cld2(text: str) -> list[str]:
    import pycld2

    found = pycld2.detect(_MAYBE_REFUSED.sub(_accepted, text), isPlainText=True, bestEffort=True)[2]
    return [code.lower() for _, code, percent, _ in found if percent]


def _accepted(found: re.Match[str]) -> str:
    code = ord(found[0])
    return found[0] if code > 0xFFFF and code & 0xFFFF < 0xFFFE else " "


def _by_langid(text: str) -> list[str]:
    """The likeliest of the languages that have a label. It is slow, so it reads samples of a long text."""
    import py3langid

    step = max(len(text) // _SAMPLES, _SAMPLE_LENGTH)
    sample = "".join(text[start : start + _SAMPLE_LENGTH] for start in range(0, len(text), step))
    ranked = py3langid.rank(sample)
    is_undecided = ranked[0][1] == ranked[-1][1]
    if is_undecided or ranked[0][0] == _NO_LANGUAGE or not _LETTER.search(sample):
        return []
    return [next(code for code, _ in ranked if labels_for(code))]
