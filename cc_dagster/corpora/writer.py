"""Writing the kept documents as a few large Parquet files, and naming them by their rows."""

import hashlib
import itertools
import json
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cc_dagster.core.concurrency import stop_check
from cc_dagster.core.files import move_into_place
from cc_dagster.corpora.counts import Dropped
from cc_dagster.corpora.final_rows import RowReader
from cc_dagster.corpora.packs import Coverage, Pack, part_for, read_pack, write_pack
from cc_dagster.corpora.reading import (
    Input,
    Numbers,
    first_numbers,
)
from cc_dagster.corpora.splits import TRAIN, VALIDATION
from cc_dagster.corpora.table import DocumentTable
from cc_dagster.documents.digest import RowDigest
from cc_dagster.documents.schema import DETAILS, SCHEMA as DOCUMENT_SCHEMA
from cc_dagster.store.base import Store
from cc_dagster.store.formats import Format

FORMAT = Format(version=1)
SCHEMA = pa.schema(
    [*DOCUMENT_SCHEMA, ("crawl", pa.string()), ("host", pa.string()), ("duplicates", pa.int64())]
)

# A repair relies on the same rows being cut into the same files, so PART_BYTES belongs to the format.
PART_BYTES = 512 << 20  # of rows, before compression
_ROW_GROUP_BYTES = 32 << 20
_BYTES_BESIDE_TEXT = 300
_SAMPLE_CHARACTERS = 2000
_PLANNED_ROWS = pa.schema(dict.fromkeys(["number", "duplicates", "size"], pa.int64()))
_NEW_TEXTS = pa.schema({"number": pa.int64(), "text_hash": pa.binary()})
_REPEATING_COLUMNS = ["language", "languages.list.element", "file_path", "crawl", "duplicates"]


def corpus_schema(details: bool) -> pa.Schema:
    return pa.schema([*SCHEMA, *DETAILS]) if details else SCHEMA


class DataFile(NamedTuple):
    """One file to write. `rows` has `_PLANNED_ROWS`, whose numbers count only the documents of `inputs`."""

    name: str
    inputs: list[Input]
    cuts: Coverage
    edits: Coverage
    rows: Pack
    size: int


class Planned(NamedTuple):
    by_split: dict[str | None, list[DataFile]]  # under None if the corpus is not split
    digest: str  # equal digests mean equal rows


def plan_data_files(
    table: DocumentTable, is_split: bool, cuts: Coverage, edits: Coverage, folder: str
) -> Planned:
    """Cuts the view `kept` into files. Their rows go to `folder`, so only one file's are ever in memory."""
    digest = hashlib.sha256("".join(file.sha256 for file in table.files).encode())
    by_split: dict[str | None, list[DataFile]] = {}
    for split in [TRAIN, VALIDATION] if is_split else [None]:
        files = []
        for rows in _rows_of_each_file(table, split or TRAIN):
            digest.update(f"{split} {rows.num_rows}".encode())
            digest.update(rows["number"].to_numpy().tobytes() + rows["duplicates"].to_numpy().tobytes())
            files.append(_plan_file(table, rows, cuts, edits, folder))
            table.on_step()
        by_split[split] = [
            file._replace(name=f"data/{split or 'part'}-{index:05d}-of-{len(files):05d}.parquet")
            for index, file in enumerate(files)
        ]
    for rows in table.stream(
        """SELECT number, text_hash FROM kept
           WHERE number IN (SELECT number FROM edits UNION SELECT number FROM unstripped) ORDER BY number""",
        _NEW_TEXTS,
    ):
        for number, text_hash in zip(*rows.to_pydict().values(), strict=True):
            digest.update(number.to_bytes(8, "little") + text_hash)
    return Planned(by_split, digest.hexdigest())


def _rows_of_each_file(table: DocumentTable, split: str) -> Iterator[pa.Table]:
    query = f"""SELECT number, duplicates, size FROM kept WHERE split = '{split}'
                ORDER BY crawl, file_path, "offset", id"""

    def pieces() -> Iterator[tuple[int, pa.Table]]:
        before = 0
        for rows in table.stream(query, _PLANNED_ROWS):
            ends = before + np.cumsum(rows["size"].to_numpy() + _BYTES_BESIDE_TEXT)
            before = int(ends[-1])
            groups = ends // PART_BYTES
            yield from ((groups[span.start], rows[span]) for span in _spans(groups))

    for _, own in itertools.groupby(pieces(), lambda piece: piece[0]):
        yield pa.concat_tables(rows for _, rows in own)


def _plan_file(
    table: DocumentTable, rows: pa.Table, cuts: Coverage, edits: Coverage, folder: str
) -> DataFile:
    numbers = rows["number"].to_numpy()
    owners = np.searchsorted(table.firsts, numbers, side="right") - 1
    needed, places = np.unique(owners, return_inverse=True)
    own = [table.files[at] for at in needed]
    rows = rows.set_column(0, "number", [numbers - table.firsts[owners] + first_numbers(own)[places]])
    pack = write_pack(table.store, folder, [], _PLANNED_ROWS, [rows.combine_chunks()], {})
    return DataFile("", own, part_for(cuts, own), part_for(edits, own), pack, pc.sum(rows["size"]).as_py())


def write_data_file(store: Store, planned: DataFile, folder: Path, details: bool) -> None:
    """The file appears in the local folder once it is whole. This runs in a worker."""
    numbers, duplicates, sizes = (column.to_numpy() for column in read_pack(store, planned.rows).columns)
    reader = RowReader(store, planned.inputs, planned.cuts, planned.edits, details)
    schema = corpus_schema(details)
    temporary = folder.parent / f"{uuid.uuid4().hex}.tmp"
    try:
        with pq.ParquetWriter(
            temporary,
            schema.with_metadata(FORMAT.stamp_metadata({})),
            compression="zstd",
            compression_level=3,
            use_dictionary=_REPEATING_COLUMNS,
            write_statistics=["date", "language", "crawl", "duplicates"],
            write_page_checksum=True,
        ) as file:
            for span in _spans(np.cumsum(sizes + _BYTES_BESIDE_TEXT) // _ROW_GROUP_BYTES):
                rows = reader.take(numbers[span])
                rows = rows.append_column("duplicates", [duplicates[span]])
                file.write_table(rows.select(schema.names))
        move_into_place(temporary, folder / planned.name)
    finally:
        temporary.unlink(missing_ok=True)


def read_back(splits: Mapping[str | None, Sequence[Path]], on_file: Callable[[], None]) -> str:
    """The version of the rows that the files really hold. A file that cannot be read is deleted."""
    digests = {name: _digest_of(files, on_file) for name, files in splits.items()}
    if None in digests:
        return digests[None]
    return hashlib.sha256("".join(f"{name}\t{each}\n" for name, each in digests.items()).encode()).hexdigest()


def _digest_of(files: Sequence[Path], on_file: Callable[[], None]) -> str:
    digest = RowDigest()
    check = stop_check()
    for path in files:
        with path.open("rb") as stream:
            try:
                file = pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=False)
                for index in range(file.num_row_groups):
                    check()
                    digest.update(file.read_row_group(index))
            except (pa.ArrowException, OSError) as error:
                stream.close()
                path.unlink()
                raise OSError(f"{path} did not read back as it was written ({error})") from None
        on_file()
    return digest.hexdigest()


def sample_lines(store: Store, inputs: Sequence[Input], sample: Sequence[Dropped], cuts: Coverage) -> bytes:
    """The sample of dropped rows as JSON lines, with the start of each text."""
    rows = RowReader(store, inputs, cuts, {}).take(np.array([each.number for each in sample])).to_pylist()
    lines = (
        {"step": dropped.step, "reason": dropped.reason}
        | {name: row[name] for name in ("url", "id", "crawl", "language")}
        | {"characters": len(row["text"]), "text": row["text"][:_SAMPLE_CHARACTERS]}
        for dropped, row in zip(sample, rows, strict=True)
    )
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()


def _spans(groups: Numbers) -> list[slice]:
    """The runs of equal values."""
    bounds = [0, *(np.flatnonzero(np.diff(groups)) + 1), len(groups)]
    return [slice(start, end) for start, end in itertools.pairwise(bounds) if end > start]
