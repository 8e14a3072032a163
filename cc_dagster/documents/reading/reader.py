"""The reader of an extraction: it takes the text of an archive's records, filters it, and writes it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cc_dagster.core.workers import Workers
from cc_dagster.documents.filters import Filter, RepeatedIdFilter, first_reason
from cc_dagster.documents.reading.text import DocumentOrReason, wet_documents
from cc_dagster.documents.recipe import Recipe
from cc_dagster.documents.writer import DocumentWriter
from cc_dagster.sources.reader import Archive, Reader


@dataclass(frozen=True)
class DocumentReader(Reader):
    recipe: Recipe

    async def run(self, workers: Workers, archive: Archive, output: Path) -> None:
        await workers.run(self.write, archive, output)

    def write(self, archive: Archive, output: Path) -> None:
        recipe = self.recipe
        filters: list[Filter] = [*recipe.options.filters(), RepeatedIdFilter()]
        dropped: Counter[str] = Counter()
        labels: set[str] = set()
        with DocumentWriter(output, recipe.schema) as writer:
            for found in self._from_html(archive) if recipe.reads_html else self._from_wet(archive):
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
                    "source": archive.source.record(),
                    "recipe": recipe.record(),
                    "dropped": dropped,
                    "matched": sorted(labels.intersection(recipe.languages)),
                }
            )

    def _from_wet(self, archive: Archive) -> Iterator[DocumentOrReason]:
        documents = wet_documents(archive.records(), archive.source.key, self.recipe.details)
        sites = self.recipe.required_sites()
        return sites.screen(documents, lambda document: document, lambda document: len(document.text))

    def _from_html(self, archive: Archive) -> Iterator[DocumentOrReason]:
        from cc_dagster.documents.reading.page_reader import PageReader  # these need the extra `html`
        from cc_dagster.documents.reading.responses import responses_in

        recipe = self.recipe
        responses = responses_in(archive.records(), archive.source.key, archive.captures, recipe.mime)
        wanted = recipe.required_sites().screen(
            responses, lambda one: one.document, lambda one: len(one.payload)
        )
        language_filters = recipe.options.language_filters()
        with PageReader(recipe.version, recipe.mime, details=recipe.details) as reader:
            for response in wanted:
                if isinstance(response, str):
                    yield response
                    continue
                # A page that Common Crawl has labelled meets these first, which spares its parsing.
                is_labelled = response.document.languages
                reason = first_reason(language_filters, response.document) if is_labelled else None
                yield reason or reader.read(response)
