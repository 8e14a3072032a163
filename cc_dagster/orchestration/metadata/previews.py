"""Previews and other long texts that fit the Overview tab, and the pages that no preview may show.

That tab makes each value as wide as the asset's longest path, and shows the first 44 characters at 1,440
pixels. Only markdown keeps its line breaks there, and only below 1,000 characters is it not behind a click.
So these are indented code blocks, in which the text of a page stays text.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg
import pyarrow as pa
from rich.cells import cell_len

from cc_dagster.core.wording import as_written
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.jobs.takedowns import read_takedowns
from cc_dagster.store.base import Store

Row = Mapping[str, Any]

LONGEST_SHOWN = 999
ROWS_READ = 200  # for a preview, of which some may be hidden

_WIDTH = 42
_INDENT = "    "
_MOST_ROWS = 5
_TEXT_CHARACTERS = 80
_SHOWN_COLUMNS = ("url", "title", "published", "language", "text")


class HiddenPages:
    """The pages that are taken down or in one of these exclusion files. Raises InputError."""

    def __init__(self, store: Store, exclusion_files: Sequence[str]) -> None:
        self._takedowns = read_takedowns(store)
        self._exclusions = Exclusions.read(exclusion_files)

    def leave_out(self, rows: Sequence[Row]) -> list[Row]:
        """The other rows, without those that have the text of a hidden one."""
        if not rows or "url" not in rows[0]:
            return list(rows)
        names = ("url", "id", "refers_to", "text")
        table = pa.table({name: pa.array([row.get(name) for row in rows], pa.string()) for name in names})
        is_hidden = self._exclusions.covers(table) | self._takedowns.covers(table)
        texts = {row.get("text") for row, hidden in zip(rows, is_hidden, strict=True) if hidden} - {None}
        pairs = zip(rows, is_hidden, strict=True)
        return [row for row, hidden in pairs if not hidden and row.get("text") not in texts]


def columns_to_read(schema: pa.Schema) -> list[str]:
    """Those of a documents file that a preview shows, or needs in order to hide a page."""
    return [name for name in (*_SHOWN_COLUMNS, "id", "refers_to") if name in schema.names]


def document_lines(row: Row) -> list[str]:
    """A document's URL, its title, date and language where it has them, and the start of its text."""
    facts = [row.get("published") and f"published {row['published']}", row.get("language")]
    return [
        *url_lines(row["url"]),
        *beginning_of(row.get("title") or "", "title: "),
        *beginning_of(", ".join(filter(None, facts))),
        *beginning_of(row.get("text") or "", "> "),
    ]


def url_lines(url: str | None) -> list[str]:
    """Lines that end with a slash or a hyphen where they can."""
    return re.findall(
        rf".{{1,{_WIDTH}}}$|.{{{_WIDTH // 2},{_WIDTH - 1}}}[/-]|.{{{_WIDTH}}}", as_written(url or "", 200)
    )


def beginning_of(text: str, label: str = "") -> list[str]:
    """Lines with the start of a text, which ends with a whole word where the script has spaces."""
    line = as_written(text, 1000)
    if len(line) > _TEXT_CHARACTERS:
        start = line[:_TEXT_CHARACTERS]
        words = start.rpartition(" ")[0]
        line = f"{words if len(words) > _TEXT_CHARACTERS // 2 else start} ..."
    width = _WIDTH * len(line) // max(cell_len(line), len(line)) if line else _WIDTH  # some scripts are wide
    return textwrap.wrap(line and label + line, width, subsequent_indent="  ", break_on_hyphens=False)


def preview_of(entries: Iterable[list[str]], rows_held: int) -> dict[str, Any]:
    """The first few entries that fit. Each is a list of lines."""
    block = next(blocks_of(list(entries)[:_MOST_ROWS]), None)
    if block:
        return {"preview": block}
    return {"preview": "Its first rows are all excluded." if rows_held else "It has no rows."}


def blocks_of(entries: Iterable[list[str]]) -> Iterator[dg.MarkdownMetadataValue]:
    """The entries, in as many values as it takes for each to show without a click."""
    block = ""
    for entry in map(_indented, entries):
        if block and len(block) + len(entry) >= LONGEST_SHOWN:
            yield dg.MetadataValue.md(block)
            block = ""
        block += ("\n" if block else "") + entry
    if block:
        yield dg.MetadataValue.md(block)


def wrapped(paragraphs: Sequence[str]) -> dg.MarkdownMetadataValue | str:
    """The paragraphs in short lines, or as plain text if that would put them behind a click."""
    lines = (
        textwrap.wrap(as_written(text, 2000), _WIDTH, break_long_words=False, break_on_hyphens=False)
        for text in paragraphs
    )
    block = "\n".join(map(_indented, lines))
    return dg.MetadataValue.md(block) if len(block) <= LONGEST_SHOWN else "\n".join(paragraphs)


def _indented(lines: Sequence[str]) -> str:
    return "".join(f"{_INDENT}{line}\n" for line in lines)
