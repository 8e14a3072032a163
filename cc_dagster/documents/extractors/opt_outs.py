"""The signals by which a page opts out of AI training."""

import re
from collections.abc import Iterable

# Cloudflare's field and the IETF draft's. Each is an HTTP header, and a line of robots.txt.
PREFERENCE_FIELDS = ("content-signal", "content-usage")

_NOAI = re.compile(r"(?<![\w-])noai(?![\w-])", re.IGNORECASE)
_TRAINING = re.compile(r"""(?<![\w-])(?:ai-train|train-ai)\s*=\s*["']?(yes|y|no|n)\b""", re.IGNORECASE)


def opt_outs(fields: Iterable[tuple[str, str]]) -> list[str]:
    """The signals in HTTP headers and <meta> fields, whose names are in lower case. `tdm` is W3C's TDMRep."""
    signals = set()
    for name, value in fields:
        if name in ("robots", "x-robots-tag") and _NOAI.search(value):
            signals.add("noai")
        elif name == "tdm-reservation" and value.strip() == "1":
            signals.add("tdm")
        elif name in PREFERENCE_FIELDS and allows_training(value) is False:
            signals.add(name)
    return sorted(signals)


def allows_training(preferences: str) -> bool | None:
    """Read a value such as `search=yes, ai-train=no`. None if it says nothing about training."""
    answers = [answer.lower().startswith("y") for answer in _TRAINING.findall(preferences)]
    return all(answers) if answers else None
