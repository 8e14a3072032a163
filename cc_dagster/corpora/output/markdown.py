"""Markdown for the card, in which text from pages and users stays text."""

import re
from collections.abc import Iterable, Mapping, Sequence

_AMOUNTS = ("documents", "words", "characters")


def as_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def amounts_table(noun: str, amounts: Mapping[str, Mapping[str, int]]) -> str:
    """The documents, words and characters of each language or split."""
    rows = [(as_code(name), *(f"{each[unit]:,}" for unit in _AMOUNTS)) for name, each in amounts.items()]
    return as_table([noun, *_AMOUNTS], rows)


def as_code(value: str) -> str:
    """A code span that the text cannot end, in which Markdown sees no link, HTML or table cell."""
    line = "".join(each if each.isprintable() else " " for each in value).replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line or not line else f"`{line}`"
