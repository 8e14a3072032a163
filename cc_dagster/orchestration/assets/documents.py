"""The documents assets."""

import hashlib
import json

from cc_dagster.core.given_values import files_digest
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.extraction import ExtractionJob, extraction_job
from cc_dagster.documents.extractors import names
from cc_dagster.documents.options import DocumentOptions, ExtractionOptions
from cc_dagster.migration import open_destination
from cc_dagster.orchestration.assets.job_assets import Arguments, JobAsset
from cc_dagster.orchestration.assets.source_files import SourceFiles
from cc_dagster.orchestration.config import configured, launchpad_schema, selection_schema
from cc_dagster.orchestration.metadata.documents import column_lineage
from cc_dagster.orchestration.metadata.domains import domains_in_words
from cc_dagster.orchestration.namespace import (
    CODE_VERSION,
    EXTRACTION_POOL,
    POOL,
)
from cc_dagster.orchestration.step import Step

_NAMED_IN_CODE_VERSION = (
    "languages any_language min_length extractor details mime domains domains_from exclude"
)


def documents_asset(files: SourceFiles, documents: DocumentOptions) -> JobAsset:
    download = files.download

    def decide(step: Step) -> Arguments:
        return files.choose(step, configured(DocumentOptions, step.context.op_config).as_json())

    def make_job(step: Step, arguments: Arguments) -> ExtractionJob:
        store = open_destination(arguments["destination"], step.settings, writes=True)
        crawl_subset = CrawlSubset(step.crawl, download.subset)
        options = configured(ExtractionOptions, arguments)
        return extraction_job(
            store, step.settings, crawl_subset, options, files.sources(arguments), step.emit
        )

    return JobAsset(
        name=download.documents_name,
        description=f"Text in Parquet ({documents.describe()}) from {files.describe()}"
        + domains_in_words(documents.domains, documents.domains_from),
        partitions=download.partitions,
        deps=[files.upstream],
        pool=POOL if files.are_discarded else EXTRACTION_POOL,
        code_version=documents_code_version(download.subset, documents),
        config_schema=launchpad_schema(documents) | selection_schema(download.selection),
        kinds=frozenset({"parquet"}),
        decide=decide,
        make_job=make_job,
        has_progress_check=files.are_discarded,
        metadata_of_job=lambda job: column_lineage(files.upstream, job.recipe.schema),
    )


def documents_code_version(subset: str, documents: ExtractionOptions) -> str:
    """A text that changes with the recipe. Dagster stores it, so any other change makes partitions stale."""
    words = [CODE_VERSION, ",".join(documents.languages) or "any", str(documents.min_length)]
    if documents.any_language:
        words.append("any_language")
    version = names.WET if subset == "wet" else names.own_version(documents.extractor)
    if version != "wet/1":
        words.append(names.installed_name(version, documents.details, documents.mime))
    later: list[object] = [
        documents.details,
        documents.mime,
        documents.domains,
        files_digest(documents.lists),
    ]
    chosen = ExtractionOptions.taken_from(documents).chosen()
    later += [[name, chosen[name]] for name in sorted(chosen.keys() - _NAMED_IN_CODE_VERSION.split())]
    if any(later):
        words.append(hashlib.sha256(json.dumps(later).encode()).hexdigest()[:12])
    return " ".join(words)
