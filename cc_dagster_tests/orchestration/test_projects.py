"""Users' own projects: the example, and the component under `dg`."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from cc_dagster import download
from cc_dagster_tests.helpers import CRAWL, REPOSITORY, assert_mirrored
from cc_dagster_tests.orchestration.conftest import Project, failure, values
from cc_dagster_tests.services import module


def test_the_training_set_example(origin, instance, tmp_path):
    example = runpy.run_path(str(REPOSITORY / "examples" / "training_set.py"))
    first, second = (origin.add_crawl(crawl, files=2) for crawl in example["CRAWLS"])
    origin.put(second[0], origin.get(first[0]))
    project = Project(instance, example["defs"])
    project.run("catalog")
    for crawl in example["CRAWLS"]:
        assert project.run("wet", "documents", partition=crawl).success
    result = project.run("/training_set")
    assert result.success, failure(result)
    found = values(result.get_asset_materialization_events()[0].materialization)
    texts = pq.read_table(found["path"])["text"].to_pylist()
    assert len(texts) == len(set(texts)) == 3 * 4
    assert download(found["lock_file"], tmp_path / "rebuilt").files_downloaded == 4


@pytest.mark.slow
def test_the_component_in_a_new_project(origin, tmp_path, dest, monkeypatch):
    module("dagster_dg_cli")
    keys = origin.add_crawl(CRAWL)
    root, home = tmp_path / "mine", tmp_path / "home"
    for folder in (root / "mine" / "defs", home):
        folder.mkdir(parents=True)
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    (root / "mine" / "__init__.py").touch()
    (root / "mine" / "defs" / "__init__.py").touch()
    (root / "mine" / "definitions.py").write_text(
        "import pathlib, dagster\n"
        "defs = dagster.load_from_defs_folder(path_within_project=pathlib.Path(__file__))"
    )
    (root / "pyproject.toml").write_text(
        '[project]\nname = "mine"\nversion = "0"\n[tool.dg]\ndirectory_type = "project"\n'
        '[tool.dg.project]\nroot_module = "mine"\n'
    )
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([os.environ["PYTHONPATH"], str(root)]))
    monkeypatch.setenv("DAGSTER_HOME", str(home))

    def dg(*words, succeeds=True):
        done = subprocess.run(
            [Path(sys.executable).with_name("dg"), *words], cwd=root, capture_output=True, text=True
        )
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout + done.stderr * (not succeeds)

    assert "cc_dagster.CommonCrawlComponent" in dg("list", "components", "--json")
    dg("scaffold", "defs", "cc_dagster.CommonCrawlComponent", "scaffolded")
    documented = re.search(
        r"```yaml\n(type: .*?)```", (REPOSITORY / "docs/own-project.md").read_text(), re.S
    )[1]
    second = root / "mine" / "defs" / "documented" / "defs.yaml"
    second.parent.mkdir()
    second.write_text(documented.replace("/data/common-crawl", json.dumps(str(dest))))
    dg("check", "defs")
    listed = dg("list", "defs", "--json")
    assert all(
        name in listed for name in ("common_crawl/wet", "web/wet", "web/documents", "web_wet_schedule")
    )
    dg("launch", "--assets", "web/catalog")
    dg("launch", "--assets", "web/wet", "--partition", CRAWL)
    assert_mirrored(origin, dest, keys)
    second.write_text(documented.partition("  selection")[0])
    assert "selection" in dg("check", "defs", succeeds=False)
