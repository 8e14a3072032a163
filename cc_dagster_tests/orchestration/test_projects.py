"""Users' own projects: the component, and the manual's examples."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pyarrow.dataset
import pytest

from cc_dagster import CommonCrawlComponent, CommonCrawlResource, InputError, build_definitions
from cc_dagster_tests.helpers import CRAWL, REPOSITORY, assert_mirrored, manifest, place, posix_only
from cc_dagster_tests.orchestration.conftest import Project
from cc_dagster_tests.services import module


def component(text):
    return CommonCrawlComponent.resolve_from_yaml(text)


def test_templates_resolve_in_every_field(origin, instance, dest, monkeypatch):
    keys = origin.add_crawl(CRAWL)
    for name, value in {"DATA": str(dest), "N": "2", "ALL": "all", "PREFIX": "web"}.items():
        monkeypatch.setenv(name, value)
    text = """
        resource: {destination: "{{ env.DATA }}", threads: "{{ env.N }}"}
        selection: {limit: "{{ env.N }}", sample: "{{ env.ALL }}"}
        news_selection: "{{ env.ALL }}"
        queries: {site: {domains: ["{{ env.PREFIX }}.example"], limit: "{{ env.N }}"}}
        corpora: {mine: {crawls: "last:{{ env.N }}"}}
        key_prefix: "{{ env.PREFIX }}"
        min_length: "{{ env.N }}"
    """
    defs = component(text).build_defs(None)
    described = " ".join(spec.description or "" for spec in defs.resolve_all_asset_specs())
    assert "web.example" in described and "the last 2 crawls" in described
    assert defs.resources["web"].settings().threads == 2
    assert Project(instance, defs).materialize("web/wet", CRAWL)["files_selected"] == 2
    assert_mirrored(origin, dest, keys[:2])
    monkeypatch.setenv("ALL", "")
    with pytest.raises(Exception, match=r"sample is .* no value"):
        component(text)


def test_the_component_and_the_manual_have_every_argument_of_the_factory():
    arguments = inspect.signature(build_definitions).parameters.keys()
    assert CommonCrawlComponent.model_fields.keys() == arguments
    table = (REPOSITORY / "docs/own-project.md").read_text().partition("## Arguments")[2]
    assert [name for name in arguments if f"`{name}`" not in table] == []


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"selection": {"days": "last:2"}}, "news_selection"),
        ({"corpora": {"mine": {"documents": "wat"}}}, "documents, news_documents"),
        ({"corpora": ["mine"]}, "must map names"),
        ({"queries": {"news": {"tlds": "is"}}}, "two assets named news_documents"),
        ({"subsets": []}, "subsets is empty"),
        ({"any_language": True}, "Add `languages`"),
        ({"keep_last": 0}, "at least 1"),
        ({"warn_after_hours": 0}, "above 0"),
    ],
)
def test_bad_arguments_are_refused_while_loading(dest, arguments, advice):
    with pytest.raises(InputError, match=advice):
        build_definitions(
            resource=CommonCrawlResource(destination=str(dest)), **{"selection": "all"} | arguments
        )


def blocks_of(page):
    return re.findall(r"```(\w+)\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.S)


def test_the_asset_in_the_automation_page(origin, project):
    month, example = "2024-05", {}
    origin.add_crawl(f"CC-NEWS-{month}", "warc", files=1)
    ((_, code),) = blocks_of("automation.md")
    exec(code, example)
    result = project(example["article_files"], subsets=["news"]).run(
        "news", "news_documents", "/article_files", partition=month
    )
    assert result.output_for_node("article_files") == 1


@pytest.mark.slow
@posix_only
def test_the_manual_builds_a_project(origin, tmp_path, monkeypatch):
    module("dagster_dg_cli")
    module("create_dagster")
    origin.add_indexed_crawl(CRAWL)
    origin.add_crawl(CRAWL)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    root = tmp_path / "mine"
    # In place of the page's `pip install -e .`
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([os.environ["PYTHONPATH"], str(root / "src")]))

    def shell(code, succeeds=True):
        folder = root if root.exists() else tmp_path
        done = subprocess.run(["bash", "-ec", code], cwd=folder, capture_output=True, text=True)
        assert (done.returncode == 0) == succeeds, code + done.stdout + done.stderr
        return done.stdout + done.stderr

    printed = ""
    for language, code in blocks_of("own-project.md"):
        if language == "sh":
            printed += shell(code)
            if "dg scaffold" in code:
                printed += shell("dg check yaml; dg list components --json")
        else:
            place(root / code.splitlines()[0].removeprefix("# "), code.encode())

    assert "The crawl has 2 files here." in printed
    assert all(name in printed for name in ("web/documents", "web_wet_schedule", "icelandic_keep_last"))
    assert '"cc_dagster.CommonCrawlComponent"' in printed
    assert "Ask in #web-data." in printed
    keys = list(manifest(root / "data"))
    assert len(keys) == 2
    assert_mirrored(origin, root / "data", keys)
    assert pyarrow.dataset.dataset(list(root.glob("data/corpora/recent/*/data/*.parquet"))).count_rows()
    yaml = root / "src/mine/defs/web/defs.yaml"
    yaml.write_text(yaml.read_text().partition("  selection")[0])
    assert "selection" in shell("dg check defs", succeeds=False)
