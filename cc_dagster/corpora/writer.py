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
from cc_dagster.corpora.packs import Coverage, Pack, part_for, read_pack
from cc_dagster.corpora.picking import KeptRows, Split
from cc_dagster.corpora.reading import (
    Input,
    Numbers,
    first_numbers,
    in_batches,
    open_files,
    read_row_group,
    with_texts,
)
from cc_dagster.corpora.stripping import with_cuts
from cc_dagster.crawls.exclusions import hosts_of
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
_TABLES_AT_ONCE = 500
_REPEATING_COLUMNS = ["language", "languages.list.element", "file_path", "crawl", "duplicates"]


def corpus_schema(details: bool) -> pa.Schema:
    return pa.schema([*SCHEMA, *DETAILS]) if details else SCHEMA


class DataFile(NamedTuple):
    """One file to write. `numbers` count the documents of `inputs`, which are only those that it needs."""

    name: str
    inputs: list[Input]
    cuts: Coverage
    edits: Coverage
    numbers: Numbers
    duplicates: Numbers
    sizes: Numbers


def plan_data_files(inputs: Sequence[Input], kept: KeptRows) -> dict[str | None, list[DataFile]]:
    """By split."""
    return {name: list(_plan(inputs, kept, name or "part", split)) for name, split in kept.splits.items()}


def _plan(inputs: Sequence[Input], kept: KeptRows, stem: str, split: Split) -> Iterator[DataFile]:
    firsts = first_numbers(inputs)
    spans = _spans(split.sizes, PART_BYTES)
    for index, span in enumerate(spans):
        owners = np.searchsorted(firsts, split.numbers[span], side="right") - 1
        needed, places = np.unique(owners, return_inverse=True)
        own = [inputs[at] for at in needed]
        yield DataFile(
            f"data/{stem}-{index:05d}-of-{len(spans):05d}.parquet",
            own,
            part_for(kept.cuts, own),
            part_for(kept.edits, own),
            split.numbers[span] - firsts[owners] + first_numbers(own)[places],
            split.duplicates[span],
            split.sizes[span],
        )


def write_data_file(store: Store, planned: DataFile, folder: Path, details: bool) -> None:
    """The file appears in the local folder once it is whole. This runs in a worker."""
    reader = _RowReader(store, planned.inputs, planned.cuts, planned.edits, details)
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
            for span in _spans(planned.sizes, _ROW_GROUP_BYTES):
                rows = reader.take(planned.numbers[span])
                rows = rows.append_column("duplicates", [planned.duplicates[span]])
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
    rows = _RowReader(store, inputs, cuts, {}).take(np.array([each.number for each in sample])).to_pylist()
    lines = (
        {"step": dropped.step, "reason": dropped.reason}
        | {name: row[name] for name in ("url", "id", "crawl", "language")}
        | {"characters": len(row["text"]), "text": row["text"][:_SAMPLE_CHARACTERS]}
        for dropped, row in zip(sample, rows, strict=True)
    )
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()


def _spans(sizes: Numbers, most_bytes: int) -> list[slice]:
    groups = np.cumsum(sizes + _BYTES_BESIDE_TEXT) // most_bytes
    bounds = [0, *(np.flatnonzero(np.diff(groups)) + 1), len(sizes)]
    return [slice(start, end) for start, end in itertools.pairwise(bounds) if end > start]


class _Changes:
    """One column of the cuts or of the edits. It keeps the last pack, which the next call may need."""

    def __init__(self, store: Store, coverage: Coverage, column: str) -> None:
        self._store = store
        self._coverage = coverage
        self._column = column
        self._last: dict[Pack, pa.Table] = {}

    def of(self, source: Input, wanted: Numbers) -> pa.ChunkedArray | None:
        """A value or null for each of these rows of the file."""
        slot = self._coverage.get(source.sha256)
        if not slot:
            return None
        if slot.pack not in self._last:
            self._last = {slot.pack: read_pack(self._store, slot.pack).select(["slot", "row", self._column])}
        own = self._last[slot.pack].filter(pc.field("slot") == slot.number)
        return own[self._column].take(pc.index_in(wanted.astype(np.int32), own["row"]))


class _RowReader:
    """Documents by their numbers. It keeps the last file, which the next call may need."""

    def __init__(
        self, store: Store, inputs: Sequence[Input], cuts: Coverage, edits: Coverage, details: bool = False
    ) -> None:
        self._store = store
        self._inputs = inputs
        self._cuts = _Changes(store, cuts, "cut")
        self._edits = _Changes(store, edits, "text")
        self._details = details
        self._firsts = first_numbers(inputs)
        self._last_file: dict[Input, pq.ParquetFile] = {}

    def take(self, numbers: Numbers) -> pa.Table:
        ascending = np.sort(numbers)
        bounds = np.searchsorted(ascending, self._firsts)
        wanted = {
            self._inputs[at]: ascending[bounds[at] : bounds[at + 1]] - self._firsts[at]
            for at in np.flatnonzero(np.diff(bounds)).tolist()
        }
        pieces = (self._rows(source, file, wanted[source]) for source, file in self._open([*wanted]))
        # A table of a few rows takes far more memory than its values do, so they are joined as they come.
        bundles = iter(lambda: list(itertools.islice(pieces, _TABLES_AT_ONCE)), [])
        rows = pa.concat_tables([pa.concat_tables(bundle).combine_chunks() for bundle in bundles])
        if not np.array_equal(ascending, numbers):  # single pages are stored in the order of their arrival
            rows = rows.take(np.searchsorted(ascending, numbers))
        return rows.append_column("host", hosts_of(rows["url"].to_pylist()))

    def _open(self, inputs: list[Input]) -> Iterator[tuple[Input, pq.ParquetFile]]:
        if inputs[0] in self._last_file:
            yield inputs[0], self._last_file[inputs.pop(0)]
        for batch in in_batches(inputs):
            for source, file in zip(batch, open_files(self._store, batch), strict=True):
                self._last_file = {source: file}
                yield source, file

    def _rows(self, source: Input, file: pq.ParquetFile, wanted: Numbers) -> pa.Table:
        pieces = []
        first = 0
        for index in range(file.num_row_groups):
            end = first + file.metadata.row_group(index).num_rows
            here = wanted[wanted.searchsorted(first) : wanted.searchsorted(end)]
            if len(here):
                group = read_row_group(file, index, self._details)
                pieces.append(group if len(here) == end - first else group.take(here - first))
            first = end
        rows = pa.concat_tables(pieces)
        cuts = self._cuts.of(source, wanted)
        if cuts is not None:
            rows = with_cuts(rows, cuts)
        edits = self._edits.of(source, wanted)
        if edits is not None:
            rows = with_texts(rows, pc.coalesce(edits, rows["text"]))
        return rows.append_column("crawl", pa.repeat(source.crawl, rows.num_rows))
