"""The documents assets."""

import hashlib
import json

import dagster as dg

from cc_dagster.core.given_values import files_digest
from cc_dagster.core.wording import human_size, plural
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection, selection_record
from cc_dagster.documents.extraction import ExtractionJob, extraction_job
from cc_dagster.documents.extractors import names
from cc_dagster.documents.options import DocumentOptions, ExtractionOptions
from cc_dagster.orchestration.assets.downloads import describe_size
from cc_dagster.orchestration.assets.job_assets import Arguments, JobAsset, job_asset
from cc_dagster.orchestration.config import configured, launchpad_schema, selection_schema
from cc_dagster.orchestration.launchpad import choose_selection, typed_names
from cc_dagster.orchestration.metadata.documents import column_lineage
from cc_dagster.orchestration.namespace import (
    CODE_VERSION,
    EXTRACTION_POOL,
    POOL,
    AssetOptions,
    DownloadSpec,
    Namespace,
)
from cc_dagster.orchestration.recorded import is_removed, latest_materializations, removed_partition
from cc_dagster.orchestration.step import Step
from cc_dagster.sources.base import Sources
from cc_dagster.sources.downloaded import DownloadedSources
from cc_dagster.sources.stored import StoredSources
from cc_dagster.store import open_store


def documents_assets(
    namespace: Namespace, download: DownloadSpec, options: AssetOptions, documents: DocumentOptions
) -> list[dg.AssetsDefinition | dg.AssetSpec]:
    """The documents of a download asset and, if they discard their sources, the origin that they name."""
    stored = namespace.key(download.asset_name)
    # An asset that downloads for itself must not let "materialize upstream" fill the disk.
    origin = [_origin_spec(namespace, download)] if documents.discard_sources else []
    upstream = origin[0].key if origin else stored

    def decide(step: Step) -> Arguments:
        arguments = configured(DocumentOptions, step.context.op_config).as_json()
        if not arguments["discard_sources"]:
            return {**arguments, **_stored_sources(step, stored, download)}
        selection = choose_selection(step, download.selection, download.subset, stored)
        return arguments | {"destination": step.store.root, "selection": selection_record(selection)}

    def make_job(step: Step, arguments: Arguments) -> ExtractionJob:
        crawl_subset = CrawlSubset(step.crawl, download.subset)
        allow_missing = arguments["allow_missing"]
        sources: Sources
        if arguments["discard_sources"]:
            selection = Selection(**arguments["selection"])
            sources = DownloadedSources(selection=selection, discard=True, allow_missing=allow_missing)
        else:
            sources = StoredSources(**arguments["stored"], allow_missing=allow_missing)
        store = open_store(arguments["destination"], step.settings)
        return extraction_job(
            store, step.settings, crawl_subset, configured(ExtractionOptions, arguments), sources, step.emit
        )

    asset = JobAsset(
        name=download.documents_name,
        description=_description(download, documents),
        partitions=download.partitions,
        deps=[upstream],
        pool=POOL if documents.discard_sources else EXTRACTION_POOL,
        code_version=documents_code_version(download.subset, documents),
        config_schema=launchpad_schema(documents) | selection_schema(download.selection),
        kinds=frozenset({"parquet"}),
        decide=decide,
        make_job=make_job,
        has_progress_check=documents.discard_sources,
        more_metadata=lambda arguments: column_lineage(upstream, arguments["details"]),
    )
    return [*origin, job_asset(namespace, asset, options)]


def documents_code_version(subset: str, documents: ExtractionOptions) -> str:
    """A text that changes with the recipe. Dagster stores it, so any other change makes partitions stale."""
    words = [CODE_VERSION, ",".join(documents.languages) or "any", str(documents.min_length)]
    if documents.any_language:
        words.append("any_language")
    version = names.WET if subset == "wet" else names.own_version(documents.extractor)
    if version != "wet/1":
        words.append(names.installed_name(version, documents.details, documents.mime))
    later = [documents.details, documents.mime, documents.domains, files_digest(documents.lists)]
    if any(later):
        words.append(hashlib.sha256(json.dumps(later).encode()).hexdigest()[:12])
    return " ".join(words)


def _origin_spec(namespace: Namespace, download: DownloadSpec) -> dg.AssetSpec:
    return dg.AssetSpec(
        namespace.key(f"{download.asset_name}_at_origin"),
        group_name=namespace.group_name,
        description=f"Common Crawl's own {download.name} files. There is nothing to materialize here: "
        f"{download.documents_name} downloads them, extracts them and deletes them as it goes.",
    )


def _description(download: DownloadSpec, documents: DocumentOptions) -> str:
    sources = (
        "which it downloads and deletes as it goes" if documents.discard_sources else "once they are stored"
    )
    return (
        f"Text in Parquet ({documents.describe()}) from the {download.name} files, {sources}. "
        + describe_size(download)
    )


def _stored_sources(step: Step, asset: dg.AssetKey, download: DownloadSpec) -> Arguments:
    """The files of the download asset's partition, with a warning for each value that they override."""
    context = step.context
    name = asset.to_user_string()
    typed = typed_names(context.op_config, download.selection)
    if typed:
        step.warn(
            f"`{'`, `'.join(typed)}` has no effect here, because this asset extracts whatever {name} holds. "
            f"Set it on {name} and materialize that first, or set `discard_sources: true`."
        )
    found = latest_materializations(context.instance, asset, [step.partition])[step.partition]
    if found["destination"] != step.store.root:
        step.warn(
            f"`destination` has no effect here, because documents are stored beside their sources, in "
            f"{found['destination']}. Materialize {name} into {step.store.root} first, or set "
            "`discard_sources: true`."
        )
    store = open_store(found["destination"], step.settings)
    if is_removed(store, step.crawl, download.subset, found):
        raise removed_partition(asset, step.partition)
    files = plural(found["dagster/partition_row_count"], "file")
    size = human_size(found["size_gb"] * 1e9)
    context.log.info(f"Taking the {files} of {name}, {size} in all.")
    stored = {"version": found["data_version"], "files_listed": found["files_listed"]}
    return {"destination": found["destination"], "stored": stored}
