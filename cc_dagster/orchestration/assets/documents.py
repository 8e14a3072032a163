"""The documents assets."""

from dataclasses import dataclass, replace

import dagster as dg

from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection, selection_record
from cc_dagster.orchestration.assets.downloads import describe_size
from cc_dagster.orchestration.assets.job_assets import Arguments, JobAsset, job_asset
from cc_dagster.orchestration.assets.options import EXTRACTION_POOL, AssetOptions
from cc_dagster.orchestration.config import configured_options, extraction_schema, selection_schema
from cc_dagster.orchestration.launchpad import choose_selection, typed_names
from cc_dagster.orchestration.metadata.documents import column_lineage, filters_metadata
from cc_dagster.orchestration.namespace import CODE_VERSION, POOL, DownloadSpec, Namespace
from cc_dagster.orchestration.recorded import latest_materializations
from cc_dagster.orchestration.step import Step
from cc_dagster.orchestration.work.base import Outcome
from cc_dagster.orchestration.work.documents import DocumentOptions, ExtractWork, StoredSources
from cc_dagster.store import open_store


@dataclass(frozen=True, kw_only=True)
class _ExtractWithLineage(ExtractWork):
    upstream: dg.AssetKey

    def outcome(self, result: Extraction) -> Outcome:
        outcome = super().outcome(result)
        return replace(outcome, metadata=outcome.metadata | column_lineage(self.upstream))


def documents_assets(
    namespace: Namespace, download: DownloadSpec, options: AssetOptions, documents: DocumentOptions
) -> list[dg.AssetsDefinition | dg.AssetSpec]:
    """The documents of a download asset and, if they discard their sources, the origin that they name."""
    stored = namespace.key(download.asset_name)
    # An asset that downloads for itself must not let "materialize upstream" fill the disk.
    origin = [_origin_spec(namespace, download)] if documents.discard_sources else []
    upstream = origin[0].key if origin else stored

    def decide(step: Step) -> Arguments:
        config = step.context.op_config
        arguments = vars(configured_options(config))
        if not config["discard_sources"]:
            return {**arguments, **_stored_sources(step, stored, download.selection)}
        selection = choose_selection(step, download.selection, download.subset)
        return arguments | {"destination": step.store.root, "selection": selection_record(selection)}

    def make_work(step: Step, arguments: Arguments) -> ExtractWork:
        discards = arguments["discard_sources"]
        return _ExtractWithLineage(
            store=open_store(arguments["destination"], step.settings),
            settings=step.settings,
            crawl_subset=CrawlSubset(step.crawl, download.subset),
            sources=Selection(**arguments["selection"]) if discards else StoredSources(**arguments["stored"]),
            options=configured_options(arguments),
            run_id=step.context.run_id,
            upstream=upstream,
        )

    asset = JobAsset(
        name=download.documents_name,
        description=_description(download, documents),
        partitions=download.partitions,
        deps=[upstream],
        pool=POOL if documents.discard_sources else EXTRACTION_POOL,
        code_version=documents_code_version(download.subset, documents),
        config_schema=extraction_schema(documents) | selection_schema(download.selection),
        kinds=frozenset({"parquet"}),
        decide=decide,
        make_work=make_work,
    )
    return [*origin, job_asset(namespace, asset, replace(options, shards=1))]


def documents_code_version(subset: str, documents: DocumentOptions) -> str:
    return f"{CODE_VERSION} {','.join(documents.languages) or 'any'} {documents.min_length}"


def _origin_spec(namespace: Namespace, download: DownloadSpec) -> dg.AssetSpec:
    return dg.AssetSpec(
        namespace.key(f"{download.asset_name}_at_origin"),
        group_name=namespace.group_name,
        description=f"Common Crawl's own {download.name} files. There is nothing to materialize here: "
        f"{download.documents_name} downloads them, extracts them and deletes them as it goes.",
    )


def _description(download: DownloadSpec, documents: DocumentOptions) -> str:
    filters = filters_metadata(vars(documents))["filters"]
    how = "deletes each file once it is extracted" if documents.discard_sources else "downloads nothing"
    return f"Text in Parquet from the {download.name} files ({filters}). It {how}. {describe_size(download)}"


def _stored_sources(step: Step, asset: dg.AssetKey, default: Selection) -> Arguments:
    """The files of the download asset's partition, with a warning for each value that they override."""
    context, name = step.context, asset.to_user_string()
    if typed := typed_names(context.op_config, default):
        context.log.warning(
            f"`{'`, `'.join(typed)}` has no effect here, because this asset extracts whatever {name} holds. "
            f"Set it on {name} and materialize that first, or set `discard_sources: true`."
        )
    found = latest_materializations(context.instance, asset, [step.partition])[step.partition]
    if found["destination"] != step.store.root:
        context.log.warning(
            f"`destination` has no effect here, because documents are stored beside their sources, in "
            f"{found['destination']}. Materialize {name} into {step.store.root} first, or set "
            "`discard_sources: true`."
        )
    stored = {"data_version": found["data_version"], "files_listed": found["files_listed"]}
    return {"destination": found["destination"], "stored": stored}
