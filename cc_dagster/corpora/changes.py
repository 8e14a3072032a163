"""Comparing two versions of a corpus, URL by URL.

They are compared by their outlines, which have a hash of each row's URL and of its text. An outline tells no
URL, so it can stay when a takedown deletes its version.
"""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.core.concurrency import stop_check
from cc_dagster.core.errors import InputError, StorageError
from cc_dagster.core.wording import printable
from cc_dagster.corpora.versions import NOTHING, Versions
from cc_dagster.documents.database import Database, connect
from cc_dagster.store.base import Store
from cc_dagster.store.formats import Format

ADDED, CHANGED, REMOVED = KINDS = ("added", "changed", "removed")

_FORMAT = Format(version=1)
_OUTLINE = pa.schema({"url_hash": pa.binary(), "text_hash": pa.binary(), "date": pa.timestamp("us", "UTC")})
_OWN_COLUMNS = pa.schema({"change": pa.string(), "url_hash": pa.string()})
_MEGABYTES = 160  # for DuckDB, which keeps the rest on disk
_ROWS_AT_ONCE = 50_000


class UnreadableFile(StorageError):
    """A file of a version, its outline or the ledger is damaged or gone."""


def keep_outline(store: Store, name: str, version: str) -> None:
    """Store a version's outline, unless that is there or the version is damaged."""
    versions = Versions(store, name)
    path = versions.outline_path(version)
    if store.size(path) or not versions.is_whole(version):
        return
    outline = _outline_of_rows(store, _data_paths(versions, version))
    with contextlib.suppress(UnreadableFile), versions.temporary_file() as file:
        with file.open("wb") as stream:
            _FORMAT.write_parquet(stream, _OUTLINE, outline, {})
        store.publish(file, path)


class Comparison:
    """What changed from the version `earlier` to `version`.

    Of several rows with one URL, the newest stands for the page. The methods block, and write only to a
    temporary folder.
    """

    def __init__(self, store: Store, name: str, earlier: str, version: str) -> None:
        self._store = store
        self._versions = Versions(store, name)
        self._earlier = earlier
        self._version = version

    @property
    def is_possible(self) -> bool:
        """False if the earlier version was removed."""
        earlier = self._earlier
        return earlier == NOTHING or self._has_outline(earlier) or self._versions.is_whole(earlier)

    def counts(self) -> dict[str, int]:
        if self._earlier == self._version:
            return dict.fromkeys(KINDS, 0)
        if self._earlier == NOTHING:
            return dict.fromkeys(KINDS, 0) | {ADDED: self._count_urls()}
        with self._compared() as database:
            counted = database.execute("SELECT change, count(*) FROM changes GROUP BY change").fetchall()
        return dict.fromkeys(KINDS, 0) | dict(counted)

    def reader(self) -> pa.RecordBatchReader:
        """The removed URLs, and then the new rows in the order of the corpus."""
        paths = _data_paths(self._versions, self._version)
        with _parquet(self._store, paths[0]) as file:
            schema = pa.schema([*_OWN_COLUMNS, *file.schema_arrow])
        return pa.RecordBatchReader.from_batches(schema, self._batches(paths, schema))

    def _count_urls(self) -> int:
        """It spares a first build the reading of its texts."""
        with _database() as database:
            database.execute("CREATE TABLE urls (url VARCHAR)")
            for rows in _row_groups(self._store, _data_paths(self._versions, self._version), ["url"]):
                _insert(database, "urls SELECT url FROM given", rows)
            return int(database.execute("SELECT count(DISTINCT url) FROM urls").fetchall()[0][0])

    def _batches(self, paths: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        if self._earlier == self._version:
            return
        with self._compared() as database:
            for tables in (self._removed(database), self._new_rows(database, paths)):
                for rows in tables:
                    rows = pa.concat_tables([schema.empty_table(), rows], promote_options="default")
                    yield from rows.combine_chunks().to_batches()

    @contextlib.contextmanager
    def _compared(self) -> Iterator[Database]:
        """A database with the table `changes`, whose `number` is the position of the new row."""
        with _database() as database:
            self._load(database, "earlier", self._earlier)
            self._load(database, "later", self._version)
            database.execute(
                f"""CREATE TABLE changes AS SELECT url_hash, later.number, CASE
                        WHEN earlier.number IS NULL THEN '{ADDED}'
                        WHEN later.number IS NULL THEN '{REMOVED}' ELSE '{CHANGED}' END AS change
                    FROM earlier FULL JOIN later USING (url_hash)
                    WHERE earlier.text_hash IS DISTINCT FROM later.text_hash;
                    DROP TABLE earlier; DROP TABLE later"""
            )
            yield database

    def _load(self, database: Database, table: str, version: str) -> None:
        database.execute("CREATE TABLE outline (url_hash BLOB, text_hash BLOB, date BIGINT, number BIGINT)")
        first = 0
        for rows in self._outline(version):
            columns = [*rows.columns[:2], rows["date"].cast(pa.int64()), np.arange(first, first + len(rows))]
            _insert(database, "outline FROM given", pa.table(columns, [*_OUTLINE.names, "number"]))
            first += len(rows)
        database.execute(
            f"""CREATE TABLE {table} AS FROM outline
                QUALIFY row_number() OVER (PARTITION BY url_hash ORDER BY date DESC, text_hash, number) = 1;
                DROP TABLE outline"""
        )

    def _outline(self, version: str) -> Iterator[pa.Table]:
        if version == NOTHING:
            return
        if not self._has_outline(version):
            yield from _outline_of_rows(self._store, _data_paths(self._versions, version))
            return
        path = self._versions.outline_path(version)
        with _parquet(self._store, path, "Delete it, as it is made again from its version.") as file:
            _FORMAT.read_metadata(file.metadata.metadata, self._store.location(path))
            yield from map(pa.table, file.iter_batches(_ROWS_AT_ONCE))

    def _has_outline(self, version: str) -> bool:
        return bool(self._store.size(self._versions.outline_path(version)))

    def _removed(self, database: Database) -> Iterator[pa.Table]:
        """If the earlier version was deleted, the ledger still has the URLs that a step has dropped."""
        if not database.execute(f"FROM changes WHERE change = '{REMOVED}' LIMIT 1").fetchall():
            return
        versions = self._versions
        is_whole = versions.is_whole(self._earlier)
        database.execute("CREATE TABLE urls (url_hash BLOB, url VARCHAR)")
        paths = _data_paths(versions, self._earlier) if is_whole else versions.ledger_paths()
        for rows in _row_groups(self._store, paths, ["url"]):
            _insert(database, "urls SELECT unhex(sha256(url)), url FROM given", rows)
        yield from _stream(
            database,
            f"""SELECT DISTINCT change, lower(hex(url_hash)) AS url_hash, url
                FROM changes LEFT JOIN urls USING (url_hash) WHERE change = '{REMOVED}'
                ORDER BY url, url_hash""",
        )

    def _new_rows(self, database: Database, paths: Sequence[str]) -> Iterator[pa.Table]:
        """Reads only the row groups that hold a change."""
        pieces = _stream(
            database,
            """SELECT number, change, lower(hex(url_hash)) AS url_hash FROM changes
               WHERE number IS NOT NULL ORDER BY number""",
        )
        waiting = next(pieces, None)
        end = 0
        for path in paths:
            with _parquet(self._store, path) as file:
                for group in range(file.num_row_groups):
                    first = end
                    end += file.metadata.row_group(group).num_rows
                    while waiting and waiting["number"][0].as_py() < end:
                        count = int(np.searchsorted(waiting["number"].to_numpy(), end))
                        here = waiting.slice(0, count)
                        rows = file.read_row_group(group).take(here["number"].to_numpy() - first)
                        for name in _OWN_COLUMNS.names:
                            rows = rows.append_column(name, here[name])
                        yield rows
                        waiting = waiting.slice(count) or next(pieces, None)
            if not waiting:
                return


def _data_paths(versions: Versions, version: str) -> list[str]:
    record = versions.read(version)
    if not record:
        raise InputError(f"The version {version} of the corpus {versions.name} has been removed.")
    return [file.path for file in record.data_files]


def _outline_of_rows(store: Store, paths: Iterable[str]) -> Iterator[pa.Table]:
    for rows in _row_groups(store, paths, ["url", "text", "date"]):
        urls, texts = (rows[name].cast(pa.binary()).fill_null(b"").to_pylist() for name in ("url", "text"))
        url_hashes = [hashlib.sha256(url).digest() for url in urls]
        text_hashes = [hashlib.sha256(text).digest()[:12] for text in texts]
        yield pa.table([url_hashes, text_hashes, rows["date"]], _OUTLINE)


def _row_groups(store: Store, paths: Iterable[str], columns: Sequence[str]) -> Iterator[pa.Table]:
    check = stop_check()
    for path in paths:
        with _parquet(store, path) as file:
            for group in range(file.num_row_groups):
                check()
                yield file.read_row_group(group, columns, use_threads=False)


@contextlib.contextmanager
def _parquet(
    store: Store, path: str, remedy: str = "Run `cc-dagster verify` on the destination, and build again."
) -> Iterator[pq.ParquetFile]:
    try:
        with (
            store.local_copy(path) as copy,
            pq.ParquetFile(copy, page_checksum_verification=True, pre_buffer=False) as file,
        ):
            yield file
    except (pa.ArrowException, OSError, ValueError) as error:
        raise UnreadableFile(f"Cannot read {store.location(path)}: {printable(error)}. {remedy}") from None


@contextlib.contextmanager
def _database() -> Iterator[Database]:
    try:
        with (
            tempfile.TemporaryDirectory() as spill,
            connect(1, Path(spill), megabytes=_MEGABYTES) as database,
        ):
            yield database
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise StorageError(
            f"Comparing two versions ran out of room in {tempfile.gettempdir()}, or of memory: "
            f"{printable(error)}. Free some, or name another folder in TMPDIR."
        ) from None


def _insert(database: Database, into: str, rows: pa.Table) -> None:
    database.register("given", rows)
    database.execute(f"INSERT INTO {into}")
    database.unregister("given")


def _stream(database: Database, query: str) -> Iterator[pa.Table]:
    for batch in pa.RecordBatchReader.from_stream(database.sql(query)):
        for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
            yield pa.table(batch.slice(start, _ROWS_AT_ONCE))
