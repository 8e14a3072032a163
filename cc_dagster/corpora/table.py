"""The signatures of a build's documents in DuckDB, which spills them to disk.

The table `documents` loses rows to the table `drops` step by step, and what is left of it is the corpus.
A document's `number` is its place among the inputs, and `crawl` is the place of its crawl in `crawls`.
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
from cc_dagster.corpora.database import Database, connect
from cc_dagster.corpora.packs import DamagedPack, Shelf, rows_by_pack, write_pack
from cc_dagster.corpora.reading import Input, Numbers, by_folder, first_numbers, in_batches, numbers_of
from cc_dagster.store.base import Store

NUMBERS = pa.schema({"number": pa.int64()})

_ROWS_AT_ONCE = 100_000


class DocumentTable:
    """Its methods block. `on_step` is called after each piece of work, to show that the build is alive."""

    def __init__(
        self, store: Store, database: Database, files: Sequence[Input], on_step: Callable[[], None]
    ) -> None:
        self.store = store
        self.database = database
        self.files = files
        self.on_step = on_step
        self.firsts = first_numbers(files)
        self.count = int(self.firsts[-1])
        self.crawls = sorted({file.crawl for file in files})
        self.dropped: dict[str, int] = {}
        database.execute(
            """CREATE TABLE drops (number BIGINT, step VARCHAR, reason VARCHAR, kept_id VARCHAR,
                                   id VARCHAR, url VARCHAR, crawl SMALLINT)"""
        )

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

    def create(self, name: str, tables: Iterable[pa.Table], select: str = "*") -> None:
        """There must be at least one table."""
        statement = f"CREATE TABLE {name} AS"
        for rows in tables:
            self.execute(f"{statement} SELECT {select} FROM given", given=rows)
            statement = f"INSERT INTO {name}"
            self.on_step()

    def execute(self, statement: str, *values: object, given: pa.Table | None = None) -> list[Any]:
        """Returns the rows. The statement sees the Arrow table under the name `given`."""
        with self._seeing(given):
            return self.database.execute(statement, values).fetchall()

    def stream(self, query: str, schema: pa.Schema) -> Iterator[pa.Table]:
        """The result in pieces. Other statements can run meanwhile."""
        with self.database.cursor() as cursor:
            for batch in pa.RecordBatchReader.from_stream(cursor.sql(query)):
                for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
                    yield pa.table(batch.slice(start, _ROWS_AT_ONCE)).select(schema.names).cast(schema)

    def drop(self, step: str, query: str, *, given: pa.Table | None = None) -> None:
        """The query gives a `number`, a `reason` and a `kept_id`. Rows that are gone are not counted."""
        ((count,),) = self.execute(
            f"""INSERT INTO drops SELECT number, ?, chosen.reason, chosen.kept_id, id, url, crawl
                FROM documents JOIN ({query}) AS chosen(number, reason, kept_id) USING (number)""",
            step,
            given=given,
        )
        self.dropped[step] = self.dropped.get(step, 0) + count
        if count:
            self.execute(
                "DELETE FROM documents WHERE number IN (SELECT number FROM drops WHERE step = ?)", step
            )

    def replace_columns(self, names: Iterable[str], source: str) -> None:
        """The rows that the table `source` has take these columns from it."""
        columns = ", ".join(
            f'if(fresh.number IS NULL, documents."{name}", fresh."{name}") AS "{name}"' for name in names
        )
        self.execute(
            f"""CREATE OR REPLACE TABLE documents AS SELECT documents.* REPLACE ({columns})
                FROM documents LEFT JOIN {source} AS fresh ON documents.number = fresh.number"""
        )

    def export(self, query: str, shelf: Shelf) -> None:
        """Hand the column `number` of the result to tasks, as a pack for each batch of files."""
        pieces = self.stream(f"FROM ({query}) ORDER BY number", NUMBERS)
        held = NUMBERS.empty_table()
        done = 0
        for batch in in_batches(self.files):
            firsts = self.firsts[done : done + len(batch) + 1]
            done += len(batch)
            while not held.num_rows or held["number"][-1].as_py() < firsts[-1]:
                piece = next(pieces, None)
                if piece is None:
                    break
                held = pa.concat_tables([held, piece])
            end = int(np.searchsorted(held["number"].to_numpy(), firsts[-1]))
            rows = _with_places(held.slice(0, end), firsts)
            held = held.slice(end)
            write_pack(self.store, shelf.folder_for(batch[0].folder), batch, rows.schema, [rows], {})
            self.on_step()
        shelf.forget()

    @contextlib.contextmanager
    def _seeing(self, given: pa.Table | None) -> Iterator[None]:
        if given is not None:
            self.database.register("given", given)
        yield
        if given is not None:
            self.database.unregister("given")


@contextlib.contextmanager
def open_table(
    store: Store, files: Sequence[Input], threads: int, spill: Path, on_step: Callable[[], None]
) -> Iterator[DocumentTable]:
    shutil.rmtree(spill, ignore_errors=True)
    spill.parent.mkdir(parents=True, exist_ok=True)
    try:
        with connect(threads, spill) as database:
            yield DocumentTable(store, database, files, on_step)
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise OSError(f"DuckDB ran out of room in {spill}, or of memory: {printable(error)}") from None


def _with_places(rows: pa.Table, firsts: Numbers) -> pa.Table:
    numbers = rows["number"].to_numpy()
    slots = np.searchsorted(firsts, numbers, side="right") - 1
    rows = rows.drop_columns("number").append_column("slot", [slots.astype(np.int32)])
    return rows.append_column("row", [(numbers - firsts[slots]).astype(np.int32)])
