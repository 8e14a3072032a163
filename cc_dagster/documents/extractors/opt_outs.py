"""The signals by which a page opts out of AI training."""

import re
from collections.abc import Iterable

_NOAI = re.compile(r"(?<![\w-])noai(?![\w-])", re.IGNORECASE)


def opt_outs(fields: Iterable[tuple[str, str]]) -> list[str]:
    """The signals in HTTP headers and <meta> fields, whose names are in lower case. `tdm` is W3C's TDMRep."""
    signals = set()
    for name, value in fields:
        if name in ("robots", "x-robots-tag") and _NOAI.search(value):
            signals.add("noai")
        elif name == "tdm-reservation" and value.strip() == "1":
            signals.add("tdm")
    return sorted(signals)
