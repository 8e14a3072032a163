"""The step of `--strip-boilerplate`, which cuts the lines that pages of one host share.

Every document counts, whatever drops it, so that the menus found do not depend on the other steps. A stripped
text is never stored. Whoever needs it applies the cut to the document.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import plural
from cc_dagster.corpora.names import COPIES, EMPTIED, EXCLUDE
from cc_dagster.corpora.output.lock import Lock
from cc_dagster.corpora.reading import Input, first_numbers, numbers_of
from cc_dagster.corpora.steps.step import Draft, Instructions, Step
from cc_dagster.corpora.texts.shared_lines import RULES, Sharing, distinct_lines, lines_to_cut, without_lines
from cc_dagster.corpora.work.cache import Shelf, write_pack
from cc_dagster.corpora.work.edits import EDITED_BANDS, Signer, take_edits
from cc_dagster.corpora.work.passes import Batch, Pass, run_pass
from cc_dagster.corpora.work.row_reader import POSITION, Edit, RowReader, with_hosts
from cc_dagster.corpora.work.share import Share
from cc_dagster.corpora.work.signatures import OF_A_TEXT, short_hash
from cc_dagster.corpora.work.table import DocumentTable
from cc_dagster.jobs.job import Round
from cc_dagster.store.base import PRIVATE, Store

_LINES = pa.schema([*POSITION, ("lines", pa.list_(pa.uint64()))])
_CUTS = pa.schema([*POSITION, ("cut", pa.list_(pa.int32())), *OF_A_TEXT])
_OF_ANOTHER_OWNER = Sharing(0, 0, is_owner=False)  # the rules ask no more of most lines
# A row for each line that another page has too. `position` counts the page's distinct lines.
_SHARINGS = """SELECT number, position, host_pages, shared.pages, page_group, owner = page AS is_owner
               FROM lines JOIN shared USING (line) JOIN pages USING (number)"""


class Boilerplate(Step):
    round = Round("stripping")
    rules = RULES

    def __init__(self, instructions: Instructions) -> None:
        super().__init__(instructions)
        self.meanings = {
            EMPTIED: "Pages of which nothing was left without the lines that their host's pages share."
        }
        self.is_on = self.options.strip_boilerplate
        self.edit = Edit(self.name, "cut", without_lines)

    async def prepare(self, share: Share) -> None:
        await share.cover("hashing lines", Shelf(_lines_folder), share.own_files(), _hash_lines)

    async def work(self, share: Share) -> None:
        await run_pass(share, self._pass())

    async def apply(self, draft: Draft) -> None:
        draft.begin("finding shared lines")
        await offload(_identify_pages, draft.table)
        await offload(_count_lines, draft.table)
        cuts = await draft.read(self._pass(), _SHARINGS, self.round)
        draft.begin("reading cuts")
        await offload(_take_cuts, draft, cuts)

    def for_card(self, report: Corpus, lock: Lock) -> Iterator[str]:
        if self.is_on:
            yield "## Boilerplate"
            yield (
                f"The lines that pages of one host share within a crawl were dropped, which took out "
                f"{plural(report.boilerplate_characters or 0, 'character')}. Of the documents at this step, "
                f"{report.share_alone_on_host:.1%} had no second page on their host, so they still have "
                "their menus."
            )

    def _pass(self) -> Pass:
        return Pass(self.name, "stripping boilerplate", _cuts, _CUTS, columns=["text"], memories=EDITED_BANDS)


def _lines_folder(documents_folder: str) -> str:
    return f"{PRIVATE}/{documents_folder}/lines/{RULES}"


def _hash_lines(store: Store, batch: Sequence[Input]) -> None:
    """Store the hashes of these files' lines, which cover the crawl and host too. This runs in a worker."""

    def hashes(rows: pa.Table) -> pa.Table:
        pages = zip(with_hosts(rows)["host"].to_pylist(), rows["text"].to_pylist(), strict=True)
        lines = [
            [short_hash(f"{batch[0].crawl} {host} {line}") for line in distinct_lines(text)] if host else []
            for host, text in pages
        ]
        return pa.table([rows["slot"], rows["row"], lines], _LINES)

    tables = map(hashes, RowReader(store, batch, ["url", "text"]).tables())
    write_pack(store, _lines_folder(batch[0].folder), batch, _LINES, tables, {})


def _identify_pages(table: DocumentTable) -> None:
    """Captures of one URL are one page, and so are identical texts. Pages are ranked to choose owners.

    An excluded page comes first, so that it takes its article with it. One that another step has dropped
    comes last, so that it does not. Otherwise the longer text wins, as an article does over its teaser.
    """
    table.execute(
        f"""CREATE TABLE pages AS WITH ranked AS (
               SELECT number, crawl, host, page_key, text_hash, row_number() OVER (
                   PARTITION BY crawl, host
                   ORDER BY CASE WHEN step IN ('{EXCLUDE}', '{COPIES}') THEN 0
                                 WHEN step IS NULL THEN 1 ELSE 2 END,
                            size DESC, url, id, documents.number
               ) AS rank
               FROM documents LEFT JOIN drops USING (number)
           ), urls AS (
               SELECT crawl, host, page_key, min(rank) AS first, arg_min(text_hash, rank) AS first_text
               FROM ranked GROUP BY ALL
           ), wordings AS (
               SELECT crawl, host, first_text, min(first) AS page FROM urls GROUP BY ALL
           ), hosts AS (
               SELECT crawl, host, count(*) AS host_pages FROM wordings GROUP BY ALL HAVING host_pages > 1
           )
           SELECT number, page, rank = page AS stands_for_page, host_pages
           FROM ranked JOIN urls USING (crawl, host, page_key) JOIN wordings USING (crawl, host, first_text)
           JOIN hosts USING (crawl, host)"""
    )


def _count_lines(table: DocumentTable) -> None:
    table.create(
        "lines",
        table.numbered(Shelf(_lines_folder)),
        "number, unnest(lines) AS line, (generate_subscripts(lines, 1) - 1)::INTEGER AS position",
    )
    table.execute(
        """CREATE TABLE shared AS
           SELECT line, count(*) AS pages, min(page) AS owner, bit_xor(hash(page)) AS page_group
           FROM lines JOIN pages USING (number) WHERE stands_for_page GROUP BY line HAVING count(*) > 1"""
    )


def _cuts(batch: Batch) -> Iterator[pa.Table]:
    """The cut and the new signature of each document that loses a line."""
    firsts = first_numbers(batch.files)
    numbers = numbers_of(batch.given, firsts)
    sharings = batch.given.drop_columns(POSITION.names)
    signer = Signer(batch)
    for rows in batch.documents():
        own = numbers_of(rows, firsts)
        start = numbers.searchsorted(own[0])
        bounds = (numbers.searchsorted(own, side="right") - start).tolist()
        columns = (column.to_numpy().tolist() for column in sharings.slice(start, bounds[-1]).columns)
        values = list(zip(*columns, strict=True))
        texts = rows["text"].to_pylist()
        spans = itertools.pairwise([0, *bounds])
        cuts = [_cut_of(text, values[first:end]) for text, (first, end) in zip(texts, spans, strict=True)]
        stripped = [without_lines(text, cut) for text, cut in zip(texts, cuts, strict=True) if cut]
        changed = rows.select(POSITION.names).filter(pa.array(map(bool, cuts), pa.bool_()))
        yield pa.table([*changed.columns, list(filter(None, cuts)), *signer.sign(stripped)], _CUTS)
    signer.save()


def _cut_of(text: str, sharings: Sequence[tuple[Any, ...]]) -> list[int]:
    """`sharings` are the document's rows of `_SHARINGS`, without the number."""
    lines = distinct_lines(text)
    shared = {
        lines[position]: Sharing(pages, group, is_owner) if is_owner else _OF_ANOTHER_OWNER
        for position, _, pages, group, is_owner in sharings
    }
    return lines_to_cut(text, shared, host_pages=sharings[0][1])


def _take_cuts(draft: Draft, cuts: Shelf) -> None:
    """The report tells of the documents that reached this step."""
    table = draft.table
    table.discard("lines", "shared")
    table.create("stripped", table.numbered(cuts, OF_A_TEXT.names))
    ((characters, alone, documents),) = table.execute(
        """SELECT coalesce(sum(remaining.characters - stripped.characters), 0),
                  count(*) FILTER (host_pages IS NULL), count(*)
           FROM remaining LEFT JOIN stripped USING (number) LEFT JOIN pages USING (number)"""
    )
    take_edits(table, "stripped")
    table.drop(
        EMPTIED, "SELECT number, 'other pages of its host have every line', NULL FROM stripped WHERE size = 0"
    )
    table.discard("stripped", "pages")
    share = alone / max(documents, 1)
    draft.facts |= {
        "boilerplate_characters": characters,
        "documents_alone_on_host": alone,
        "share_alone_on_host": share,
    }
    if share >= 0.5:
        draft.warnings.append(
            f"{share:.0%} of the documents had no second page on their host in their crawl, so their menus "
            "stay. A sample of files has few such pairs. Read more files, or get whole sites with `pages`."
        )
