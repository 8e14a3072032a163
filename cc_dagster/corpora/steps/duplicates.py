"""The step of `--dedup`, which keeps the newest of each set of duplicates.

Identical texts go first. Among the rest, a document that shares a MinHash band with newer ones is a
candidate, and is compared with the newest of them. It is dropped only in favour of a document that stays.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from cc_dagster.core.concurrency import offload
from cc_dagster.core.reports.corpus import Corpus
from cc_dagster.core.wording import as_written
from cc_dagster.corpora.names import EXACT, NEAR
from cc_dagster.corpora.output.lock import Lock
from cc_dagster.corpora.output.markdown import as_code, as_table
from cc_dagster.corpora.steps.step import Draft, Instructions, Step
from cc_dagster.corpora.texts.copies import RULES
from cc_dagster.corpora.work.comparing import Wordings, wordings_pass
from cc_dagster.corpora.work.passes import Pass, run_pass
from cc_dagster.corpora.work.share import Share
from cc_dagster.corpora.work.signatures import BAND_COLUMNS
from cc_dagster.corpora.work.table import NEWEST_FIRST, DocumentTable
from cc_dagster.jobs.job import Round

_MOST_SETS = 10
_MOST_HOSTS = 3
_PAIRS = pa.schema({"number": pa.int64(), "original": pa.int64()})


class Duplicates(Step):
    def __init__(self, instructions: Instructions) -> None:
        super().__init__(instructions)
        self.meanings = {
            EXACT: "Older copies of the very same text.",
            NEAR: "Older copies of nearly the same text, which have no paragraph that the kept page lacks.",
        }
        mode = self.options.dedup
        self.is_on = mode != "none"
        self.finds_near = mode != "exact"
        self.scope = "crawl" if mode == "crawl" else "0"
        if self.finds_near:
            self.round = Round("duplicates")
            self.rules = RULES

    async def work(self, share: Share) -> None:
        await run_pass(share, self._pass())

    async def apply(self, draft: Draft) -> None:
        table = draft.table
        draft.begin("finding duplicates")
        await offload(_rank, table, self.scope)
        await offload(_find_identical, table)
        await offload(table.execute, "CREATE TABLE near (number BIGINT, kept BIGINT)")
        if self.finds_near:
            await self._find_near(draft)
        await offload(self._drop, table)
        draft.facts["largest_duplicate_sets"] = await offload(_largest_sets, table)
        await offload(table.discard, "ranks", "identical", "near", "members")

    def for_card(self, report: Corpus, lock: Lock) -> Iterator[str]:
        rows = [
            (
                f"{each['documents']:,}",
                f"{each['urls']:,}",
                ", ".join(f"{as_code(host)} {count:,}" for host, count in each["hosts"].items()),
                as_code(as_written(each["kept_url"])),
            )
            for each in report.largest_duplicate_sets
        ]
        if rows:
            yield "## The largest sets of duplicates"
            yield as_table(["documents", "different URLs", "largest hosts", "the one that was kept"], rows)

    def _pass(self) -> Pass:
        return wordings_pass(self.name, "reading similar pages", self.earlier_edits)

    async def _find_near(self, draft: Draft) -> None:
        table = draft.table
        await offload(_find_candidates, table)
        members = "SELECT number FROM candidates UNION SELECT original FROM candidates"
        results = await draft.read(self._pass(), members, self.round)
        draft.begin("comparing similar pages")
        with Wordings(table) as wordings:
            await offload(wordings.add_results, results)
            await offload(wordings.compare, "candidates", "copies")
        await offload(table.insert, "near", _with_kept_originals(table))
        await offload(table.discard, "candidates", "copies")

    def _drop(self, table: DocumentTable) -> None:
        table.execute(
            """CREATE TABLE members AS
               SELECT identical.number, coalesce(near.kept, identical.kept) AS kept, true AS is_exact
               FROM identical LEFT JOIN near ON near.number = identical.kept
               UNION ALL SELECT number, kept, false FROM near"""
        )
        table.drop(EXACT, "SELECT number, 'the same text', kept FROM members WHERE is_exact")
        if self.finds_near:
            table.drop(NEAR, "SELECT number, 'nearly the same text', kept FROM members WHERE NOT is_exact")
        table.fill("duplicates", "SELECT kept, count(*) FROM members GROUP BY kept")


def _rank(table: DocumentTable, scope: str) -> None:
    """Only documents of one `scope` can be duplicates, and the one with the lowest `rank` is kept."""
    table.execute(
        f"""CREATE TABLE ranks AS
            SELECT number, {scope} AS scope, row_number() OVER (ORDER BY {NEWEST_FIRST}) AS rank
            FROM remaining"""
    )


def _find_identical(table: DocumentTable) -> None:
    """Texts also count as identical if they were so before a step edited them."""
    table.execute(
        """CREATE TABLE twins AS SELECT number, scope, text_hash, rank AS best
           FROM texts JOIN ranks USING (number)
           WHERE text_hash IN (SELECT text_hash FROM texts GROUP BY text_hash HAVING count(*) > 1)"""
    )
    while table.execute("SELECT 1 FROM twins GROUP BY scope, text_hash HAVING min(best) < max(best) LIMIT 1"):
        table.execute(
            """CREATE OR REPLACE TABLE twins AS
               SELECT number, scope, text_hash, min(of_text) OVER (PARTITION BY number) AS best
               FROM (SELECT *, min(best) OVER (PARTITION BY scope, text_hash) AS of_text FROM twins)"""
        )
    table.execute(
        """CREATE TABLE identical AS SELECT DISTINCT twins.number, ranks.number AS kept
           FROM twins JOIN ranks ON rank = best WHERE twins.number != ranks.number"""
    )
    table.discard("twins")


def _find_candidates(table: DocumentTable) -> None:
    """A document has at most one `original` for each band, however many pages share a template."""
    table.execute(
        f"""CREATE TABLE bands AS SELECT rank, scope, {", ".join(BAND_COLUMNS)}
            FROM documents JOIN ranks USING (number) ANTI JOIN identical USING (number);
            CREATE TABLE pairs (rank BIGINT, best BIGINT)"""
    )
    for band in BAND_COLUMNS:
        table.execute(
            f"""INSERT INTO pairs SELECT rank, best FROM bands JOIN (
                    SELECT scope, {band}, min(rank) AS best FROM bands GROUP BY ALL HAVING count(*) > 1
                ) USING (scope, {band}) ANTI JOIN pairs USING (rank, best) WHERE rank > best"""
        )
        table.on_step()
    table.execute(
        """CREATE TABLE candidates AS SELECT own.number, other.number AS original
           FROM pairs JOIN ranks AS own USING (rank) JOIN ranks AS other ON other.rank = best"""
    )
    table.discard("bands", "pairs")


def _with_kept_originals(table: DocumentTable) -> Iterator[pa.Table]:
    """Each copy with its newest original that stays. Going from new to old, that is known by then."""
    is_dropped = bytearray(table.count)
    for rows in table.stream(
        """SELECT copies.* FROM copies JOIN ranks AS own USING (number)
           JOIN ranks AS other ON other.number = original ORDER BY own.rank, other.rank""",
        _PAIRS,
    ):
        is_chosen = np.zeros(rows.num_rows, np.bool_)
        for at, (number, original) in enumerate(zip(*rows.to_pydict().values(), strict=True)):
            if not is_dropped[number] and not is_dropped[original]:
                is_dropped[number] = is_chosen[at] = True
        yield rows.filter(is_chosen)


def _largest_sets(table: DocumentTable) -> list[dict[str, Any]]:
    rows = table.execute(
        f"""WITH largest AS (
                SELECT kept, total, url AS kept_url, id AS kept_id
                FROM (SELECT kept, count(*) + 1 AS total FROM members GROUP BY kept)
                JOIN documents ON number = kept ORDER BY total DESC, url, id LIMIT {_MOST_SETS}
            ), hosts AS (
                SELECT kept, total, kept_url, kept_id, host, count(*) AS n, count(DISTINCT page_key) AS urls
                FROM largest
                JOIN (SELECT number, kept FROM members UNION ALL SELECT kept, kept FROM largest) USING (kept)
                JOIN documents USING (number) GROUP BY ALL
            )
            SELECT kept, total, sum(urls) OVER (PARTITION BY kept), kept_url, host, n FROM hosts
            QUALIFY row_number() OVER (PARTITION BY kept ORDER BY n DESC, host) <= {_MOST_HOSTS}
            ORDER BY total DESC, kept_url, kept_id, n DESC, host"""
    )
    sets: dict[int, dict[str, Any]] = {}
    for kept, total, urls, kept_url, host, count in rows:
        sets.setdefault(kept, {"documents": total, "urls": urls, "kept_url": kept_url, "hosts": {}})
        sets[kept]["hosts"][host or "unknown"] = count
    return list(sets.values())
