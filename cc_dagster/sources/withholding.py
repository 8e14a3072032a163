"""Keeping the rows of taken-down pages out of a file of documents or of a table.

A file notes which rows it lacks, and the digest that it would have with them. So a lock file or a snapshot
that lists it can still be rebuilt and compared where the takedown is not known.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.crawls.exclusions import Mask
from cc_dagster.inventory.erasure import read_naming_columns
from cc_dagster.jobs.takedowns import TAKEN_DOWN, Covered, Takedowns
from cc_dagster.sources.outputs import FORMAT
from cc_dagster.store.row_digest import RowDigest
from cc_dagster.store.row_sets import Rows, decode_rows, encode_rows

_REPEATING_COLUMNS = ["language", "languages.list.element", "file_path"]
_BY_NO_TAKEDOWN = 0  # stands in `withheld_by` where the next run is to make the file anew


class Withheld(NamedTuple):
    """The digest of a file with all its rows, and the encoded numbers, among those, of the ones it lacks."""

    whole_digest: str | None
    rows: str = ""

    @classmethod
    def of(cls, row_digest: str | None, noted: str | None) -> "Withheld":
        """From a file's digest and the text that it or a snapshot has as `withheld`."""
        return cls(*noted.split()) if noted else cls(row_digest)

    def as_text(self) -> str:
        return f"{self.whole_digest} {self.rows}"

    def numbers(self, count: int) -> Rows:
        """For each of the `count` rows that the file has, its number among all rows."""
        lacking = decode_rows(self.rows)
        return np.delete(np.arange(count + len(lacking), dtype=np.int64), lacking)


def facts_of_skipping(by: Collection[int]) -> dict[str, Any]:
    """What a reader notes in its file if it made no rows of some records, because of these hashes."""
    return {"withheld": Withheld("unknown").as_text(), "withheld_by": sorted(by)} if by else {}


def covered_rows(file: Path, takedowns: Takedowns) -> Covered:
    with file.open("rb") as stream:
        parquet = pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=False)
        groups = range(parquet.num_row_groups)
        found = [takedowns.match(read_naming_columns(parquet, group, with_text=True)) for group in groups]
    return Covered(
        np.concatenate([np.zeros(0, np.bool_), *(each.rows for each in found)]),
        np.unique(np.concatenate([np.zeros(0, np.uint64), *(each.by for each in found)])),
    )


def withhold(staged: Path, takedowns: Takedowns, asked: str) -> None:
    """Take out of a new file the rows that are taken down, and those that a rebuild `asked` to be without."""
    covered = covered_rows(staged, takedowns)
    is_asked = np.isin(np.arange(len(covered.rows)), decode_rows(asked))
    by = [*covered.by.tolist(), *([_BY_NO_TAKEDOWN] if (is_asked & ~covered.rows).any() else [])]
    if by:
        rewritten = staged.with_stem(f"{staged.stem}-withheld")
        try:
            write_without(staged, rewritten, covered.rows | is_asked, by)
            rewritten.replace(staged)
        finally:
            rewritten.unlink(missing_ok=True)


def write_without(
    file: Path,
    target: Path,
    going: Mask,
    by: list[int],
    new_source: Mapping[str, str] | None = None,
    *,
    reason: str = TAKEN_DOWN,
    noting: Mapping[str, Any] | None = None,
) -> None:
    """Write a file again without some rows, which count under `reason`. `noting` changes its metadata.

    With a `new_source`, their records have left the source too, so the file does not count as lacking them.
    """
    before = RowDigest()
    after = RowDigest()
    languages = Counter[str]()
    with file.open("rb") as stream:
        parquet = pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=False)
        facts: dict[str, Any] = FORMAT.read_metadata(parquet.metadata.metadata, str(file))
        with _writer(target, parquet.schema_arrow.remove_metadata()) as writer:
            first = 0
            for group in range(parquet.num_row_groups):
                rows = parquet.read_row_group(group, use_threads=False).replace_schema_metadata()
                own = going[first : first + rows.num_rows]
                first += rows.num_rows
                kept = rows.filter(~own)
                before.update(rows)
                after.update(kept)
                writer.write_table(kept)
                if "language" in rows.column_names and "record_id" not in rows.column_names:
                    languages.update(
                        str(one or "unknown") for one in rows["language"].filter(own).to_pylist()
                    )
            earlier = Withheld.of(before.hexdigest(), facts.get("withheld"))
            facts["row_digest"] = after.hexdigest()
            facts["languages"] = dict(Counter(facts["languages"]) - languages)
            if "rows" in facts:
                facts["rows"] -= int(going.sum())
            if new_source:
                facts["source"] = new_source
            if new_source and earlier.rows:  # its digest with all rows is now unknown, so have it made anew
                facts["withheld_by"] = [_BY_NO_TAKEDOWN]
            elif going.any() and not new_source:
                lacking = np.union1d(decode_rows(earlier.rows), earlier.numbers(len(going))[going])
                facts["withheld"] = earlier._replace(rows=encode_rows(lacking)).as_text()
                facts["withheld_by"] = sorted({*facts.get("withheld_by", ()), *by})
                facts["dropped"][reason] = facts["dropped"].get(reason, 0) + int(going.sum())
            writer.add_key_value_metadata(FORMAT.stamp_metadata({**facts, **(noting or {})}))


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """The settings are those of an extraction."""
    return pq.ParquetWriter(
        path,
        schema,
        compression="zstd",
        compression_level=1,
        use_dictionary=_REPEATING_COLUMNS,
        write_statistics=[name for name in ("date", "language", "offset") if name in schema.names],
        write_page_checksum=True,
    )
