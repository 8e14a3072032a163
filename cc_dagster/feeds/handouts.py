"""Documents files as readers get them: whole, or as a copy of the rows that count."""

import hashlib
import uuid
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.core.files import file_sha256
from cc_dagster.core.settings import Settings
from cc_dagster.documents.holdings import DocumentsFile
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.row_digest import RowDigest
from cc_dagster.store.row_sets import decode_rows
from cc_dagster.store.snapshot import Snapshot, unstored_snapshot
from cc_dagster.store.snapshot_files import DOCUMENTS_SCHEMA


class Handout(NamedTuple):
    """A documents file without its rows `left_out`, as JSON values."""

    path: str
    size: int
    sha256: str
    source: str
    source_sha256: str
    row_digest: str | None
    left_out: str = ""

    @classmethod
    def of(cls, file: DocumentsFile, left_out: str = "") -> "Handout":
        return cls(file.path, file.size, file.sha256, *file.source, file.row_digest, left_out)


def as_snapshot(store: Store, handouts: Iterable[Handout], settings: Settings | None) -> Snapshot:
    rows = []
    for handout in handouts:
        row = handout._asdict() | {"sources": [{"path": handout.source, "sha256": handout.source_sha256}]}
        rows.append(row | _copy(store, handout) if handout.left_out else row)
    table = pa.Table.from_pylist(rows, DOCUMENTS_SCHEMA).sort_by("path")
    return unstored_snapshot(store.root, table, {"crawl": None, "files_listed": len(rows)}, settings)


def _copy(store: Store, handout: Handout) -> dict[str, Any]:
    """Write the other rows among the records of their folder, so that the copy is removed with it."""
    name = hashlib.sha256(f"{handout.path} {handout.sha256} {handout.left_out}".encode()).hexdigest()[:32]
    path = f"{PRIVATE}/{handout.path.rpartition('/')[0]}/feeds/copies/{name}.parquet"
    left_out = decode_rows(handout.left_out)
    digest = RowDigest()
    store.prepare()
    staged = store.scratch / "tmp" / uuid.uuid4().hex
    staged.parent.mkdir(exist_ok=True)
    try:
        with store.local_copy(handout.path) as original, original.open("rb") as file:
            parquet = pq.ParquetFile(file, page_checksum_verification=True)
            schema = parquet.schema_arrow.remove_metadata()
            with pq.ParquetWriter(staged, schema, compression="zstd", write_page_checksum=True) as writer:
                first = 0
                for group in range(parquet.num_row_groups):
                    rows = parquet.read_row_group(group, use_threads=False).replace_schema_metadata()
                    kept = rows.filter(~np.isin(np.arange(first, first + rows.num_rows), left_out))
                    first += rows.num_rows
                    digest.update(kept)
                    writer.write_table(kept)
        about = {"size": staged.stat().st_size, "sha256": file_sha256(staged)}
        store.publish(staged, path)
    finally:
        staged.unlink(missing_ok=True)
    return {"path": path, "row_digest": digest.hexdigest(), **about}
