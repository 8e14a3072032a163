"""One partition as N steps, which Dagster's executor may run anywhere."""

from typing import Any

import dagster as dg

from cc_dagster.core.history import add_up_histories
from cc_dagster.crawls.keys import CrawlSubset
from cc_dagster.crawls.selection import Selection
from cc_dagster.mirror.sharded import ShardedDownload
from cc_dagster.orchestration.assets.downloads import asset_options, download_output
from cc_dagster.orchestration.config import configured_selection, selection_schema
from cc_dagster.orchestration.metadata.reports import transfer_metadata
from cc_dagster.orchestration.monitor import StepMonitor, as_failure
from cc_dagster.orchestration.namespace import CODE_VERSION, POOL, DownloadSpec, Namespace
from cc_dagster.orchestration.partitions import crawl_of
from cc_dagster.store import open_store
from cc_dagster.store.sharded_run import ShardedRun
from cc_dagster.store.snapshot import Snapshot


class _Step:
    """One step's view of the run. The name is the root run's, so a re-execution finds earlier steps."""

    def __init__(self, context: dg.OpExecutionContext, namespace: Namespace, spec: DownloadSpec) -> None:
        resource, asset = namespace.resource(context), namespace.key(spec.asset_name)
        settings = resource.settings()
        store = open_store(resource.destination, settings)
        self.run = ShardedRun(
            store, f"{context.run.root_run_id or context.run_id}/{asset.to_python_identifier()}"
        )
        config = context.op_config
        selection = configured_selection(config) if config else Selection(**self.run.read_plan().options)
        crawl_subset = CrawlSubset(crawl_of(context.partition_key), spec.subset)
        self.job = ShardedDownload(store, crawl_subset, selection, settings, context.run_id)
        self.monitor = StepMonitor(context, asset, selection)


def sharded_asset(namespace: Namespace, spec: DownloadSpec, count: int) -> dg.AssetsDefinition:
    name, schema = namespace.name(spec.asset_name), selection_schema(spec.selection)
    shared: dict[str, Any] = {"pool": POOL, "required_resource_keys": {namespace.resource_key}}
    after = {"after": dg.In(dg.Nothing)}

    @dg.op(name=f"{name}_plan", config_schema=schema, out=dg.Out(dg.Nothing), **shared)
    def plan(context: dg.OpExecutionContext) -> None:
        with as_failure():
            step = _Step(context, namespace, spec)
            step.monitor.run(lambda emit: step.run.plan(step.job, emit))

    def shard_op(index: int) -> dg.OpDefinition:
        @dg.op(name=f"{name}_shard_{index}", ins=after, out=dg.Out(dg.Nothing), **shared)
        def shard(context: dg.OpExecutionContext) -> None:
            with as_failure():
                step = _Step(context, namespace, spec)
                step.monitor.run(lambda emit: step.run.run_shard(step.job, (index, count), emit))

        return shard

    out = dg.Out(io_manager_key=namespace.io_manager_key)

    @dg.op(name=f"{name}_gather", ins=after, out=out, code_version=CODE_VERSION, **shared)
    def gather(context: dg.OpExecutionContext) -> dg.Output[Snapshot]:
        with as_failure():
            step = _Step(context, namespace, spec)
            report, histories = step.monitor.run(lambda emit: step.run.gather(step.job, emit))
            history = add_up_histories([*histories, step.monitor.history.points])
            stats = transfer_metadata(report, step.job.selection, history) | {"shards": count}
            output = download_output(step.job.store, step.job.crawl_subset, report, stats)
            step.run.clear()
            return output

    def download() -> Any:
        planned = plan()
        return gather([shard_op(index)(planned) for index in range(count)])

    # The same launchpad keys as without shards.
    config = dg.ConfigMapping(lambda given: {plan.name: {"config": given}}, schema)
    asset: dg.AssetsDefinition = dg.graph_asset(**asset_options(namespace, spec), config=config)(download)
    return asset
