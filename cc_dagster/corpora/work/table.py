"""A build's documents in DuckDB, which spills to disk. It is all that the steps share.

| name | has |
|---|---|
| `documents` | The signature of every document, dropped or not, and its `number` and `crawl`. |
| `drops` | The `number`, `step` and `reason` of each dropped one, and the number that was `kept` for it. |
| `remaining` | The documents that no step has dropped so far. |
| `texts` | The `number` and `text_hash` of each text that a document has, or had before it was edited. |
| `kept` | The remaining documents, with the columns that steps `fill`. |

A `number` is the document's position among the inputs, and `crawl` is that of its crawl in `crawls`.
"""

import contextlib
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cc_dagster.core.wording import printable
from cc_dagster.corpora.names import TRAIN
from cc_dagster.corpora.reading import Input, Numbers, by_folder, first_numbers, numbers_of
from cc_dagster.corpora.work.cache import DamagedPack, Shelf, rows_by_pack, write_pack
from cc_dagster.corpora.work.signatures import signatures_folder
from cc_dagster.documents.database import Database, connect
from cc_dagster.store.base import Store
from cc_dagster.store.row_sets import decode_rows

NUMBERS = pa.schema({"number": pa.int64()})
NEWEST_FIRST = "date DESC, id, file_path, number"

_ROWS_AT_ONCE = 100_000


class DocumentTable:
    """Its methods block. `on_step` is called after each piece of work, to show that the build is alive."""

    def __init__(
        self,
        store: Store,
        database: Database,
        files: Sequence[Input],
        spill: Path,
        on_step: Callable[[], None],
    ) -> None:
        self.store = store
        self.database = database
        self.files = files
        self.spill = spill
        self.on_step = on_step
        self.firsts = first_numbers(files)
        self.count = int(self.firsts[-1])
        self.crawls = sorted({file.crawl for file in files})
        self.dropped: dict[str, int] = {}

    def load(self) -> None:
        """Fill it from the signatures of the rows that count."""
        crawls = np.empty(len(self.files), np.int16)
        counts = np.ones(self.count, np.bool_)
        for slot, file in enumerate(self.files):
            crawls[slot] = self.crawls.index(file.crawl)
            if file.left_out:
                counts[self.firsts[slot] + decode_rows(file.left_out)] = False

        def described(rows: pa.Table) -> pa.Table:
            rows = rows.append_column("crawl", [crawls[rows["slot"].to_numpy()]])
            return rows.filter(counts[rows["number"].to_numpy()])

        tables = map(described, self.numbered(Shelf(signatures_folder)))
        self.create("documents", tables, '* EXCLUDE (slot, "row")')
        self.execute(
            f"""CREATE TABLE drops (number BIGINT, step VARCHAR, reason VARCHAR, kept BIGINT);
                CREATE VIEW remaining AS FROM documents ANTI JOIN drops USING (number);
                CREATE TABLE earlier_texts (number BIGINT, text_hash BLOB);
                CREATE VIEW texts AS SELECT number, text_hash FROM documents UNION ALL FROM earlier_texts;
                CREATE TABLE column_duplicates (number BIGINT, duplicates BIGINT);
                CREATE TABLE column_split (number BIGINT, split VARCHAR);
                CREATE VIEW kept AS
                SELECT remaining.*, coalesce(duplicates, 0) AS duplicates, coalesce(split, '{TRAIN}') AS split
                FROM remaining LEFT JOIN column_duplicates USING (number)
                LEFT JOIN column_split USING (number)"""
        )

    def drop(self, step: str, query: str, *, given: pa.Table | None = None) -> None:
        """Drop the documents that the query gives, each once with its reason and the number kept for it.

        One that is dropped already stays with its step.
        """
        ((count,),) = self.execute(
            f"""INSERT INTO drops SELECT number, ?, reason, kept
                FROM ({query}) AS chosen(number, reason, kept) ANTI JOIN drops USING (number)""",
            step,
            given=given,
        )
        self.dropped[step] = self.dropped.get(step, 0) + count

    def fill(self, column: str, query: str, *, given: pa.Table | None = None) -> None:
        """Set `duplicates` or `split` of `kept`. The query gives numbers and their values."""
        self.execute(f"INSERT INTO column_{column} {query}", given=given)

    def numbered(self, shelf: Shelf, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The packs' rows for our files, each with its `number`. Raises DamagedPack at the end."""
        start = 0
        damage = None
        for files in by_folder(self.files):
            try:
                coverage = shelf.covering(self.store, files)
                for rows in rows_by_pack(self.store, coverage, files, columns and ["row", *columns]):
                    slots = pc.add(rows["slot"], start)
                    rows = rows.drop_columns("slot").append_column("slot", slots)
                    yield rows.append_column("number", [numbers_of(rows, self.firsts)])
            except DamagedPack as error:
                damage = error
            start += len(files)
        if damage:
            raise damage

    def files_of(self, numbers: Numbers) -> Numbers:
        """The position of each document's file."""
        return np.searchsorted(self.firsts, numbers, side="right") - 1

    def create(self, name: str, tables: Iterable[pa.Table], select: str = "*") -> None:
        """Make a table of these rows. There must be at least one table of them."""
        statement = f"CREATE TABLE {name} AS"
        for rows in tables:
            self.execute(f"{statement} SELECT {select} FROM given", given=rows)
            statement = f"INSERT INTO {name}"
            self.on_step()

    def insert(self, name: str, tables: Iterable[pa.Table]) -> None:
        for rows in tables:
            self.execute(f"INSERT INTO {name} FROM given", given=rows)
            self.on_step()

    def discard(self, *names: str) -> None:
        """Delete a step's own tables, to free their room and their names."""
        self.execute("; ".join(f"DROP TABLE {name}" for name in names))

    def execute(self, statement: str, *values: object, given: pa.Table | None = None) -> list[Any]:
        """Run a statement and return its rows. It sees the Arrow table under the name `given`."""
        if given is None:
            return self.database.execute(statement, values).fetchall()
        self.database.register("given", given)
        rows = self.database.execute(statement, values).fetchall()
        self.database.unregister("given")
        return rows

    def stream(self, query: str, schema: pa.Schema) -> Iterator[pa.Table]:
        """The result in pieces, with the columns of `schema`. Other statements can run meanwhile."""
        with self.database.cursor() as cursor:
            for batch in pa.RecordBatchReader.from_stream(cursor.sql(query)):
                for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
                    yield pa.table(batch.slice(start, _ROWS_AT_ONCE)).select(schema.names).cast(schema)

    def export(self, query: str, shelf: Shelf, blocks: Iterable[slice]) -> None:
        """Store the query's rows as a pack for each block of files, with a position for their `number`."""
        held = pa.RecordBatchReader.from_stream(self.database.sql(f"FROM ({query}) LIMIT 0")).read_all()
        pieces = self.stream(f"FROM ({query}) ORDER BY number", held.schema)
        for block in blocks:
            firsts = self.firsts[block.start : block.stop + 1]
            while not held.num_rows or held["number"][-1].as_py() < firsts[-1]:
                piece = next(pieces, None)
                if piece is None:
                    break
                held = pa.concat_tables([held, piece])
            end = int(np.searchsorted(held["number"].to_numpy(), firsts[-1]))
            rows = _with_positions(held.slice(0, end), firsts)
            held = held.slice(end)
            files = self.files[block]
            write_pack(self.store, shelf.folder_for(files[0].folder), files, rows.schema, [rows], {})
            self.on_step()
        shelf.forget()


@contextlib.contextmanager
def open_table(
    store: Store, files: Sequence[Input], threads: int, spill: Path, on_step: Callable[[], None]
) -> Iterator[DocumentTable]:
    shutil.rmtree(spill, ignore_errors=True)
    spill.parent.mkdir(parents=True, exist_ok=True)
    try:
        with connect(threads, spill) as database:
            yield DocumentTable(store, database, files, spill, on_step)
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise OSError(f"DuckDB ran out of room in {spill}, or of memory: {printable(error)}") from None


def _with_positions(rows: pa.Table, firsts: Numbers) -> pa.Table:
    numbers = rows["number"].to_numpy()
    slots = np.searchsorted(firsts, numbers, side="right") - 1
    rows = rows.drop_columns("number").append_column("slot", [slots.astype(np.int32)])
    return rows.append_column("row", [(numbers - firsts[slots]).astype(np.int32)])
