"""Formulas, superscripts and subscripts, written on one line."""

import re

from turbohtml import Element, Node, Text

_NEEDS_NO_BRACKETS = re.compile(
    r"[-+\u2212]?(?:[0-9]+(?:[.,][0-9]+)?|[^\W\d_]+)|[0-9]*[-+\u2212]|.|\([^()]*\)"
)
_ORDINAL_ENDING = re.compile(r"st|nd|rd|th|e|er|re|ère|ème|o|a|os|as")
_IS_CLEAR_AS_IT_IS = re.compile(r"\[.*\]|\(.*\)|[^\w+\u2212-]*|[ºª]|TM|SM")
_INVISIBLE_OPERATORS = dict.fromkeys(range(0x2061, 0x2065))
_NOT_SHOWN = ("annotation", "annotation-xml", "mphantom")
_SCRIPTS = {"msup": "^", "mover": "^", "msub": "_", "munder": "_", "msubsup": "_^", "munderover": "_^"}
_SEPARATORS = {"mtable": "; ", "mtr": ", ", "mfenced": ", "}
_RELATIONS = frozenset("=<>≤≥≠≈≡→")
_FRACTION_BARS = ("/", "\u2044")
_DEEPEST = 40


def superscript(text: str, before: str, after: str, *, is_link: bool) -> str:
    """`10^6` for an exponent, and `[3]` for a link to a note. It stands between these two characters."""
    if _IS_CLEAR_AS_IT_IS.fullmatch(text) and not (text.startswith("(") and before.isdigit()):
        return text
    if is_link:
        return f"[{text}]"
    if (before.isdigit() and _ORDINAL_ENDING.fullmatch(text)) or (not before and text.isalpha()):
        return text
    if text.isdigit() and after in _FRACTION_BARS and not before.isalpha():
        return " " * before.isdigit() + text
    return f"^{_as_one(text)}" + " " * (after.isascii() and after.isalnum())


def subscript(text: str, before: str, after: str) -> str:
    """`x_i` and `101_2`, but `H2O`, as it is usually typed."""
    if (
        not before.strip()
        or (text.isdigit() and not before.isdigit() and not after.isdigit())
        or not re.search(r"\w", text)
    ):
        return text
    return f"_{_as_one(text)}" + " " * (after.isascii() and after.isalnum())


def formula(math: Element) -> tuple[str, str]:
    """The characters of a MathML formula, and its source in TeX if the page gives that."""
    source = math.select_one('annotation[encoding="application/x-tex"]')
    tex = source.text if source else math.attr("alttext") or ""
    return " ".join(_on_one_line(math, 0).replace("\0", "").split()), " ".join(tex.split())


def _on_one_line(node: Node, depth: int) -> str:
    if not isinstance(node, Element):
        return node.data.strip() if isinstance(node, Text) else ""
    tag = node.tag
    if tag in _NOT_SHOWN:
        return ""
    if tag == "mspace":
        return " "
    if tag in ("mi", "mn", "mo", "mtext", "ms") or depth > _DEEPEST:
        text = node.text.translate(_INVISIBLE_OPERATORS)
        if tag == "mtext":
            return text
        return f" {text.strip()} " if text.strip() in _RELATIONS else text.strip()
    children = [child for child in node if isinstance(child, Element) or child.text.strip()]
    parts = [_on_one_line(child, depth + 1) for child in children]
    if tag in _SCRIPTS and parts:
        scripts = zip(_SCRIPTS[tag], parts[1:], strict=False)
        return parts[0] + "".join(sign + _as_one(part) for sign, part in scripts) + "\0"
    if tag == "mfrac":
        return "\0" + "/".join(map(_as_one, parts)) + "\0"
    if tag == "mroot" and len(parts) == 2:
        return f"{_as_one(parts[0])}^(1/{_as_one(parts[1])})"
    text = _apart(_SEPARATORS.get(tag, "").join(parts))
    if tag == "msqrt":
        return f"√{_as_one(text)}\0"
    return f"{node.attr('open', '(')}{text}{node.attr('close', ')')}" if tag == "mfenced" else text


def _apart(text: str) -> str:
    """A null character marks the edge of a script or a fraction, which must not run into a neighbour."""
    return re.sub(r"(?<=\w)\0+(?=\w)", " ", text)


def _as_one(text: str) -> str:
    text = text.replace("\0", "").strip()
    return text if _NEEDS_NO_BRACKETS.fullmatch(text) or not text else f"({text})"
