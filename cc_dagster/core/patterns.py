r"""Users' regular expressions, as `--grep` and `--match` take them.

RE2 runs them, in linear time. Its `\w`, `\d`, `\s` and `\b` know only ASCII, so they are rewritten here to
know every script. As in grep, `^` and `$` match at every line.
"""

import functools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import re2

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import as_written

_LONGEST_PATTERN = 100_000
_MOST_MEMORY = 64 << 20

# What each class stands for, written as it would be between square brackets.
_WORD = r"\pL\pM\pN\p{Pc}"
_SPACE = r"\t-\r\x85\pZ"
_CLASSES = {
    r"\w": _WORD,
    r"\W": r"\p{Pd}\p{Ps}\p{Pe}\p{Pi}\p{Pf}\p{Po}\pS\pZ\pC",
    r"\d": r"\p{Nd}",
    r"\D": r"\P{Nd}",
    r"\s": _SPACE,
    r"\S": r"\x00-\x08\x0e-\x1f!-\x84\x86-\x9f\xa1-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027}"
    r"\x{202a}-\x{202e}\x{2030}-\x{205e}\x{2060}-\x{2fff}\x{3001}-\x{10ffff}",
    "[:word:]": _WORD,
    "[:alnum:]": r"\pL\pM\pN",
    "[:alpha:]": r"\pL\pM",
    "[:upper:]": r"\p{Lu}",
    "[:lower:]": r"\p{Ll}",
    "[:space:]": _SPACE,
}
_ESCAPE = r"\\[pPx]\{[^}]*\}|\\[pP].|\\x..|\\u[0-9a-fA-F]{4}|\\[0-7]{1,3}|\\."
_IN_BRACKETS = re.compile(rf"\[:\^?[a-z]+:\]|{_ESCAPE}", re.DOTALL)
_TOKEN = re.compile(
    r"(?P<unsupported>\(\?<?[=!]|\(\?P=|\\[1-9](?![0-7])|\\[BC])"
    r"|(?P<structure>\(\?P?<(?P<name>\w+)>|\(\?[a-zA-Z-]*[:)]|\{(?:[0-9]+,?[0-9]*|,[0-9]+)\}|[()|*+?^]|\\A)"
    rf"|\[\^?+\]?+(?:{_IN_BRACKETS.pattern}|[^\]])*+\]?|{_ESCAPE}|.",
    re.DOTALL,
)
_QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)|\\.", re.DOTALL)

# For `\b`, marks are put into the text at the edges of its words. No class of characters matches 0xFF, so
# only `_ANY_MARK` gets past one. Each edge has two, since one match can end where the next begins.
_MARK = b"\xff\0\xff"
_ANY_MARK = r"(?:\C\x00\C)"
# Thai, Lao, Burmese, Khmer, Japanese and Chinese have no spaces, so a word may end after any character.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"


@dataclass(frozen=True)
class Match:
    """One match of a pattern. `start` and `end` count the bytes of the searched text in UTF-8.

    `groups` has each named group, with None for one that took no part.
    """

    text: str
    groups: dict[str, str | None]
    start: int
    end: int
    _searched: bytes = field(repr=False)

    def context(self, characters: int) -> str:
        """The match with up to so many characters on either side."""
        reach = 4 * characters
        before = self._searched[max(0, self.start - reach) : self.start].decode(errors="ignore")
        after = self._searched[self.end : self.end + reach].decode(errors="ignore")
        return before[-characters:] + self.text + after[:characters]


class Pattern:
    r"""A user's pattern, for text or for bytes in UTF-8. It can be sent to another process.

    Attributes:
        source: The pattern as the user wrote it.
        names: Its named groups, from left to right.
        loosely: The pattern in RE2's syntax and without its `\b`. It matches wherever the pattern does.

    Raises:
        InputError: The pattern cannot be run. The message calls it by `option`, such as "--grep".
    """

    def __init__(self, source: str, option: str) -> None:
        self.source = source
        try:
            tokens = _tokens(source)
            self.loosely = "".join("(?:)" if token == r"\b" else token for token, _ in tokens)
            self._loose = _compiled(self.loosely)
            self._marked = _compiled(_for_marked_text(tokens)) if (r"\b", False) in tokens else None
            if self._loose.search(b""):
                raise ValueError("it matches even an empty text. Make it need a character, as with + for *")
        except ValueError as problem:
            raise InputError(f"{option} cannot use '{as_written(source, 100)}': {problem}.") from None
        numbers = self._loose.groupindex
        self._numbers = {name.decode(): numbers[name] for name in sorted(numbers, key=numbers.get)}
        self.names = tuple(self._numbers)

    def found_in(self, text: str | bytes) -> bool:
        """Whether the text has a match."""
        return any(self._spans(_as_bytes(text)))

    def may_be_in(self, data: bytes) -> bool:
        """A quicker test than `found_in`. It is never wrong when it says no."""
        return bool(self._loose.search(data))

    def matches(self, text: str | bytes) -> Iterator[Match]:
        """The matches from left to right. They do not overlap, and none is empty."""
        data = _as_bytes(text)
        for whole, *named in self._spans(data):
            texts = [data[start:end].decode(errors="replace") if start >= 0 else None for start, end in named]
            matched = data[slice(*whole)].decode(errors="replace")
            yield Match(matched, dict(zip(self.names, texts, strict=True)), *whole, data)

    def _spans(self, data: bytes) -> Iterator[list[tuple[int, int]]]:
        """For each match, its own span and then those of the named groups."""
        groups = [0, *self._numbers.values()]
        if self._marked is None:
            found = ([match.span(group) for group in groups] for match in self._loose.finditer(data))
        elif self._loose.search(data):
            marked = _MarkedText(data)
            found = (marked.spans(match, groups) for match in self._marked.finditer(marked.data))
        else:
            return
        yield from (spans for spans in found if spans[0][0] < spans[0][1])


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode(errors="replace") if isinstance(text, str) else text


def _tokens(source: str) -> list[tuple[str, bool]]:
    """The pattern's parts in RE2's syntax, each with whether it is structure, as a bracket or a `*` is."""
    if len(source) > _LONGEST_PATTERN:
        raise ValueError(f"it has more than {_LONGEST_PATTERN:,} characters. Divide it among several runs")
    if source != source.encode(errors="replace").decode():
        raise ValueError("it is not UTF-8. Set your terminal to that")
    unquoted = _QUOTED.sub(lambda found: found[0] if found[1] is None else re2.escape(found[1]), source)
    tokens = list(_TOKEN.finditer(unquoted))
    if any(token["unsupported"] for token in tokens):
        raise ValueError(
            r"look-arounds, backreferences, \B and \C are not supported. Match the surrounding text too, and "
            "put the part that you want in a group such as (?P<name>...)"
        )
    names = [token["name"] for token in tokens if token["name"]]
    if len(set(names)) < len(names):
        raise ValueError("two groups have the same name. Rename one")
    return [(_rewritten(token[0]), bool(token["structure"])) for token in tokens]


def _rewritten(token: str) -> str:
    """A part of a pattern, made to mean in RE2 what it means in Python."""
    if token in (r"\W", r"\S"):
        return f"[^{_CLASSES[token.lower()]}]"
    if token.startswith("["):
        return "[" + _IN_BRACKETS.sub(lambda found: _within_brackets(found[0]), token[1:])
    if token in _CLASSES:
        return f"[{_CLASSES[token]}]"
    if token.startswith("{,"):
        return "{0" + token[1:]
    return r"\z" if token == r"\Z" else _within_brackets(token)


def _within_brackets(token: str) -> str:
    return rf"\x{{{token[2:]}}}" if token.startswith(r"\u") else _CLASSES.get(token, token)


def _for_marked_text(tokens: list[tuple[str, bool]]) -> str:
    r"""A `\b` takes a mark, and every character may have marks before it."""
    return "".join(
        token if is_structure else _ANY_MARK if token == r"\b" else f"(?:{_ANY_MARK}*{token})"
        for token, is_structure in tokens
    )


def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.max_mem = _MOST_MEMORY
    try:
        return re2.compile(f"(?m){pattern}".encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
    if "too large" in reason:
        raise ValueError(r"it is too large. Lower its counts, or write [a-z0-9] in place of \w")
    raise ValueError(
        f"{as_written(reason.partition(': ')[0])}. It is read as a regular expression, so write a backslash "
        "before a character such as ( or * to find that character"
    )


class _MarkedText:
    """A text with marks at the edges of its words, which leads its matches back to the text itself."""

    def __init__(self, data: bytes) -> None:
        text = data.replace(b"\0", b"\1").decode(errors="surrogateescape")
        edged = "\0".join(_words().split(text))
        self.data = edged.encode(errors="surrogateescape").replace(b"\0", 2 * _MARK)
        self._position = 0
        self._marks_before = 0

    def spans(self, match: Any, groups: list[int]) -> list[tuple[int, int]]:
        """Matches must come from left to right."""
        self._marks_before += self.data.count(b"\0", self._position, match.start())
        self._position = match.start()
        if self.data[match.start() : match.end()] == b"\0":  # a class has matched the middle of a mark
            return [(0, 0)]
        return [(self._unmarked(match.start(group)), self._unmarked(match.end(group))) for group in groups]

    def _unmarked(self, offset: int) -> int:
        if offset < 0:
            return offset
        return offset - len(_MARK) * (self._marks_before + self.data.count(b"\0", self._position, offset))


@functools.cache
def _words() -> re.Pattern[str]:
    r"""Python's `\w` lacks the combining marks, without which a word in Hindi falls apart."""
    marks = "".join(chr(code) for code in range(0x300, 0xFE00) if unicodedata.category(chr(code))[0] == "M")
    return re.compile(rf"((?=\w)[{_UNSPACED}][{marks}]*|(?:[^\W{_UNSPACED}]+[{marks}]*)+)")
