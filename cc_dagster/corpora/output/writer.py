"""Writing the kept documents as a few large Parquet files, and naming them by their rows."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cc_dagster.core.concurrency import offload, stop_check
from cc_dagster.core.files import file_sha256
from cc_dagster.corpora.reading import INPUT_SCHEMA, inputs_as_tables, inputs_in
from cc_dagster.corpora.versions import Versions
from cc_dagster.corpora.work.cache import Pack, read_pack, read_pack_in_pieces, write_pack
from cc_dagster.corpora.work.row_reader import Edit, RowReader, StoredEdit, spans_of, with_hosts
from cc_dagster.corpora.work.share import Share
from cc_dagster.corpora.work.table import DocumentTable
from cc_dagster.corpora.work.tasks import Task
from cc_dagster.documents.schema import SCHEMA as DOCUMENT_SCHEMA
from cc_dagster.inventory.holding import StoredFile
from cc_dagster.store.base import Store
from cc_dagster.store.formats import Format
from cc_dagster.store.row_digest import RowDigest

FORMAT = Format(version=1)
SCHEMA = pa.schema(
    [*DOCUMENT_SCHEMA, ("crawl", pa.string()), ("host", pa.string()), ("duplicates", pa.int64())]
)

# A repair relies on the same rows being cut into the same files, so PART_BYTES belongs to the format.
PART_BYTES = 512 << 20  # of rows, before compression
_ROW_GROUP_BYTES = 32 << 20
_BYTES_BESIDE_TEXT = 300
_PLANNED_ROWS = pa.schema(dict.fromkeys(["number", "duplicates", "size"], pa.int64()))
_NEW_TEXTS = pa.schema({"number": pa.int64(), "text_hash": pa.binary()})
_REPEATING_COLUMNS = ["language", "languages.list.element", "file_path", "crawl", "duplicates"]


def corpus_schema(of_documents: pa.Schema) -> pa.Schema:
    return pa.schema([*SCHEMA, *(column for column in of_documents if column.name not in SCHEMA.names)])


class DataFile(NamedTuple):
    """One file to write. `rows` has `_PLANNED_ROWS`, whose numbers count only the documents of `inputs`."""

    name: str
    split: str
    inputs: Pack
    rows: Pack
    size: int


def plan_data_files(table: DocumentTable, splits: Sequence[str], folder: str) -> tuple[list[DataFile], str]:
    """Cuts the view `kept` into files. Their rows go to `folder`, so only one file's are ever in memory.

    Also returns a digest of the picks. Equal digests mean equal rows.
    """
    digest = hashlib.sha256()
    for source in table.files:
        digest.update(source.sha256.encode())
    digest.update(" ".join(splits).encode())
    planned = []
    for split in splits:
        stem = split if len(splits) > 1 else "part"
        files = []
        for rows in _rows_of_each_file(table, split):
            digest.update(f"{stem} {rows.num_rows}".encode())
            digest.update(rows["number"].to_numpy().tobytes() + rows["duplicates"].to_numpy().tobytes())
            files.append(_plan_file(table, rows, split, folder))
            table.on_step()
        planned += [
            file._replace(name=f"data/{stem}-{position:05d}-of-{len(files):05d}.parquet")
            for position, file in enumerate(files)
        ]
    for rows in table.stream(
        """SELECT number, text_hash FROM kept
           WHERE number IN (SELECT number FROM earlier_texts) ORDER BY number""",
        _NEW_TEXTS,
    ):
        for number, text_hash in zip(*rows.to_pydict().values(), strict=True):
            digest.update(number.to_bytes(8, "little") + text_hash)
    return planned, digest.hexdigest()


def _rows_of_each_file(table: DocumentTable, split: str) -> Iterator[pa.Table]:
    # DuckDB can run out of memory if it joins and sorts in one statement.
    table.execute(
        f"""CREATE OR REPLACE TABLE unsorted AS
            SELECT number, duplicates, size, crawl, file_path, "offset", id
            FROM kept WHERE split = '{split}'"""
    )
    query = 'SELECT number, duplicates, size FROM unsorted ORDER BY crawl, file_path, "offset", id'

    def pieces() -> Iterator[tuple[int, pa.Table]]:
        before = 0
        for rows in table.stream(query, _PLANNED_ROWS):
            ends = before + np.cumsum(rows["size"].to_numpy() + _BYTES_BESIDE_TEXT)
            before = int(ends[-1])
            groups = ends // PART_BYTES
            yield from ((groups[span.start], rows[span]) for span in spans_of(groups))

    for _, own in itertools.groupby(pieces(), lambda piece: piece[0]):
        yield pa.concat_tables(rows for _, rows in own)


def _plan_file(table: DocumentTable, rows: pa.Table, split: str, folder: str) -> DataFile:
    numbers = rows["number"].to_numpy()
    owners = table.files_of(numbers)
    needed, slots = np.unique(owners, return_inverse=True)
    own_firsts = np.cumsum(np.append(0, table.firsts[needed + 1] - table.firsts[needed]))
    rows = rows.set_column(0, "number", [numbers - table.firsts[owners] + own_firsts[slots]])
    inputs = inputs_as_tables(table.files[at] for at in needed.tolist())
    return DataFile(
        name="",
        split=split,
        inputs=write_pack(table.store, folder, [], INPUT_SCHEMA, inputs, {}),
        rows=write_pack(table.store, folder, [], _PLANNED_ROWS, [rows.combine_chunks()], {}),
        size=pc.sum(rows["size"]).as_py(),
    )


async def write_data_files(
    share: Share, planned: Sequence[DataFile], edits: Sequence[Edit], staged: str
) -> None:
    """Write those of this share's files that the destination's folder `staged` still lacks."""
    present = await offload(share.store.list, staged)
    lacking = [file for file in share.own(planned) if f"{staged}/{file.name}" not in present]
    share.meter.begin("writing", len(lacking), "files")
    shared = share.stored(edits), share.inputs.schema, share.versions.name, staged
    await share.each(_write_data_file, [Task(1, file.size, (file, *shared)) for file in lacking])


def _write_data_file(
    store: Store, planned: DataFile, edits: Sequence[StoredEdit], columns: pa.Schema, corpus: str, staged: str
) -> None:
    """Write one file, which appears once it is whole. This runs in a worker."""
    numbers, duplicates, sizes = (column.to_numpy() for column in read_pack(store, planned.rows).columns)
    files = inputs_in(read_pack_in_pieces(store, planned.inputs))
    reader = RowReader(store, files, columns.names, edits)
    schema = corpus_schema(columns)
    with Versions(store, corpus).temporary_file() as temporary:
        with pq.ParquetWriter(
            temporary,
            schema.with_metadata(FORMAT.stamp_metadata({})),
            compression="zstd",
            compression_level=3,
            use_dictionary=_REPEATING_COLUMNS,
            write_statistics=["date", "language", "crawl", "duplicates"],
            write_page_checksum=True,
        ) as file:
            for span in spans_of(np.cumsum(sizes + _BYTES_BESIDE_TEXT) // _ROW_GROUP_BYTES):
                rows = with_hosts(reader.take(numbers[span]))
                rows = rows.append_column("duplicates", [duplicates[span]])
                file.write_table(rows.select(schema.names))
        store.publish(temporary, f"{staged}/{planned.name}")


def read_back(
    store: Store, staged: str, files: Sequence[DataFile], splits: Sequence[str], on_file: Callable[[], None]
) -> tuple[str, list[StoredFile]]:
    """The version of the rows that the files really hold, and the files under their planned names."""
    digests = {split: RowDigest() for split in splits}
    stored = []
    for planned in files:
        stored.append(_read_into(digests[planned.split], store, staged, planned.name))
        on_file()
    if len(splits) == 1:
        return digests[splits[0]].hexdigest(), stored
    lines = "".join(f"{split}\t{digest.hexdigest()}\n" for split, digest in digests.items())
    return hashlib.sha256(lines.encode()).hexdigest(), stored


def _read_into(digest: RowDigest, store: Store, staged: str, name: str) -> StoredFile:
    """Add the file's rows to the digest. A file that cannot be read is deleted."""
    path = f"{staged}/{name}"
    check = stop_check()
    with store.local_copy(path) as copy, copy.open("rb") as stream:
        try:
            file = pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=False)
            for position in range(file.num_row_groups):
                check()
                digest.update(file.read_row_group(position))
        except (pa.ArrowException, OSError) as error:
            stream.close()
            store.delete([path])
            raise OSError(f"{store.location(path)} did not read back as it was written ({error})") from None
        return StoredFile(name, copy.stat().st_size, file_sha256(copy))
