"""The documents assets."""

import dagster as dg

from cc_dagster.core.events import OnEvent
from cc_dagster.core.reports.extraction import Extraction
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.documents.extraction import Extractor
from cc_dagster.orchestration.assets.downloads import snapshot_output
from cc_dagster.orchestration.config import configured_selection, extraction_schema, selection_schema
from cc_dagster.orchestration.io_manager import latest_materializations
from cc_dagster.orchestration.metadata.reports import documents_metadata
from cc_dagster.orchestration.monitor import StepMonitor, as_failure
from cc_dagster.orchestration.namespace import CODE_VERSION, POOL, DownloadSpec, Namespace
from cc_dagster.orchestration.partitions import crawl_of
from cc_dagster.store import open_store
from cc_dagster.store.snapshot import Snapshot


def documents_asset(
    namespace: Namespace, spec: DownloadSpec, languages: list[str], min_length: int, discard_sources: bool
) -> dg.AssetsDefinition:
    key, source_key = namespace.key(spec.documents_name), namespace.key(spec.asset_name)

    @dg.asset(
        key=key,
        group_name=namespace.group_name,
        description=f"Text in Parquet, from {spec.asset_name}.",
        # An asset that fetches for itself must not make "materialize upstream" fill the disk.
        deps=[] if discard_sources else [source_key],
        pool=POOL if discard_sources else None,
        partitions_def=spec.partitions,
        code_version=f"{CODE_VERSION} {','.join(languages) or 'any'} {min_length}",
        config_schema=extraction_schema(languages, min_length, discard_sources)
        | selection_schema(spec.selection),
        required_resource_keys={namespace.resource_key},
        io_manager_key=namespace.io_manager_key,
        kinds={"parquet"},
    )
    def documents(context: dg.AssetExecutionContext) -> dg.Output[Snapshot]:
        step, resource, partition = (
            context.op_execution_context,
            namespace.resource(context),
            context.partition_key,
        )
        with as_failure():
            config, crawl_subset = step.op_config, CrawlSubset(crawl_of(partition), spec.subset)
            selection, settings = configured_selection(config), resource.settings()
            upstream = {}
            if not config["discard_sources"]:
                upstream = latest_materializations(context.instance, source_key, [partition])[partition]
            store = open_store(upstream.get("destination", resource.destination), settings)
            monitor = StepMonitor(step, key, selection)

            async def extract(emit: OnEvent) -> Extraction:
                extractor = Extractor(store, crawl_subset, config["languages"], config["min_length"], emit)
                if upstream:
                    return await extractor.extract(
                        upstream["data_version"], files_listed=upstream["files_listed"]
                    )
                return await extractor.fetch_and_extract(
                    selection, settings, discard=True, run_id=step.run_id
                )

            result = monitor.run(extract)
            assert result.data_version
            metadata = monitor.metadata(result) | documents_metadata(store, result, source_key)
            return snapshot_output(store, result.data_version, metadata)

    return documents
