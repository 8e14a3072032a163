"""A snapshot of documents made from a test's own rows."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from cc_dagster.core.errors import InputError
from cc_dagster.core.wording import printable
from cc_dagster.crawls.ids import parse_crawl
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.series import NEWS, series_of
from cc_dagster.documents.document import Document
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.schema import DETAILED_SCHEMA, DETAILS, schema_of
from cc_dagster.documents.writer import DocumentWriter
from cc_dagster.sources.examining import describe_new
from cc_dagster.sources.manifest import Source
from cc_dagster.sources.outputs import Outputs
from cc_dagster.store import Destination, open_store
from cc_dagster.store.layout import claim_layout
from cc_dagster.store.snapshot import Snapshot
from cc_dagster.store.snapshot_files import recipes_metadata, write_snapshot
from cc_dagster.testing.archives import CRAWL_DATE, make_keys, record_id

Row = str | Mapping[str, Any] | Document

_RECIPE = Recipe("testing/1", [], 0)


def make_snapshot(
    destination: Destination, rows: Iterable[Row], *, crawl: str = "CC-MAIN-2024-22"
) -> Snapshot:
    """Store rows as one documents file, as an extraction would, for testing what consumes documents.

    Each call with other rows adds a further source to the destination, which a Feed hands out as new.

    Args:
        destination: A folder, such as pytest's `tmp_path`.
        rows: Each is a text, a Document, or a mapping with `text` and any of the other columns. What it
            leaves out is generated, and the language is then "eng". If any row has a detail, such as `title`,
            the file has the columns of details.
        crawl: The crawl or news month under which the file is stored.

    Returns:
        The snapshot of that file, as a downstream asset would receive it.

    Raises:
        InputError: A row has no text, an unknown column, or a value of the wrong type.
    """
    rows, crawl = [rows] if isinstance(rows, str) else list(rows), parse_crawl(crawl, [])
    crawl_subset = CrawlSubset(crawl, "warc" if series_of(crawl) is NEWS else "wet")
    sha256 = hashlib.sha256(repr((crawl, rows)).encode()).hexdigest()
    source = Source(make_keys(*crawl_subset, 1)[0].replace("00000.warc", f"{sha256[:12]}.warc"), sha256)
    documents = [_as_document(row, number, source) for number, row in enumerate(rows)]
    details = any(getattr(document, name) is not None for document in documents for name in DETAILS.names)
    recipe = replace(_RECIPE, details=details)

    store = open_store(destination)
    store.prepare()
    claim_layout(store, "tree")
    outputs, staged = Outputs(store, crawl_subset, recipe.hash), store.partials / f"{sha256}.parquet"
    try:
        with DocumentWriter(staged, schema_of(details)) as writer:
            for document in documents:
                writer.add(document)
            writer.finish({"source": source.record(), "recipe": recipe.record(), "dropped": {}})
        output = describe_new(staged, outputs.path(source), None)
        store.publish(staged, output.path)
    except (pa.ArrowInvalid, TypeError) as error:
        raise InputError(f"A row does not fit the columns of documents: {printable(error)}.") from None
    finally:
        staged.unlink(missing_ok=True)
    outputs.manifest.append([output])

    about: dict[str, Any] = {"origin": None, **crawl_subset._asdict(), "selection": {}, "files_listed": 1}
    about |= recipes_metadata([(*crawl_subset, recipe.record())])
    version = write_snapshot(store, "tree", outputs.snapshot_rows([output]), about)
    return Snapshot(destination, version)


def _as_document(row: Row, number: int, source: Source) -> Document:
    if isinstance(row, Document):
        return row
    given = {"text": row} if isinstance(row, str) else dict(row)
    if not isinstance(given.get("text"), str) or given.keys() - set(DETAILED_SCHEMA.names):
        raise InputError(
            f"Row {number} has the columns {printable(', '.join(map(str, given)))}. It needs a text, and may "
            f"have {', '.join(DETAILED_SCHEMA.names[1:])}."
        )
    language = given.get("language", "eng")
    languages = given.get("languages", [language] if language else [])
    url = f"https://generated.example/{source.sha256[:12]}/{number}"
    generated = Document(
        text="",
        id=record_id("conversion", url),
        url=url,
        date=CRAWL_DATE,
        language=languages[0] if languages else None,
        languages=languages,
        refers_to=None,
        file_path=source.key,
        offset=number,
    )
    return replace(generated, **given)
