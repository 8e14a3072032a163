"""One archive to one Parquet file of documents."""

from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from fastwarc.warc import WarcRecord, WarcRecordType

from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.records import read_records
from cc_dagster.documents.schema import FORMAT, SCHEMA

_ROW_GROUP_BYTES = 16 << 20
_ROW_GROUP_ROWS = 50_000
_REPEATING_COLUMNS = ["language", "languages.list.element", "file_path"]


def convert(source: Path, key: str, sha256: str, recipe: Recipe, output: Path) -> None:
    """Raises DamagedSource, in which case `output` must not be used. The counts go in its metadata."""
    documents = _Documents(recipe)
    with pq.ParquetWriter(
        output,
        SCHEMA,
        compression="zstd",
        compression_level=1,
        use_dictionary=_REPEATING_COLUMNS,
        write_statistics=["date", "language", "offset"],
    ) as writer:
        for offset, record in read_records(source):
            documents.add(offset, record)
            if documents.held_bytes > _ROW_GROUP_BYTES or len(documents.rows) >= _ROW_GROUP_ROWS:
                writer.write_table(documents.take(key))
        if documents.rows:
            writer.write_table(documents.take(key))
        about = {
            "source": {"path": key, "sha256": sha256},
            "recipe": recipe.record(),
            "languages": documents.languages,
            "dropped": documents.dropped,
        }
        writer.add_key_value_metadata(FORMAT.stamp_metadata(about))


class _Documents:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._reads_html = recipe.reads_html
        self._wanted_type = WarcRecordType.response if recipe.reads_html else WarcRecordType.conversion
        self._seen_ids: set[str] = set()
        self.rows: list[tuple[Any, ...]] = []
        self.held_bytes = 0
        self.languages: Counter[str] = Counter()
        self.dropped: Counter[str] = Counter()

    def add(self, offset: int, record: WarcRecord | None) -> None:
        kind = record and record.record_type
        if record is None or kind in (WarcRecordType.unknown, WarcRecordType.no_type):
            self.dropped["bad_record"] += 1
        elif kind == self._wanted_type:
            try:
                reason = self._keep(offset, record)
            except (OSError, ValueError, LookupError):
                reason = "bad_record"
            if reason:
                self.dropped[reason] += 1

    def _keep(self, offset: int, record: WarcRecord) -> str | None:
        """Add the record's document, or return the reason to drop it."""
        header, recipe = record.headers.get, self._recipe
        identifier, url = header("WARC-Record-ID"), header("WARC-Target-URI")
        if not identifier or not url:
            return "bad_record"
        date = datetime.fromisoformat(header("WARC-Date") or "")
        if self._reads_html:
            from cc_dagster.documents import html

            try:
                extracted = html.main_text(record)
            except html.NotADocument as reason:
                return str(reason)
            text, codes = extracted.encode(errors="replace"), html.detect_language(extracted)
        else:
            text, codes = record.reader.read(), header("WARC-Identified-Content-Language")
            if len(text) != record.content_length:
                return "bad_record"
        if not text or text.isspace():
            return "empty"
        languages = codes.replace(" ", "").split(",") if codes else []
        language = languages[0] if languages else None
        if recipe.languages and language not in recipe.languages:
            return "other_language" if language else "no_language"
        if (
            recipe.min_length
            and len(text[: recipe.min_length * 4].decode(errors="replace")) < recipe.min_length
        ):
            return "too_short"
        if identifier in self._seen_ids:
            return "duplicate"
        self._seen_ids.add(identifier)
        url = url[1:-1] if url[0] == "<" and url[-1] == ">" else url  # as WARC 1.0's grammar had it
        self.rows.append((text, identifier, url, date, language, languages, header("WARC-Refers-To"), offset))
        self.held_bytes += len(text)
        self.languages[language or "unknown"] += 1
        return None

    def take(self, key: str) -> pa.Table:
        texts, *others, offsets = zip(*self.rows, strict=True)
        self.rows, self.held_bytes = [], 0
        try:
            text_column = pa.array(texts, pa.string())  # checks the UTF-8 without making Python strings
        except pa.ArrowInvalid:
            text_column = pa.array([text.decode(errors="replace") for text in texts], pa.string())
        return pa.table([text_column, *others, pa.repeat(key, len(texts)), offsets], schema=SCHEMA)
