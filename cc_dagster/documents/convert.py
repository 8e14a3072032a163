"""One archive to one Parquet file: read its records, extract their text, filter, and write.

This runs in a worker process.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from cc_dagster.documents.filters import Filter, RepeatedIdFilter, first_reason
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.records import DamagedSource, read_records
from cc_dagster.documents.text import Captures, Outcome, wet_documents
from cc_dagster.documents.writer import DocumentWriter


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
    with DocumentWriter(output) as writer:
        for outcome in _documents(key, file, recipe, captures):
            if isinstance(outcome, str):
                dropped[outcome] += 1
            elif reason := first_reason(filters, outcome):
                dropped[reason] += 1
            else:
                writer.add(outcome)
                labels.update(outcome.languages if recipe.any_language else outcome.languages[:1])
        writer.finish(
            {
                "source": {"path": key, "sha256": sha256},
                "recipe": recipe.record(),
                "dropped": dropped,
                "matched": sorted(labels.intersection(recipe.languages)),
            }
        )


def _documents(key: str, file: Path, recipe: Recipe, captures: Captures) -> Iterator[Outcome]:
    if not recipe.reads_html:
        return wet_documents(read_records(file), key)
    from cc_dagster.documents.html import html_documents  # needs the extra `html`

    return html_documents(read_records(file), key, captures, recipe.options.language_filters())
