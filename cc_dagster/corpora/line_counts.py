"""Finding the lines that pages of one host share, one partition of the hosts at a time.

Every document counts, whatever drops it later, so that the menus found do not depend on that.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.corpora.boilerplate import RULES, distinct_lines
from cc_dagster.corpora.division import Block
from cc_dagster.corpora.exchange import RECEIVER, receive
from cc_dagster.corpora.packs import Coverage, rows_by_pack, write_pack
from cc_dagster.corpora.reading import Input, first_numbers, numbers_of, read_numbered
from cc_dagster.corpora.signatures import short_hash
from cc_dagster.corpora.table import DocumentTable
from cc_dagster.corpora.workspace import Workspace
from cc_dagster.crawls.exclusions import hosts_of
from cc_dagster.store.base import PRIVATE, Store

SHARINGS = pa.schema(
    {
        "number": pa.int64(),
        "position": pa.int32(),  # among the page's distinct lines
        "host_pages": pa.int64(),
        "pages": pa.int64(),
        "page_group": pa.uint64(),
        "is_owner": pa.bool_(),
    }
)
_HASHES = pa.list_(pa.uint64())
_STORED_LINES = pa.schema({"slot": pa.int32(), "row": pa.int32(), "lines": _HASHES})
_LINES = pa.schema({"number": pa.int64(), "lines": _HASHES})
_PAGES = pa.schema(
    {"number": pa.int64(), "page": pa.int64(), "stands_for_page": pa.bool_(), "host_pages": pa.int64()}
)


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
        return pa.table({"slot": rows["slot"], "row": rows["row"], "lines": lines}, _STORED_LINES)

    tables = map(hashes, read_numbered(store, batch))
    write_pack(store, lines_folder(batch[0].folder), batch, _STORED_LINES, tables, {})


def line_rows(
    store: Store,
    batch: Sequence[Input],
    first_document: int,
    partitions: int,
    signatures: Coverage,
    lines: Coverage,
) -> Iterator[pa.Table]:
    """What one block sends. This runs in a worker."""
    firsts = first_numbers(batch)
    receivers = np.zeros(firsts[-1], np.int32)
    for rows in rows_by_pack(store, signatures, batch, ["row", "host"]):
        receivers[numbers_of(rows, firsts)] = _partitions_of(rows["host"], partitions)
    for rows in rows_by_pack(store, lines, batch):
        numbers = numbers_of(rows, firsts)
        own = pa.table([first_document + numbers, rows["lines"]], _LINES)
        yield own.append_column(RECEIVER, [receivers[numbers]])


def identify_pages(table: DocumentTable) -> None:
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
           SELECT number, page, rank = page AS stands_for_page, host_pages
           FROM ranked JOIN urls USING (crawl, host, index_key) JOIN texts USING (crawl, host, first_text)
           JOIN hosts USING (crawl, host)"""
    )


def send_pages(table: DocumentTable, work: Workspace) -> None:
    if not work.pages.unsent(table.store, [0]):
        return
    pieces = table.stream(
        "SELECT pages.*, host FROM pages JOIN documents USING (number) WHERE host_pages > 1",
        _PAGES.append(pa.field("host", pa.string())),
    )
    addressed = (
        rows.drop_columns("host").append_column(RECEIVER, [_partitions_of(rows["host"], work.partitions)])
        for rows in pieces
    )
    work.pages.send(table.store, 0, addressed)


def count_partition(table: DocumentTable, work: Workspace, blocks: Sequence[Block], partition: int) -> None:
    """Sends each block a row of `SHARINGS` for every line of its documents that another page has too."""
    store = table.store
    pages, lines = (each.slices_for(store, [partition])[partition] for each in (work.pages, work.lines))
    table.create("own_pages", receive(store, pages, _PAGES))
    table.create(
        "lines",
        receive(store, lines, _LINES),
        "number, unnest(lines) AS line, (generate_subscripts(lines, 1) - 1)::INTEGER AS position",
    )
    table.execute(
        """CREATE TABLE shared AS
           SELECT line, count(*) AS pages, min(page) AS owner, bit_xor(hash(page)) AS page_group
           FROM lines JOIN own_pages USING (number) WHERE stands_for_page GROUP BY line HAVING count(*) > 1"""
    )
    pieces = table.stream(
        """SELECT number, position, host_pages, shared.pages, page_group, owner = page AS is_owner
           FROM lines JOIN shared USING (line) JOIN own_pages USING (number) ORDER BY number""",
        SHARINGS,
    )
    firsts = np.array([block.first_document for block in blocks])
    addressed = (
        rows.append_column(RECEIVER, [firsts.searchsorted(rows["number"].to_numpy(), side="right") - 1])
        for rows in pieces
    )
    work.sharings.send(store, partition, addressed)
    table.execute("DROP TABLE own_pages; DROP TABLE lines; DROP TABLE shared")


def _partitions_of(hosts: pa.ChunkedArray, partitions: int) -> pa.ChunkedArray:
    distinct = pc.unique(hosts)
    numbers = [short_hash(host or "") % partitions for host in distinct.to_pylist()]
    return pa.array(numbers, pa.int32()).take(pc.index_in(hosts, distinct))
