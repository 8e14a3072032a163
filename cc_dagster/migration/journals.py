"""The journals of 0.1.0, which have no checksum."""

import pyarrow as pa

from cc_dagster.migration.documents import SCHEMA as DOCUMENTS_SCHEMA
from cc_dagster.store.base import PRIVATE, Store
from cc_dagster.store.formats import Format
from cc_dagster.store.journaled import encode_journal, is_journal
from cc_dagster.store.manifest import SCHEMA as DOWNLOAD_SCHEMA

_FORMAT = Format(version=1)


def add_checksums(store: Store) -> None:
    """A journal whose rows do not fit their table gets none, and so counts as damaged."""
    for path in filter(is_journal, store.list(f"{PRIVATE}/journals")):
        journal = _FORMAT.from_json(store.read(path), store.location(path))
        if journal and "crc32" not in journal:
            schema = DOCUMENTS_SCHEMA if "/documents/" in path else DOWNLOAD_SCHEMA
            if _fit(journal.get("rows"), schema):
                store.write(path, encode_journal(journal["rows"]))


def _fit(rows: object, schema: pa.Schema) -> bool:
    if not isinstance(rows, list):
        return False
    try:
        columns = zip(zip(*rows, strict=True), schema.types, strict=True)
        names, *_ = [pa.array(values, kind) for values, kind in columns]
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        return False
    return bool(names.null_count == 0)
