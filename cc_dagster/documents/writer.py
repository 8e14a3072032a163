"""Writing documents to one Parquet file."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from cc_dagster.documents.document import Document, table_of
from cc_dagster.documents.schema import SCHEMA
from cc_dagster.sources.outputs import FORMAT
from cc_dagster.store.row_digest import RowDigest

_ROW_GROUP_CHARACTERS = 8 << 20
_ROW_GROUP_ROWS = 50_000
_REPEATING_COLUMNS = ["language", "languages.list.element", "file_path"]


class DocumentWriter:
    """The file is only usable once `finish` has been called and the `with` block has ended."""

    def __init__(self, path: Path, schema: pa.Schema = SCHEMA) -> None:
        self._schema = schema
        self._file = pq.ParquetWriter(
            path,
            self._schema,
            compression="zstd",
            compression_level=1,
            use_dictionary=_REPEATING_COLUMNS,
            write_statistics=["date", "language", "offset"],
            write_page_checksum=True,
        )
        self._held: list[Document] = []
        self._held_characters = 0
        self._digest = RowDigest()
        self._languages: Counter[str] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def add(self, document: Document) -> None:
        self._held.append(document)
        self._held_characters += len(document.text)
        self._languages[document.language or "unknown"] += 1
        if self._held_characters > _ROW_GROUP_CHARACTERS or len(self._held) >= _ROW_GROUP_ROWS:
            self._flush()

    def finish(self, about: Mapping[str, object]) -> None:
        """Write the last rows, and the metadata: `about`, the rows' digest and their count by language."""
        self._flush()
        own = {"languages": dict(sorted(self._languages.items())), "row_digest": self._digest.hexdigest()}
        self._file.add_key_value_metadata(FORMAT.stamp_metadata({**about, **own}))

    def _flush(self) -> None:
        if self._held:
            rows = table_of(self._held, self._schema)
            self._held = []
            self._held_characters = 0
            self._digest.update(rows)
            self._file.write_table(rows)
