import asyncio
import logging

import dagster as dg
import pytest
from dagster._core.loader import LoadingContextForTest

from cc_dagster import CommonCrawlResource, build_definitions, list_crawls
from cc_dagster.orchestration.partitions import add_crawls

WET, DOCUMENTS = dg.AssetKey(["common_crawl", "wet"]), dg.AssetKey(["common_crawl", "documents"])


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}}) as instance:
        yield instance


class Project:
    def __init__(self, instance, defs):
        self.instance, self.defs = instance, defs

    def run(self, *names, partition=None, config=None, tags=None):
        keys = [
            dg.AssetKey(name.strip("/").split("/") if "/" in name else ["common_crawl", name])
            for name in names
        ]
        return self.defs.resolve_implicit_global_asset_job_def().execute_in_process(
            instance=self.instance,
            asset_selection=keys,
            partition_key=partition,
            run_config=config,
            tags=tags,
            raise_on_error=False,
        )

    def materialize(self, name, partition, **options):
        """The new materialization's metadata."""
        result = self.run(name, partition=partition, **options)
        assert result.success, failure(result)
        return values(result.get_asset_materialization_events()[-1].materialization)


def values(event):
    return {name: entry.value for name, entry in event.metadata.items()}


def rows(table):
    return [tuple(record.data[column.name] for column in table.schema.columns) for record in table.records]


def shown(block):
    """The paragraphs of a value that is wrapped for the Overview tab. It must fit there without a click."""
    lines = block.splitlines()
    assert len(block) < 1000 and all(line.startswith("    ") for line in lines if line)
    assert all(len(line) <= 4 + 42 or " " not in line.strip() for line in lines)
    return [" ".join(paragraph.split()) for paragraph in block.split("\n\n") if paragraph]


def observations(instance, key):
    """Their metadata, oldest first."""
    records = instance.fetch_observations(key, 100, ascending=True).records
    return [values(record.asset_observation) for record in records]


def logged(instance, result, level=logging.INFO):
    """What the run's steps wrote to the log, at this level."""
    entries = instance.all_logs(result.run_id)
    return [entry.user_message for entry in entries if not entry.is_dagster_event and entry.level == level]


def checks_in_the_lineage(built, key):
    """The evaluation that the UI shows for each of the asset's checks, or None if it shows none."""
    loading = LoadingContextForTest(built.instance)
    shown = {}
    for check in built.defs.resolve_asset_graph().get(key).check_keys:
        record = built.instance.get_latest_asset_check_evaluation_record(check)
        is_shown = record and asyncio.run(record.targets_latest_materialization(loading))
        shown[check.name] = record.evaluation if is_shown else None
    return shown


def launchpad(name, **config):
    return {"ops": {f"common_crawl__{name}": {"config": config}}}


def failure(result):
    return "".join(str(event.step_failure_data.error) for event in result.get_step_failure_events())


@pytest.fixture
def project(origin, instance, dest, monkeypatch):
    """Builds definitions and fills their partitions."""
    monkeypatch.setenv("CC_DAGSTER_WORKERS", "1")  # each costs a process

    def build(*others, **arguments):
        arguments = {"selection": "all", "subsets": ["wet"], **arguments}
        defs = build_definitions(resource=CommonCrawlResource(destination=str(dest)), **arguments)
        add_crawls(instance, list_crawls(refresh=True))  # as the catalog asset does, but without a run
        return Project(instance, dg.Definitions.merge(defs, dg.Definitions(assets=others)))

    return build
