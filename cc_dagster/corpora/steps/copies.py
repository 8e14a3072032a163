"""The step that drops the copies of the pages that were excluded or taken down."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.corpora.names import COPIES
from cc_dagster.corpora.steps.exclusions import NAMED_PAGES
from cc_dagster.corpora.steps.step import Draft, Instructions, Step
from cc_dagster.corpora.texts.copies import RULES, print_of, read_print
from cc_dagster.corpora.work.comparing import Wordings, wordings_pass
from cc_dagster.corpora.work.passes import Batch, Pass
from cc_dagster.corpora.work.row_reader import POSITION
from cc_dagster.corpora.work.signatures import BAND_COLUMNS
from cc_dagster.corpora.work.table import DocumentTable
from cc_dagster.store.base import Store

_STAGE = "finding copies of excluded pages"
_REASON = "'a copy of an excluded page'"
_PRINTS = pa.schema([*POSITION, ("print", pa.binary())])
_BANDS = pa.schema({"original": pa.int64(), "bands": pa.list_(pa.uint64())})
# Only a template gives so many pages one band. A true copy also has the bands of its page's own text.
_MOST_ORIGINALS_OF_A_BAND = 16


class Copies(Step):
    """It compares a page with each original by the rule of near duplicates, whatever `--dedup` says.

    A lock file gets the ids of the copies, as a rebuild elsewhere does not know the takedowns.
    """

    def __init__(self, instructions: Instructions) -> None:
        super().__init__(instructions)
        self.meanings = {
            COPIES: "Exact and near copies of pages that were taken down, or excluded by URL or record id."
        }
        self.locked = instructions.lock.copies.get(self.name, ()) if instructions.lock else ()
        self.has_exclusions = bool(len(instructions.exclusions))
        self.is_on = bool(self.has_exclusions or instructions.prints or self.locked)
        self.rules = RULES if self.has_exclusions else None

    async def apply(self, draft: Draft) -> None:
        table = draft.table
        draft.begin(_STAGE)
        await offload(self._drop_locked, table)
        if self.has_exclusions:
            await offload(_drop_identical, table)
        with Wordings(table) as wordings:
            await self._load_originals(draft, wordings)
            if await offload(_find_candidates, table):
                reading = wordings_pass(f"{self.name}-candidates", _STAGE, self.earlier_edits)
                results = await draft.read(reading, "SELECT DISTINCT number FROM candidates")
                await offload(wordings.add_results, results)
            await offload(wordings.compare, "candidates", "copies")
        draft.notes.setdefault("copies", {})[self.name] = await offload(self._drop_copies, table)

    def for_lock(self, store: Store, notes: Mapping[str, Any]) -> dict[str, Any]:
        return {"copies": notes["copies"]}

    def _drop_locked(self, table: DocumentTable) -> None:
        table.drop(
            COPIES,
            f"SELECT number, {_REASON}, NULL FROM documents SEMI JOIN given USING (id)",
            given=pa.table({"id": pa.array(self.locked, pa.string())}),
        )

    async def _load_originals(self, draft: Draft, wordings: Wordings) -> None:
        """Takedowns get negative numbers, as their documents are gone."""
        table = draft.table
        prints = self.instructions.prints
        taken_down = {"number": pa.array(range(-len(prints), 0), pa.int64()), "print": prints}
        await offload(table.execute, "CREATE TABLE originals (original BIGINT, bands UBIGINT[])")
        await offload(_add_originals, table, wordings, [pa.table(taken_down)])
        if self.has_exclusions:
            reading = Pass(f"{self.name}-prints", _STAGE, _prints, _PRINTS, self.earlier_edits, ["text"])
            results = await draft.read(reading, NAMED_PAGES)
            await offload(_add_originals, table, wordings, table.numbered(results))

    def _drop_copies(self, table: DocumentTable) -> list[str]:
        """Returns the ids of those that only the takedowns drop."""
        table.drop(COPIES, f"SELECT DISTINCT number, {_REASON}, NULL FROM copies")
        found = table.execute(
            "SELECT id FROM documents JOIN copies USING (number) GROUP BY id HAVING max(original) < 0"
        )
        table.discard("originals", "candidates", "copies")
        return sorted({*self.locked, *(record_id for (record_id,) in found)})


class StrippedCopies(Copies):
    """The same once more, for the copies that show only without their sites' menus."""

    def __init__(self, instructions: Instructions) -> None:
        super().__init__(instructions)
        self.is_on = self.is_on and self.options.strip_boilerplate


def _prints(batch: Batch) -> Iterator[pa.Table]:
    for rows in batch.documents():
        prints = pa.array(map(print_of, rows["text"].to_pylist()), pa.binary())
        yield rows.select(POSITION.names).append_column("print", prints)


def _add_originals(table: DocumentTable, wordings: Wordings, tables: Iterable[pa.Table]) -> None:
    for rows in filter(len, tables):
        prints = [read_print(stored) for stored in rows["print"].to_pylist()]
        wordings.add(rows["number"], [each.wording for each in prints])
        table.insert("originals", [pa.table([rows["number"], [each.bands for each in prints]], _BANDS)])


def _drop_identical(table: DocumentTable) -> None:
    table.drop(
        COPIES,
        f"""SELECT number, {_REASON}, NULL FROM documents
            WHERE text_hash IN (SELECT text_hash FROM texts WHERE number IN ({NAMED_PAGES}))""",
    )


def _find_candidates(table: DocumentTable) -> int:
    """Pairs each remaining document with the originals that it shares a band with. Returns how many."""
    ((count,),) = table.execute(
        f"""CREATE TABLE candidates AS SELECT DISTINCT number, original
            FROM (SELECT number, unnest([{", ".join(BAND_COLUMNS)}]) AS band FROM remaining)
            JOIN (
                FROM (SELECT original, unnest(bands) AS band FROM originals)
                QUALIFY row_number() OVER (PARTITION BY band ORDER BY original) <= {_MOST_ORIGINALS_OF_A_BAND}
            ) USING (band)"""
    )
    return int(count)
