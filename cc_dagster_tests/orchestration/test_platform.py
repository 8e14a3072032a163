"""What a team's platform asks of every asset, set with Dagster's own means as the manual shows."""

import pytest
from dagster._core.libraries import DagsterLibraryRegistry
from dagster.components.testing import create_defs_folder_sandbox
from yaml import safe_load

import cc_dagster as cc
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.orchestration.automation.conftest import Sensor, tick
from cc_dagster_tests.orchestration.conftest import DOCUMENTS, Project
from cc_dagster_tests.orchestration.test_changed_inputs import causes
from cc_dagster_tests.orchestration.test_documents import staleness
from cc_dagster_tests.orchestration.test_projects import blocks_of


def example(word):
    (code,) = (code for _, code in blocks_of("own-project.md") if word in code)
    return code


def from_yaml(attributes):
    component = safe_load(example("post_processing"))
    component["attributes"] = {"selection": "all", **attributes}
    with create_defs_folder_sandbox() as sandbox:
        sandbox.scaffold_component(cc.CommonCrawlComponent, defs_yaml_contents=component)
        with sandbox.build_all_defs() as defs:
            return defs


def from_python(attributes):
    names = {}
    exec(example("map_asset_specs"), names)
    resource = cc.CommonCrawlResource(**attributes.pop("resource"))
    return cc.build_definitions(resource=resource, selection="all", **attributes).map_asset_specs(
        func=names["for_the_platform"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(("load", "shards"), [(from_yaml, 1), (from_python, 2)])
def test_every_asset_takes_the_teams_attributes_and_goes_on_working(origin, instance, dest, load, shards):
    def define(**more):
        resource = {"destination": str(dest), "workers": 1}
        corpora = {"web": {"dedup": "none"}}
        return Project(
            instance,
            load({"resource": resource, "subsets": ["wet"], "shards": shards, "corpora": corpora, **more}),
        )

    origin.add_crawl(CRAWL, files=1, documents=2)
    built = define()
    specs = built.defs.resolve_all_asset_specs()
    assert len(specs) == 5
    for spec in specs:
        assert (spec.owners, spec.tags["tier"]) == (["team:web"], "bronze")
        assert spec.description.endswith(" Ask in #web-data.") and len(spec.description) > 50
        assert spec.freshness_policy.fail_window.days == 45

    automation = Sensor(built, "automation")
    assert not automation.run_what_is_due()
    assert tick(built) == [CRAWL]
    assert (
        built.defs.resolve_job_def("common_crawl_wet_job")
        .execute_in_process(instance=instance, partition_key=CRAWL)
        .success
    )
    assert tick(built) == []
    assert [automation.run_what_is_due() for _ in range(3)] == [[CRAWL], [None], []]
    assert (staleness(built, DOCUMENTS, CRAWL), causes(built)) == ("FRESH", set())
    changed = define(min_length=5)
    assert (staleness(changed, DOCUMENTS, CRAWL), causes(changed)) == ("STALE", {"web_corpus_inputs"})


def test_dagster_lists_the_library(project):
    project()
    assert DagsterLibraryRegistry.get()["cc-dagster"] == cc.__version__
