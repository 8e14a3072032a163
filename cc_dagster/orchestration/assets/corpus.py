"""The asset of a named corpus."""

from typing import Any

import dagster as dg

from cc_dagster.core.wording import plural
from cc_dagster.corpora.names import check_name
from cc_dagster.jobs.job import Job
from cc_dagster.orchestration.assets.corpus_inputs import CorpusInputs
from cc_dagster.orchestration.assets.corpus_spec import describe_corpus, short_digest
from cc_dagster.orchestration.assets.job_assets import Arguments, JobAsset, job_asset
from cc_dagster.orchestration.internals import input_version_tags
from cc_dagster.orchestration.metadata.values import Metadata
from cc_dagster.orchestration.namespace import CODE_VERSION, EXTRACTION_POOL, AssetOptions, Namespace
from cc_dagster.orchestration.step import Step


def corpus_assets(
    namespace: Namespace, inputs: CorpusInputs, options: AssetOptions
) -> list[dg.AssetsDefinition | dg.AssetSpec]:
    """The corpus, and an external asset whose events mark it as stale."""
    from cc_dagster.corpora.steps.order import later_rounds  # it needs the extra `corpus`

    name = inputs.name
    spec = inputs.spec
    check_name(name)

    def decide(step: Step) -> Arguments:
        instance = step.context.instance
        choice = inputs.choose(instance, step.store)
        documents = choice.versions["documents"]
        counts = (f"{plural(len(each), 'partition')} of {asset}" for asset, each in documents.items())
        step.context.log.info(f"Taking {' and '.join(counts)}.")
        for warning in choice.warnings:
            step.warn(warning)
        for mark in inputs.marks(instance, choice.versions):
            instance.report_runless_asset_event(mark)
        return choice._asdict()

    def make_job(step: Step, arguments: Arguments) -> Job[Any]:
        from cc_dagster.corpora.job import CorpusJob

        documents = arguments["versions"]["documents"]
        return CorpusJob(
            store=step.store,
            settings=step.settings,
            name=name,
            steps=spec.steps,
            snapshots=[version for each in documents.values() for version in each.values()],
            exclude=arguments["exclude"] or None,
            shards=options.shards,
        )

    def what_it_was_built_from(arguments: Arguments) -> Metadata:
        """By this a sensor can tell that the corpus is out of date."""
        versions = dict(arguments["versions"])
        del versions["destination"]
        return {
            "steps": versions.pop("steps"),
            "documents": dg.MetadataValue.json(versions.pop("documents")),
            "input_values": dg.MetadataValue.json(versions),
        }

    marker = dg.AssetSpec(
        inputs.marker,
        group_name=namespace.group_name,
        description=f"The exclusion files, filters and documents of {name}_corpus. There is nothing "
        "to materialize here: a sensor notes when they change, which marks the corpus as stale.",
    )
    upstream = [
        dg.AssetDep(
            namespace.key(documents),
            partition_mapping=dg.SpecificPartitionsPartitionMapping(spec.partitions_of(documents))
            if spec.is_pinned
            else None,
        )
        for documents in spec.documents
    ]
    exclude = ",".join(spec.exclude) or None
    asset = JobAsset(
        name=f"{name}_corpus",
        description=describe_corpus(spec),
        deps=[*upstream, marker.key, *(query.marker for query in inputs.queries)],
        pool=EXTRACTION_POOL,
        code_version=short_digest(CODE_VERSION, spec.steps.fingerprint(), spec.named, spec.ranges, exclude),
        kinds=frozenset({"parquet", "duckdb"}),
        decide=decide,
        make_job=make_job,
        later_rounds=later_rounds(spec.steps),
        more_metadata=what_it_was_built_from,
        event_tags=lambda arguments: input_version_tags(inputs.marker_versions(arguments["versions"])),
    )
    return [marker, job_asset(namespace, asset, options)]
