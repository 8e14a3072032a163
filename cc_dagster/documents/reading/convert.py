"""One archive to one Parquet file: read its records, extract their text, filter, and write.

This runs in a worker process.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from cc_dagster.documents.filters import Filter, RepeatedIdFilter, first_reason
from cc_dagster.documents.reading.text import Captures, DocumentOrReason, wet_documents
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.writer import DocumentWriter
from cc_dagster.sources.records import DamagedSource, read_records


class ChangedSource(DamagedSource):
    """The file is not the one that was downloaded, so the origin is not to blame."""


def convert(key: str, sha256: str, file: Path, recipe: Recipe, captures: Captures, output: Path) -> None:
    """Raises DamagedSource, in which case `output` must not be used."""
    with file.open("rb") as stream:
        if hashlib.file_digest(stream, "sha256").hexdigest() != sha256:
            raise ChangedSource("its sha256 differs from the snapshot's")
    filters: list[Filter] = [*recipe.options.filters(), RepeatedIdFilter()]
    dropped: Counter[str] = Counter()
    labels: set[str] = set()
    with DocumentWriter(output, details=recipe.details) as writer:
        for found in _documents(key, file, recipe, captures):
            if isinstance(found, str):
                dropped[found] += 1
                continue
            reason = first_reason(filters, found)
            if reason:
                dropped[reason] += 1
            else:
                writer.add(found)
                labels.update(found.languages if recipe.any_language else found.languages[:1])
        writer.finish(
            {
                "source": {"path": key, "sha256": sha256},
                "recipe": recipe.record(),
                "dropped": dropped,
                "matched": sorted(labels.intersection(recipe.languages)),
            }
        )


def _documents(key: str, file: Path, recipe: Recipe, captures: Captures) -> Iterator[DocumentOrReason]:
    sites = recipe.required_sites()
    if not recipe.reads_html:
        documents = wet_documents(read_records(file), key, recipe.details)
        yield from sites.screen(documents, lambda document: document, lambda document: len(document.text))
        return
    from cc_dagster.documents.reading.page_reader import PageReader  # these need the extra `html`
    from cc_dagster.documents.reading.responses import responses_in

    responses = responses_in(read_records(file), key, captures, recipe.mime)
    language_filters = recipe.options.language_filters()
    with PageReader(recipe.version, recipe.mime, details=recipe.details) as reader:
        for response in sites.screen(responses, lambda page: page.document, lambda page: len(page.payload)):
            if isinstance(response, str):
                yield response
                continue
            # A page that Common Crawl has labelled meets these first, which spares its parsing.
            reason = (
                first_reason(language_filters, response.document) if response.document.languages else None
            )
            yield reason or reader.read(response)
