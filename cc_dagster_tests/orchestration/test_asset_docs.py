"""The examples of the pages on Dagster's assets, run as they stand."""

import dagster as dg
import pytest

from cc_dagster_tests.helpers import CRAWL, assert_mirrored, posix_only
from cc_dagster_tests.services import module

pytestmark = [pytest.mark.slow, posix_only]


def test_runs_without_the_ui_work_on_a_new_home(origin, run_page, tmp_path):
    keys = origin.add_crawl(CRAWL) + origin.add_crawl("CC-NEWS-2024-05", "warc")
    run_page("dagster.md")
    assert_mirrored(origin, tmp_path / "data", keys)
    assert len(list(tmp_path.glob("data/documents/*/*/*/*.parquet"))) == 3


def test_own_assets(origin, run_page):
    origin.add_crawl(CRAWL)
    assert run_page("own-assets.md").splitlines()[:2] == ["2 files of documents", "2 archives"]


def test_deployment(origin, run_page, tmp_path, monkeypatch):
    module("dagster_celery")
    keys = origin.add_crawl(CRAWL, "warc", files=10, documents=1)
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "3")
    run_page("deployment.md")
    assert_mirrored(origin, tmp_path / "shared", keys)
    with dg.DagsterInstance.get() as instance:
        limits = {pool.name: pool.limit for pool in instance.event_log_storage.get_pool_limits()}
    assert limits == {"common_crawl": 1, "common_crawl_extraction": 1}
