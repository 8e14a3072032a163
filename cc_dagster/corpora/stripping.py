"""Applying the rules of boilerplate to all documents.

Workers hash each page's lines, DuckDB finds those that pages share, and workers decide what to cut.
A stripped text is never stored. Whoever needs it applies the cut to the document.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from cc_dagster.corpora.boilerplate import RULES, Sharing, distinct_lines, lines_to_cut, without_lines
from cc_dagster.corpora.packs import Coverage, rows_by_pack, write_pack
from cc_dagster.corpora.reading import Input, first_numbers, numbers_of, read_numbered, with_texts
from cc_dagster.corpora.signatures import (
    BAND_COLUMNS,
    BAND_FIELDS,
    MEASURES,
    bands_of,
    measures_of,
    short_hash,
)
from cc_dagster.corpora.steps import EMPTIED
from cc_dagster.corpora.table import DocumentTable
from cc_dagster.crawls.exclusions import hosts_of
from cc_dagster.store.base import PRIVATE, Store

_PLACE = pa.schema({"slot": pa.int32(), "row": pa.int32()})
_LINES = pa.schema([*_PLACE, ("lines", pa.list_(pa.uint64()))])
_CUTS = pa.schema([*_PLACE, ("cut", pa.list_(pa.int32())), *MEASURES, *BAND_FIELDS])
_SHARED = pa.schema(
    {
        "position": pa.int32(),  # among the page's distinct lines
        "host_pages": pa.int64(),
        "pages": pa.int64(),
        "page_group": pa.uint64(),
        "is_owner": pa.bool_(),
    }
)
_OF_ANOTHER_OWNER = Sharing(0, 0, is_owner=False)  # the rules ask no more of most lines


def lines_folder(documents_folder: str) -> str:
    return f"{PRIVATE}/{documents_folder}/lines/{RULES}"


def hash_lines(store: Store, batch: Sequence[Input]) -> None:
    """A line's hash covers its crawl and host too. This runs in a worker."""

    def hashes(rows: pa.Table) -> pa.Table:
        pages = zip(hosts_of(rows["url"].to_pylist()).to_pylist(), rows["text"].to_pylist(), strict=True)
        lines = [
            [short_hash(f"{batch[0].crawl} {host} {line}") for line in distinct_lines(text)] if host else []
            for host, text in pages
        ]
        return pa.table({"slot": rows["slot"], "row": rows["row"], "lines": lines}, _LINES)

    tables = map(hashes, read_numbered(store, batch))
    write_pack(store, lines_folder(batch[0].folder), batch, _LINES, tables, {})


def find_shared_lines(table: DocumentTable, lines: Coverage, folder: str) -> Coverage:
    """Every document counts, whatever drops it later, so that the menus found do not depend on that."""
    _identify_pages(table)
    table.create(
        "lines",
        table.numbered(lines),
        "number, unnest(lines) AS line, (generate_subscripts(lines, 1) - 1)::INTEGER AS position",
    )
    table.execute(
        """CREATE TABLE shared AS
           SELECT line, count(*) AS pages, min(page) AS owner, bit_xor(page_hash) AS page_group
           FROM lines JOIN pages USING (number) WHERE stands_for_page GROUP BY line HAVING count(*) > 1"""
    )
    coverage = table.export(
        """SELECT number, position, host_pages, shared.pages, page_group, owner = page AS is_owner
           FROM lines JOIN shared USING (line) JOIN pages USING (number)""",
        _SHARED,
        folder,
    )
    table.execute("DROP TABLE lines; DROP TABLE shared")
    return coverage


def _identify_pages(table: DocumentTable) -> None:
    """Captures of one URL are one page, and so are identical texts. Pages are ranked to choose owners.

    An excluded page comes first, so that it takes its article with it. One that another step drops comes
    last, so that it does not. Otherwise the longer text wins, as an article does over its teaser.
    """
    table.execute(
        """CREATE TABLE pages AS WITH ranked AS (
               SELECT number, crawl, host, index_key, text_hash, row_number() OVER (
                   PARTITION BY crawl, host
                   ORDER BY is_on_excluded_site OR is_excluded_page DESC, unwanted.number IS NOT NULL,
                            size DESC, url, id, documents.number
               ) AS rank
               FROM documents LEFT JOIN unwanted USING (number)
           ), urls AS (
               SELECT crawl, host, index_key, min(rank) AS first, arg_min(text_hash, rank) AS first_text
               FROM ranked GROUP BY ALL
           ), texts AS (
               SELECT crawl, host, first_text, min(first) AS page FROM urls GROUP BY ALL
           ), hosts AS (
               SELECT crawl, host, count(*) AS host_pages FROM texts GROUP BY ALL
           )
           SELECT number, page, rank = page AS stands_for_page, hash(page) AS page_hash, host_pages
           FROM ranked JOIN urls USING (crawl, host, index_key) JOIN texts USING (crawl, host, first_text)
           JOIN hosts USING (crawl, host)"""
    )


def cut_lines(store: Store, batch: Sequence[Input], shared: Coverage, folder: str) -> None:
    """Store the cut and the new signature of each document that loses a line. This runs in a worker."""
    firsts = first_numbers(batch)
    sharings = pa.concat_tables(rows_by_pack(store, shared, batch))
    sharings = sharings.sort_by([("slot", "ascending"), ("row", "ascending")])
    sharing_numbers = numbers_of(sharings, firsts)

    def cuts(rows: pa.Table) -> pa.Table:
        numbers = numbers_of(rows, firsts)
        start = sharing_numbers.searchsorted(numbers[0]) if len(numbers) else 0
        bounds = (sharing_numbers.searchsorted(numbers, side="right") - start).tolist()
        some = sharings.slice(start, bounds[-1] if bounds else 0)
        values = list(zip(*(some[name].to_numpy().tolist() for name in _SHARED.names), strict=True))
        texts = rows["text"].to_pylist()
        spans = itertools.pairwise([0, *bounds])
        found = [_cut_of(text, values[first:end]) for text, (first, end) in zip(texts, spans, strict=True)]
        texts = [without_lines(text, cut) for text, cut in zip(texts, found, strict=True) if cut]
        places = rows.select(_PLACE.names).filter(pa.array(map(bool, found), pa.bool_()))
        own = {"slot": places["slot"], "row": places["row"], "cut": list(filter(None, found))}
        return pa.table(own | measures_of(texts) | bands_of(texts), _CUTS)

    write_pack(store, folder, batch, _CUTS, map(cuts, read_numbered(store, batch)), {})


def _cut_of(text: str, sharings: Sequence[tuple[Any, ...]]) -> list[int]:
    """`sharings` are the document's rows of `_SHARED`."""
    if not sharings:
        return []
    lines = distinct_lines(text)
    shared = {
        lines[position]: Sharing(pages, group, is_owner) if is_owner else _OF_ANOTHER_OWNER
        for position, _, pages, group, is_owner in sharings
    }
    return lines_to_cut(text, shared, host_pages=sharings[0][1])


def with_cuts(rows: pa.Table, cuts: pa.ChunkedArray) -> pa.Table:
    """`cuts` has a list of line numbers, or null, for each row."""
    if cuts.null_count == len(cuts):
        return rows
    pairs = zip(rows["text"].to_pylist(), cuts.to_pylist(), strict=True)
    return with_texts(rows, [without_lines(text, cut) if cut else text for text, cut in pairs])


def take_new_signatures(table: DocumentTable, cuts: Coverage) -> None:
    """The table `unstripped` keeps what the search for copies needs of the old ones."""
    names = [*MEASURES.names, *BAND_COLUMNS]
    table.create("stripped", table.numbered(cuts, names))
    bands = ", ".join(f"if(is_excluded_page, documents.{name}, NULL)" for name in BAND_COLUMNS)
    table.execute(
        f"""INSERT INTO unstripped SELECT number, documents.characters, documents.text_hash, {bands}
            FROM documents JOIN stripped USING (number)"""
    )
    table.replace_columns(names, "stripped")
    table.execute("DROP TABLE stripped")


def drop_emptied(table: DocumentTable) -> dict[str, float]:
    """Returns fields of the report, which tell of the documents that reached this step."""
    ((characters, alone, documents),) = table.execute(
        """SELECT coalesce(sum(unstripped.characters - documents.characters), 0),
                  count(*) FILTER (coalesce(host_pages, 1) = 1), count(*)
           FROM documents LEFT JOIN unstripped USING (number) LEFT JOIN pages USING (number)"""
    )
    table.drop(
        EMPTIED,
        """SELECT number, 'other pages of its host have every line', NULL
           FROM documents SEMI JOIN unstripped USING (number) WHERE size = 0""",
    )
    return {
        "boilerplate_characters": characters,
        "documents_alone_on_host": alone,
        "share_alone_on_host": alone / max(documents, 1),
    }
