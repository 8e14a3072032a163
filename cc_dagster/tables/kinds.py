"""The kinds of rows that a scan can make without a function of the user's."""

import html
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa
from ada_url import join_url

from cc_dagster.core.patterns import Pattern
from cc_dagster.documents.reading.text import NotADocument
from cc_dagster.tables.archives import NO_MATCH
from cc_dagster.tables.record import Record, ResponseRecord, WatRecord, part_of

Row = Mapping[str, Any]

WARC_SUBSETS = ("warc", "pages", "robotstxt", "non200responses")
SUBSETS = ("wet", "wat", *WARC_SUBSETS)
CONTEXT_CHARACTERS = 80

_LONGEST_LINK_TEXT = 128  # where WAT files cut it
_LONGEST_SHARED = 4096  # characters of a base URL or a @context, which is copied into many rows
_HOST = re.compile(r"https?://(?:[^/@]*@)?(\[[^\]]*\]|[^/:]*)")
_CHARACTER_REFERENCE = re.compile(r"&#?\w+;")
_APART_IN_A_LINK = "a :is(br, div, p, li, td, img, time, label, figcaption, h1, h2, h3, h4, h5, h6)"
_BETWEEN_VALUES = re.compile(r"(?:[\s,;]|//|/\*|\*/|<!--|-->|<!\[CDATA\[|\]\]>)*+")
_SCHEMA_ORG = re.compile(r"^(?:https?://schema\.org/|schema:)")


class Kind(NamedTuple):
    """`rows` may raise NotADocument, and yields a reason in place of a row that it cannot make."""

    rows: Callable[[Any], Iterable[Row | str]]
    columns: Mapping[str, pa.DataType]
    subsets: tuple[str, ...]
    seconds_for_a_megabyte: float  # of CPU time for gzipped sources, from the benchmark `scan`


def matches_of(pattern: Pattern) -> Kind:
    def rows(record: Record) -> Iterator[Row]:
        match = None
        for match in pattern.matches(searched(record)):
            yield {"match": match.text, "context": match.context(CONTEXT_CHARACTERS), **match.groups}
        if not match:
            raise NotADocument(NO_MATCH)

    columns = dict.fromkeys(("match", "context", *pattern.names), pa.string())
    return Kind(rows, columns, ("wet", *WARC_SUBSETS), 0.03)


def searched(record: Record) -> str | bytes:
    """What a pattern is run on. The bytes of WET are UTF-8 already, which spares decoding them."""
    if type(record) is Record:
        return record.body
    if record.text is None:
        raise NotADocument("not_text")
    return record.text


def _links(record: ResponseRecord | WatRecord) -> Iterator[Row]:
    found: Iterable[tuple[str | None, str | None, str | None]]
    if isinstance(record, WatRecord):
        base, entries = _in_wat(record, ("A@/href", "AREA@/href"))
        found = ((_unescaped(one, "url"), _unescaped(one, "text"), one.get("rel")) for one in entries)
    else:
        tree = record.tree()
        base = _base(record, (one.attr("href") for one in tree.select("base[href]")))
        tree.remove("a script, a style")
        for element in tree.select(_APART_IN_A_LINK):
            element.insert_adjacent_html("beforebegin", " ")
            element.insert_adjacent_html("afterend", " ")
        found = ((one.attr("href"), one.text, one.attr("rel")) for one in tree.select("a[href], area[href]"))
    for address, text, rel in found:
        row = _target(base, address)
        if row:
            row["text"] = _one_line(text)[:_LONGEST_LINK_TEXT].rstrip() or None
            row["rel"] = _one_line(rel).lower() or None
            yield row


def _images(record: ResponseRecord | WatRecord) -> Iterator[Row]:
    found: Iterable[tuple[str | None, str | None]]
    if isinstance(record, WatRecord):
        base, entries = _in_wat(record, ("IMG@/src",))
        found = ((_unescaped(one, "url"), _unescaped(one, "alt")) for one in entries)
    else:
        tree = record.tree()
        base = _base(record, (one.attr("href") for one in tree.select("base[href]")))
        found = ((one.attr("src"), one.attr("alt")) for one in tree.select("img[src]"))
    for address, alt in found:
        row = _target(base, (_one_line(address) and address) or None)
        if row:
            yield row | {"alt": _one_line(alt) or None}


def _in_wat(record: WatRecord, paths: tuple[str, ...]) -> tuple[str, list[Row]]:
    """The page's base URL, and those of its links that have one of these paths."""
    page = part_of(record.response, "HTML-Metadata")
    if not page:
        raise NotADocument("not_html")
    entries = [one for one in page.get("Links") or () if one.get("path") in paths]
    return _base(record, [_unescaped(part_of(page, "Head"), "Base")]), entries


def _unescaped(entry: Row, name: str) -> str | None:
    """Older WAT files keep character references. Only whole ones count, so that `&copy=1` stays."""
    value: str | None = entry.get(name)
    if value and "&" in value:
        return _CHARACTER_REFERENCE.sub(lambda found: _character(found[0]), value)
    return value


def _character(reference: str) -> str:
    is_known = reference[1] == "#" or reference[1:] in html.entities.html5
    return html.unescape(reference) if is_known and len(reference) < 40 else reference


def _base(record: Record, stated: Iterable[str | None]) -> str:
    target = _target(record.url, next(iter(stated), None))
    return str(target["target"]) if target and len(target["target"]) <= _LONGEST_SHARED else record.url


def _target(base: str, address: str | None) -> dict[str, Any] | None:
    """The address as a browser resolves it, and its host. None unless it is an http(s) address."""
    if address is None:
        return None
    try:
        target = join_url(base, address)
    except ValueError:
        return None
    host = _HOST.match(target)
    return {"target": target, "target_host": host[1]} if host else None


def _one_line(text: str | None) -> str:
    return " ".join(text.split()) if text else ""


def _json_ld(record: ResponseRecord) -> Iterator[Row | str]:
    for script in record.tree().select('script[type*="ld+json" i]'):
        try:
            for value in _values_in(script.text):
                yield from map(_item_row, _items(value, None))
        except (ValueError, RecursionError):
            yield "bad_json_ld"


def _values_in(block: str) -> Iterator[Any]:
    """Pages often have line breaks within strings, several values in one block, and comments around them."""
    decoder = json.JSONDecoder(strict=False)
    end = 0
    while (start := _BETWEEN_VALUES.match(block, end).end()) < len(block):  # type: ignore[union-attr]
        value, end = decoder.raw_decode(block, start)
        yield value


def _items(value: Any, context: Any) -> Iterator[dict[str, Any]]:
    """The objects at the top of a block, with those of a list or a `@graph` one by one."""
    if isinstance(value, list):
        for one in value:
            yield from _items(one, context)
    elif isinstance(value, dict):
        own = {name: one for name, one in value.items() if name != "@graph"}
        if own.keys() - {"@context", "@id"}:
            yield {"@context": context, **own} if context else own
        context = value.get("@context", context)
        yield from _items(value.get("@graph"), context if len(str(context)) <= _LONGEST_SHARED else None)


def _item_row(item: dict[str, Any]) -> Row:
    text = json.dumps(item, ensure_ascii=False, allow_nan=False).encode(errors="replace").decode()
    stated = json.loads(text).get("@type")
    names = stated if isinstance(stated, list) else [stated]
    types = [_SCHEMA_ORG.sub("", name) for name in names if isinstance(name, str)]
    return {"type": types[0] if types else None, "types": types, "json": text}


def _headers(record: Record) -> Iterator[Row]:
    joined: dict[str, str] = {}
    for name, value in record.headers.items():
        lower = name.lower()
        joined[lower] = f"{joined[lower]}, {value}" if lower in joined else value
    yield {"status": record.status, "mime": record.mime, "headers": sorted(joined.items())}


_TEXT = pa.string()
_TARGET = {"target": _TEXT, "target_host": _TEXT}
MATCHES = "matches"
KINDS = {
    "links": Kind(_links, {**_TARGET, "text": _TEXT, "rel": _TEXT}, ("wat", *WARC_SUBSETS), 0.15),
    "images": Kind(_images, {**_TARGET, "alt": _TEXT}, ("wat", *WARC_SUBSETS), 0.1),
    "json-ld": Kind(_json_ld, {"type": _TEXT, "types": pa.list_(_TEXT), "json": _TEXT}, WARC_SUBSETS, 0.08),
    "headers": Kind(
        _headers,
        {"status": pa.int64(), "mime": _TEXT, "headers": pa.map_(_TEXT, _TEXT)},
        ("wat", *WARC_SUBSETS),
        0.02,
    ),
}
