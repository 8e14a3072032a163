"""YAML as people write it, for `cc-dagster ui --config` and in a project."""

import json
import os
import re
import sys
from types import SimpleNamespace

import pytest

from cc_dagster import CommonCrawlComponent, InputError, Query
from cc_dagster.launcher.ui import from_config, from_flags
from cc_dagster.orchestration.ready_made import ready_made_definitions
from cc_dagster_tests.helpers import CRAWL, REPOSITORY, assert_mirrored, place
from cc_dagster_tests.orchestration.conftest import Project

PIPELINE = """\
resource: {destination: ./data}
subsets: [wet, news]
news_selection: {days: 2025-01-03}
queries:
  site: {domains_from: sites.txt}
corpora:
  web: {documents: site_documents, exclude: [takedowns.txt]}
keep_last: 2
"""


@pytest.fixture
def config(tmp_path, dest, monkeypatch):
    """In a folder that is not the shell's."""
    (tmp_path / "shell").mkdir()
    monkeypatch.chdir(tmp_path / "shell")
    monkeypatch.setenv("CC_DAGSTER_DESTINATION", str(dest))
    monkeypatch.setattr("sys.path", [*sys.path])
    path = tmp_path / "project" / "pipeline.yaml"
    place(path, PIPELINE.encode())
    return path


def load(pipeline, monkeypatch):
    """As Dagster's processes do."""
    for name, value in pipeline.environment.items():
        monkeypatch.setenv(name, value)
    return ready_made_definitions()


def names(defs):
    return {spec.key.path[-1] for spec in defs.resolve_all_asset_specs()}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_file_is_read_again_at_each_load(config, monkeypatch, encoding):
    config.write_text(PIPELINE, encoding, newline="\r\n")
    place(config.parent / "sites.txt", b"example.org")
    pipeline = from_config("../project/pipeline.yaml")
    assert [note for note in pipeline.notes if "does not exist" in note] == [
        f"Warning: {config.parent}/takedowns.txt does not exist, so the runs that read it will fail."
    ]
    defs = load(pipeline, monkeypatch)
    assert {"site_pages", "site_documents", "web_corpus"} <= names(defs)
    assert defs.resolve_sensor_def("common_crawl_keep_last")
    config.write_text(PIPELINE.replace("web:", "other:"))
    assert "other_corpus" in names(ready_made_definitions())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("keep_lats: 2", "no key `keep_lats`. Did you mean keep_last"),
        ("resource: {thread: 2}", "no key `resource.thread`. Did you mean threads"),
        ("selection: {sampel: 2}", "no key `selection.sampel`. Did you mean sample"),
        ("keep_last: some", "`keep_last` cannot be 'some'"),
        ("resource: {threads: many}", "`resource.threads` cannot be 'many'"),
        ("languages: [no]", "`languages.0` cannot be 'False'.*quotes"),
        ("queries: {site: example.org}", "`queries.site` cannot be 'example.org'"),
        ("queries: {site: {domain: example.org}}", "Did you mean domains"),
        ("cron_schedule: often", "often"),
        ("resource: {destination: '{{ env.NOT_SET }}'}", "`resource.destination` uses .* NOT_SET"),
        ("resource: {destination: '{{ env.NOT_SET }}/cc'}", "NOT_SET, which is not set"),
        ("corpora: {web: {exclude: '{{ env.NOT_SET }}'}}", "`corpora.web.exclude` uses .* NOT_SET"),
        ("shards: '{{ many }}'", "many"),
        ("resource:\n  destination: {{ env.DATA }}", "not valid YAML.*needs quotes"),
        ("queries: {}\nshards: 1\nqueries: {}", "Line 3 repeats the key `queries`"),
        ("", "must hold keys"),
    ],
)
def test_a_wrong_key_or_value_is_named(config, text, message):
    config.write_text(text)
    with pytest.raises(InputError, match=message) as raised:
        from_config(str(config))
    assert str(config) in str(raised.value)
    assert "pydantic" not in str(raised.value) and "Traceback" not in str(raised.value)


def test_the_config_file_in_the_manual(config, monkeypatch):
    blocks = re.findall(
        r"```yaml\n(# pipeline.yaml.*?)```", (REPOSITORY / "docs/dagster.md").read_text(), re.S
    )
    config.write_text(*blocks)
    assert {"sites_pages", "web_corpus"} <= names(load(from_config(str(config)), monkeypatch))


def test_relative_paths_count_from_the_project(origin, instance, config):
    keys = origin.add_crawl(CRAWL, files=1)
    component = CommonCrawlComponent.resolve_from_yaml(PIPELINE + "selection: all")
    defs = component.build_defs(SimpleNamespace(project_root=config.parent))
    assert component.resource.destination == defs.resources["common_crawl"].destination == "./data"
    Project(instance, defs).materialize("wet", CRAWL)
    assert_mirrored(origin, config.parent / "data", keys)
    assert os.listdir() == []
    described = " ".join(spec.description for spec in defs.resolve_all_asset_specs())
    assert json.dumps(str(config.parent / "sites.txt")) in described


def test_no_second_destination_is_started_in_silence(config, tmp_path, monkeypatch):
    os.mkdir("data")
    notes = " ".join(from_config(str(config)).notes)
    assert f"is taken to mean {tmp_path}/shell/data" in notes and f"into {tmp_path}/shell/data" in notes
    os.symlink(tmp_path / "shell" / "data", config.parent / "data")
    assert "taken to mean" not in " ".join(from_config(str(config)).notes)
    os.remove(config.parent / "data")
    os.mkdir(config.parent / "data")
    with pytest.raises(InputError, match=f"{config.parent}/data or {tmp_path}/shell/data"):
        from_config(str(config))


def test_the_flags_of_a_query_add_its_pages_documents_and_corpus(config, monkeypatch):
    plain = from_flags(None)
    assert "--domain" in plain.notes[-1] and "--config" in plain.notes[-1]
    released = names(load(plain, monkeypatch))
    added = names(load(from_flags(Query(domains="example.org")), monkeypatch)) - released
    assert added == {"my_pages", "my_documents", "my_corpus", "my_corpus_inputs", "my_query"}
    monkeypatch.setattr("cc_dagster.corpora.options.find_spec", lambda package: None)
    without_extra = from_flags(Query(domains="example.org"))
    assert "pip install" in " ".join(without_extra.notes)
    assert names(load(without_extra, monkeypatch)) - released == {"my_pages", "my_documents"}
    with pytest.raises(InputError, match=r"absent\.txt"):
        from_flags(Query(domains_from="absent.txt"))


def test_the_ui_says_that_it_leaves_out_a_projects_post_processing(config):
    config.write_text(
        "type: cc_dagster.CommonCrawlComponent\nattributes: {}\npost_processing: {assets: []}\n"
    )
    assert "`post_processing` has no effect here" in from_config(str(config)).notes[0]
