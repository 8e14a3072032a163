"""Making an asset of any job: as one step, or as shards that Dagster's executor may run anywhere."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from cc_dagster.jobs.job import Job, Round
from cc_dagster.jobs.shards import ShardedRun
from cc_dagster.orchestration.metadata.values import Metadata
from cc_dagster.orchestration.namespace import CODE_VERSION, POOL, AssetOptions, Namespace
from cc_dagster.orchestration.step import Step

Arguments = Mapping[str, Any]  # JSON values


def _launchpad_config(step: Step) -> Arguments:
    return step.context.op_config or {}


@dataclass(frozen=True, kw_only=True)
class JobAsset:
    """One asset. `decide` runs once in a run, and `make_job` in each of its steps, with what was decided.

    `deps` are upstream assets, or AssetDeps where partitions must be mapped. `decide` looks them up.
    `more_metadata` and `metadata_of_job` are added to the presenter's, and `event_tags` to the tags.
    """

    name: str
    description: str
    make_job: Callable[[Step, Arguments], Job[Any]]
    more_metadata: Callable[[Arguments], Metadata] = lambda arguments: {}
    metadata_of_job: Callable[[Any], Metadata] = lambda job: {}
    event_tags: Callable[[Arguments], Mapping[str, str]] = lambda arguments: {}
    decide: Callable[[Step], Arguments] = _launchpad_config
    config_schema: Mapping[str, dg.Field] = field(default_factory=dict)
    partitions: dg.PartitionsDefinition[str] | None = None
    deps: Sequence[dg.AssetKey | dg.AssetDep] = ()
    pool: str = POOL
    code_version: str = CODE_VERSION
    kinds: frozenset[str] = frozenset()
    has_progress_check: bool = False
    exclusion_files: Sequence[str] = ()  # which its rows can predate, so that its preview must apply them
    later_rounds: Sequence[Round] = ()


def job_asset(namespace: Namespace, asset: JobAsset, options: AssetOptions) -> dg.AssetsDefinition:
    if options.shards > 1:
        return sharded_asset(namespace, asset, options)

    def compute(context: dg.AssetExecutionContext) -> dg.MaterializeResult[Any]:
        with _step(context.op_execution_context, namespace, asset) as step:
            arguments = asset.decide(step)
            job = asset.make_job(step, arguments)
            report = step.carry_out(lambda caller: caller.run([job]))
            return _present(step, asset, options, job, report, arguments)

    definition: dg.AssetsDefinition = dg.asset(
        **_asset_arguments(namespace, asset),
        **_op_arguments(namespace, asset, options),
        deps=asset.deps,
        config_schema=dict(asset.config_schema),
        io_manager_key=namespace.io_manager_key,
    )(compute)
    return definition


def sharded_asset(namespace: Namespace, asset: JobAsset, options: AssetOptions) -> dg.AssetsDefinition:
    """A step that plans, `options.shards` steps in each round, and one that gathers their results."""
    name = namespace.name(asset.name)
    shared = _op_arguments(namespace, asset, options)
    schema = dict(asset.config_schema)
    after = {"after": dg.In(dg.Nothing)}
    nothing = dg.Out(dg.Nothing)
    deps = {
        f"upstream_{n}": dg.AssetDep(dep) if isinstance(dep, dg.AssetKey) else dep
        for n, dep in enumerate(asset.deps)
    }

    @dg.op(
        name=f"{name}_plan",
        config_schema=schema,
        ins=dict.fromkeys(deps, dg.In(dg.Nothing)),
        out=nothing,
        **shared,
    )
    def plan(context: dg.OpExecutionContext) -> None:
        with _early_step(context, namespace, asset) as (step, run):
            arguments = asset.decide(step)
            job = _take_on(step, asset, arguments)
            step.run(lambda emit: run.plan(job, emit, arguments))
            step.announce(job.report())

    def shard_op(number: int, later_round: Round | None = None) -> dg.OpDefinition:
        stem = f"{name}_{later_round.name}" if later_round else name

        @dg.op(name=f"{stem}_shard_{number}", ins=after, out=nothing, **shared)
        def shard(context: dg.OpExecutionContext) -> None:
            with _early_step(context, namespace, asset) as (step, run):
                job = _take_on(step, asset, run.arguments())
                step.run(lambda emit: run.run_shard(job, (number, options.shards), emit, later_round))

        return shard

    def preparing_op(later_round: Round) -> dg.OpDefinition:
        @dg.op(name=f"{name}_{later_round.name}_plan", ins=after, out=nothing, **shared)
        def prepare(context: dg.OpExecutionContext) -> None:
            with _early_step(context, namespace, asset) as (step, run):
                job = _take_on(step, asset, run.arguments())
                step.run(lambda emit: run.prepare(job, later_round, emit))

        return prepare

    out = dg.Out(io_manager_key=namespace.io_manager_key)

    @dg.op(name=f"{name}_gather", ins=after, out=out, code_version=asset.code_version, **shared)
    def gather(context: dg.OpExecutionContext) -> Any:
        with _step(context, namespace, asset) as step:
            run = _sharded_run(step)
            arguments = run.arguments()
            job = _take_on(step, asset, arguments)
            report, histories = step.run(lambda emit: run.gather(job, emit))
            step.join_shards(histories, run.seconds_before, run.warnings())
            materialization = _present(step, asset, options, job, report, arguments)
            run.clear()
            return materialization

    def compose(**upstream: Any) -> Any:
        planned = plan(**upstream)
        ended = [shard_op(number)(planned) for number in range(options.shards)]
        for later_round in asset.later_rounds:
            ready = preparing_op(later_round)(ended)
            ended = [shard_op(number, later_round)(ready) for number in range(options.shards)]
        return gather(ended)

    definition: dg.AssetsDefinition = dg.graph_asset(
        **_asset_arguments(namespace, asset),
        ins={
            name: dg.AssetIn(dep.asset_key, partition_mapping=dep.partition_mapping, dagster_type=dg.Nothing)
            for name, dep in deps.items()
        },
        # The launchpad has the same keys as without shards.
        config=dg.ConfigMapping(lambda given: {plan.name: {"config": given}}, schema),
    )(compose)
    return definition


def _asset_arguments(namespace: Namespace, asset: JobAsset) -> dict[str, Any]:
    return {
        "key": namespace.key(asset.name),
        "group_name": namespace.group_name,
        "description": asset.description,
        "partitions_def": asset.partitions,
        "code_version": asset.code_version,
        "kinds": set(asset.kinds),
    }


def _op_arguments(namespace: Namespace, asset: JobAsset, options: AssetOptions) -> dict[str, Any]:
    return {
        "pool": asset.pool,
        "retry_policy": options.retry_policy,
        "required_resource_keys": {namespace.resource_key},
    }


@contextlib.contextmanager
def _step(context: dg.OpExecutionContext, namespace: Namespace, asset: JobAsset) -> Iterator[Step]:
    resource = namespace.resource(context)
    key = namespace.key(asset.name)
    step = Step(context, resource.full_destination(), resource.settings, key, asset.has_progress_check)
    with step.reporting_failures():
        yield step


@contextlib.contextmanager
def _early_step(
    context: dg.OpExecutionContext, namespace: Namespace, asset: JobAsset
) -> Iterator[tuple[Step, ShardedRun]]:
    """A step of a sharded run that comes before the one which presents the result."""
    with _step(context, namespace, asset) as step:
        run = _sharded_run(step)
        yield step, run
        run.keep_warnings(context.op_def.name, step.warnings)


def _present(
    step: Step, asset: JobAsset, options: AssetOptions, job: Job[Any], report: object, arguments: Arguments
) -> dg.MaterializeResult[Any]:
    more = asset.more_metadata(arguments) | asset.metadata_of_job(job)
    exclusion_files = [*options.corpus_exclusions, *asset.exclusion_files]
    return step.present(report, more, asset.event_tags(arguments), exclusion_files)


def _take_on(step: Step, asset: JobAsset, arguments: Arguments) -> Job[Any]:
    job = asset.make_job(step, arguments)
    step.take_on(job)
    return job


def _sharded_run(step: Step) -> ShardedRun:
    """Named after the root run, so that a re-execution finds the steps that came before."""
    assert step.asset
    run = step.context.run
    name = f"{run.root_run_id or run.run_id}/{step.asset.to_python_identifier()}"
    return ShardedRun(step.store, name, run.run_id)
