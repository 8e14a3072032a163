"""Deciding which documents a corpus keeps, from their signatures and verdicts alone.

Documents are numbered in the order of the inputs. DuckDB holds the signatures and spills them to disk.
Only a few numbers for each document stay in memory.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.corpora.clusters import Clusters, Numbers
from cc_dagster.corpora.database import Database
from cc_dagster.corpora.packs import Coverage, DamagedPack, Pack, read_pack
from cc_dagster.corpora.reading import Input, open_files
from cc_dagster.corpora.signatures import BAND_COLUMNS, text_hashes
from cc_dagster.corpora.steps import COPIES, EXACT, EXCLUDE, NEAR, REPEATED, Steps
from cc_dagster.crawls.exclusions import Exclusions
from cc_dagster.store.base import Store

SAMPLE_ROWS = 20  # for each step
_MOST_REASONS = _MOST_HOSTS = 20
_RECORDS = pa.schema({"id": pa.string(), "file_path": pa.string(), "offset": pa.int64()})
_COLUMNS = ["number", "crawl", "id", "file_path", "offset", "date", "language", "host", "text_hash"]


class Dropped(NamedTuple):
    number: int
    step: str
    reason: str | None


@dataclass(frozen=True, kw_only=True)
class KeptRows:
    """`numbers` are the kept documents in the corpus's order, and `duplicates` and `sizes` go with them."""

    numbers: Numbers
    duplicates: Numbers
    sizes: Numbers
    digest: str  # equal digests mean equal rows
    edits: Coverage  # the verdicts that hold a new text
    dropped: dict[str, int]
    reasons: dict[str, dict[str, int]]
    sample: list[Dropped]
    languages: dict[str, int]
    top_hosts: dict[str, int]
    matched: Exclusions  # for the lock file: they leave out the same documents
    listed: Exclusions  # those that matched a document
    copies: (
        pa.Table
    )  # the id, file_path and offset of each page that is excluded by itself, and of its copies
    excluded_by_archive: dict[str, int]  # by the key of Common Crawl's file
    excluded_by_input: Numbers


def first_numbers(inputs: Sequence[Input]) -> Numbers:
    """The number of each input's first document, and last the number of all documents."""
    return np.cumsum([0, *(file.rows for file in inputs)], dtype=np.int64)


class RowPicker:
    """The table `documents` loses rows step by step, and what is left of it is the corpus."""

    def __init__(
        self,
        store: Store,
        database: Database,
        inputs: Sequence[Input],
        on_step: Callable[[], None],
        detailed: Collection[str] = (),
    ) -> None:
        """`on_step` is called after each pack and each pass over the signatures.

        `detailed` are the hashes of the recipes that have details.
        """
        self._on_step = on_step
        self._store, self._database, self._inputs = store, database, inputs
        self._firsts = first_numbers(inputs)
        self._count = int(self._firsts[-1])
        self._is_kept = np.ones(self._count, np.bool_)
        self._sizes = np.zeros(self._count, np.int64)
        self._dropped: dict[str, int] = {}
        self._detailed = np.array([file.recipe in detailed for file in inputs], np.bool_)

    def pick(
        self, signatures: Coverage, verdicts: Coverage, exclusions: Exclusions, steps: Steps
    ) -> KeptRows:
        """Raises DamagedPack, after deleting every damaged pack of that kind."""
        on_sites, pages, matched, listed = self._load_signatures(signatures, exclusions)
        copies = self._exclude(on_sites, pages) if len(exclusions) else _RECORDS.empty_table()
        excluded = np.flatnonzero(~self._is_kept)
        by_archive = self._run(
            """SELECT file_path, count(DISTINCT id) AS n FROM documents SEMI JOIN given USING (number)
               GROUP BY file_path""",
            pa.table({"number": excluded}),
        )
        self._delete(excluded)
        edited_packs = self._apply_verdicts(verdicts, steps)
        self._drop_repeated_records()
        duplicates = self._deduplicate(steps.dedup)
        numbers = self._numbers('SELECT number FROM documents ORDER BY crawl, file_path, "offset", id')
        return KeptRows(
            numbers=numbers,
            duplicates=duplicates[numbers],
            sizes=self._sizes[numbers],
            digest=self._digest(numbers, duplicates),
            edits={sha256: slot for sha256, slot in verdicts.items() if slot.pack in edited_packs},
            dropped=self._dropped,
            reasons=self._reasons(),
            sample=self._sample(),
            languages=self._most_common("coalesce(language, 'unknown')", None),
            top_hosts=self._most_common("host", _MOST_HOSTS),
            matched=matched,
            listed=listed,
            copies=copies,
            excluded_by_archive=dict(zip(by_archive["file_path"], by_archive["n"].tolist(), strict=True)),
            excluded_by_input=np.diff(np.searchsorted(excluded, self._firsts)),
        )

    def _load_signatures(
        self, signatures: Coverage, exclusions: Exclusions
    ) -> tuple[Any, Any, Exclusions, Exclusions]:
        on_sites, pages = np.zeros((2, self._count), np.bool_)
        matched = []
        listed = []
        statement = "CREATE TABLE documents AS"
        for numbers, rows in self._numbered(signatures):
            if "url" not in rows.column_names:  # the signatures of an earlier release
                rows = rows.append_column("url", self._urls(numbers, exclusions.needs_urls(rows)))
            matches = exclusions.match(rows)
            on_sites[numbers], pages[numbers] = matches.sites, matches.pages
            matched.append(Exclusions(matches.hashes))
            listed.append(Exclusions(matches.listed))
            self._sizes[numbers] = rows["size"].to_numpy()
            self._run(f"{statement} FROM given", rows.select(_COLUMNS + BAND_COLUMNS))
            statement = "INSERT INTO documents"
        return on_sites, pages, Exclusions.joined(matched), Exclusions.joined(listed)

    def _urls(self, numbers: Numbers, is_wanted: Any) -> pa.Array:
        """The URLs of these documents, read only from the files that hold a wanted one."""
        urls = np.full(len(numbers), None, object)
        inputs = np.searchsorted(self._firsts, numbers, side="right") - 1
        for index in np.unique(inputs[is_wanted]):
            (file,) = open_files(self._store, [self._inputs[index]])
            rows = np.flatnonzero(inputs == index)
            column = file.read(["url"], use_threads=False)["url"]
            urls[rows] = column.take(numbers[rows] - self._firsts[index]).to_pylist()
        return pa.array(urls, pa.string())

    def _exclude(self, on_sites: Any, pages: Any) -> pa.Table:
        """Copies are sought among all documents, whatever the other steps would make of them."""
        self._drop(EXCLUDE, np.flatnonzero(on_sites | pages), keep_rows=True)
        clusters = Clusters(self._database, self._count, self._on_step)
        clusters.link(["text_hash", *BAND_COLUMNS] if pages.any() else [])
        roots = clusters.roots()
        copies = np.flatnonzero(np.isin(roots, roots[pages]) & self._is_kept)
        records = self._run(
            'SELECT id, file_path, "offset" FROM documents SEMI JOIN given USING (number)',
            pa.table({"number": np.union1d(copies, np.flatnonzero(pages))}),
        )
        self._drop(COPIES, copies, keep_rows=True)
        return pa.table(records, _RECORDS)

    def _apply_verdicts(self, verdicts: Coverage, steps: Steps) -> set[Pack]:
        """Returns the packs that hold new texts."""
        self._database.execute(
            "CREATE TABLE drops (number BIGINT, step VARCHAR, reason VARCHAR);"
            "CREATE TABLE edits (number BIGINT, text_hash BLOB)"
        )
        edited_packs = set()
        for numbers, rows in self._numbered(verdicts) if steps.judges else ():
            rows = rows.filter(self._is_kept[numbers])
            self._run("INSERT INTO drops SELECT number, step, reason FROM given WHERE step IS NOT NULL", rows)
            if (edits := rows.filter(rows["text"].is_valid())).num_rows:
                numbers = edits["number"].to_numpy()
                self._sizes[numbers] = pc.binary_length(edits["text"]).to_numpy()
                hashes = pa.table({"number": numbers, "text_hash": text_hashes(edits["text"].to_pylist())})
                self._run("INSERT INTO edits FROM given", hashes)
                edited_packs.add(verdicts[self._inputs[self._input_of(numbers[0])].sha256].pack)
        for step in steps.judges:
            self._drop(step, self._numbers("SELECT number FROM drops WHERE step = ?", step))
        return edited_packs

    def _drop_repeated_records(self) -> None:
        """Two recipes or two queries can both hold the same record of the same file.

        A copy with details is preferred.
        """
        if self._detailed.any() and not self._detailed.all():
            detailed = np.flatnonzero(np.repeat(self._detailed, np.diff(self._firsts)))
            plain = self._run(
                """SELECT number FROM (FROM documents ANTI JOIN given USING (number)) AS plain SEMI JOIN (
                       SELECT file_path, id FROM documents SEMI JOIN given USING (number)
                   ) AS detailed USING (file_path, id)""",
                pa.table({"number": detailed}),
            )["number"]
            if len(plain):
                self._drop(REPEATED, plain)
        repeated = self._numbers(
            """SELECT number FROM documents JOIN (
                   SELECT file_path, id, min(number) AS lowest FROM documents GROUP BY ALL HAVING count(*) > 1
               ) USING (file_path, id) WHERE number > lowest"""
        )
        if len(repeated):
            self._drop(REPEATED, repeated)

    def _deduplicate(self, mode: str) -> Numbers:
        """Returns, for each document, the number of other documents in its cluster."""
        if mode == "none":
            return np.zeros(self._count, np.int64)
        clusters, within_crawl = Clusters(self._database, self._count, self._on_step), mode == "crawl"
        self._database.execute(
            """CREATE VIEW texts AS SELECT number, crawl, text_hash FROM documents UNION ALL
               SELECT number, crawl, edits.text_hash FROM documents JOIN edits USING (number)"""
        )
        clusters.link(["text_hash"], table="texts", within_crawl=within_crawl)
        exact = int(np.count_nonzero(clusters.roots() != np.arange(self._count)))
        clusters.link([] if mode == "exact" else BAND_COLUMNS, within_crawl=within_crawl)
        roots = clusters.roots()
        others = np.bincount(roots, minlength=self._count)[roots] - 1
        members = np.flatnonzero(others)
        older = self._run(
            """SELECT number FROM documents JOIN given USING (number)
               QUALIFY row_number() OVER (PARTITION BY root ORDER BY date DESC, id, file_path) > 1""",
            pa.table({"number": members, "root": roots[members]}),
        )["number"]
        self._delete(older)
        self._dropped |= {EXACT: exact} | ({} if mode == "exact" else {NEAR: len(older) - exact})
        return others

    def _numbered(self, coverage: Coverage) -> Iterator[tuple[Numbers, pa.Table]]:
        """The packs' rows for our inputs, with the columns `number` and `crawl`, which is its rank."""
        ranks = {crawl: rank for rank, crawl in enumerate(sorted({file.crawl for file in self._inputs}))}
        wanted, damage = defaultdict[Pack, dict[int, int]](dict), None
        for index, file in enumerate(self._inputs):
            wanted[coverage[file.sha256].pack][coverage[file.sha256].number] = index
        for pack, inputs in wanted.items():
            self._on_step()
            try:
                rows = read_pack(self._store, pack)
            except DamagedPack as error:
                damage = error
                continue
            places = pc.index_in(rows["slot"], pa.array(inputs, pa.int32()))
            rows, places = rows.filter(places.is_valid()), places.drop_null().to_numpy()
            indices = np.array([*inputs.values()])
            numbers = self._firsts[indices][places] + rows["row"].to_numpy()
            crawls = np.array([ranks[self._inputs[index].crawl] for index in indices], np.int16)[places]
            yield numbers, rows.append_column("number", [numbers]).append_column("crawl", [crawls])
        if damage:
            raise damage

    def _input_of(self, number: int) -> int:
        return int(np.searchsorted(self._firsts, number, side="right")) - 1

    def _drop(self, step: str, numbers: Numbers, *, keep_rows: bool = False) -> None:
        self._dropped[step] = self._dropped.get(step, 0) + len(numbers)
        self._is_kept[numbers] = False
        if not keep_rows:
            self._delete(numbers)

    def _delete(self, numbers: Numbers) -> None:
        self._run("DELETE FROM documents WHERE number IN (FROM given)", pa.table({"number": numbers}))

    def _digest(self, numbers: Numbers, duplicates: Numbers) -> str:
        digest = hashlib.sha256("".join(file.sha256 for file in self._inputs).encode())
        digest.update(numbers.tobytes() + duplicates.tobytes())
        self._database.execute("FROM edits ORDER BY number")
        while edits := self._database.fetchmany(10_000):
            digest.update(repr(edits).encode())
        return digest.hexdigest()

    def _reasons(self) -> dict[str, dict[str, int]]:
        reasons: dict[str, dict[str, int]] = defaultdict(dict)
        for step, reason, count in self._database.execute(
            f"""SELECT step, reason, count(*) AS n FROM drops WHERE reason IS NOT NULL GROUP BY step, reason
                QUALIFY row_number() OVER (PARTITION BY step ORDER BY n DESC, reason) <= {_MOST_REASONS}
                ORDER BY step, n DESC, reason"""
        ).fetchall():
            reasons[step][reason] = count
        return dict(reasons)

    def _sample(self) -> list[Dropped]:
        """Spread over the documents, and taking from each of a step's reasons in turn."""
        rows = self._database.execute(
            f"""SELECT number, step, reason FROM (
                    SELECT *, row_number() OVER (PARTITION BY step, reason ORDER BY hash(number)) AS turn
                    FROM drops
                ) WHERE turn <= {SAMPLE_ROWS}
                QUALIFY row_number() OVER (PARTITION BY step ORDER BY turn, reason) <= {SAMPLE_ROWS}
                ORDER BY step, reason, number"""
        ).fetchall()
        return [Dropped(*row) for row in rows]

    def _most_common(self, value: str, limit: int | None) -> dict[str, int]:
        query = f"""SELECT {value} AS value, count(*) AS n FROM documents WHERE value IS NOT NULL
                    GROUP BY value ORDER BY n DESC, value LIMIT ?"""
        return dict(self._database.execute(query, [limit]).fetchall())

    def _numbers(self, query: str, *values: str) -> Numbers:
        return np.asarray(self._database.execute(query, values).fetchnumpy()["number"], np.int64)

    def _run(self, statement: str, given: pa.Table) -> dict[str, Any]:
        """The statement sees the table under the name `given`."""
        self._database.register("given", given)
        result = self._database.execute(statement).fetchnumpy()
        self._database.unregister("given")
        return result
