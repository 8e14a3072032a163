"""The whole chain under the real daemon, with nobody clicking."""

import json
import runpy
import subprocess
import sys

import dagster as dg
import pytest

from cc_dagster.core.settings import state_dir
from cc_dagster.testing import Fault
from cc_dagster_tests.helpers import CRAWL, assert_mirrored, cli, posix_only, wait_for
from cc_dagster_tests.orchestration.automation.conftest import (
    MONTHS,
    NEW,
    OLD,
    let_hours_pass_for_the_catalog,
)
from cc_dagster_tests.orchestration.conftest import Project, values
from cc_dagster_tests.services import running

pytestmark = [pytest.mark.slow, posix_only]

PATIENCE = 400
LAST_MONTH = MONTHS[-2]
PROJECT = """
import os
import dagster as dg
import cc_dagster as cc

def consumer(name, partitions):
    @dg.asset(
        name=f"my_{name}",
        ins={"documents": dg.AssetIn(["common_crawl", name])},
        partitions_def=partitions,
        automation_condition=cc.on_content_change(),
    )
    def mine(documents: cc.Snapshot) -> dg.MaterializeResult:
        return dg.MaterializeResult(metadata={"files": len(documents)})
    return mine

defs = dg.Definitions.merge(
    cc.build_definitions(
        resource=cc.CommonCrawlResource(destination=os.environ["CC_DAGSTER_DESTINATION"]),
        selection="all",
        subsets=["wet", "news"],
        cron_schedule="* * * * *",
        automation=True,
    ),
    dg.Definitions(
        assets=[consumer("documents", cc.crawl_partitions), consumer("news_documents", cc.news_partitions)],
        sensors=[
            dg.AutomationConditionSensorDefinition(
                "mine", target="*", minimum_interval_seconds=5, default_status=dg.DefaultSensorStatus.RUNNING
            )
        ],
        executor=dg.in_process_executor,
    ),
)
"""


def made(instance, *key):
    records = instance.fetch_materializations(dg.AssetKey(key), 20, ascending=True).records
    return [(record.partition_key, values(record.asset_materialization)) for record in records]


def states(instance, name):
    records = instance.fetch_observations(dg.AssetKey(["common_crawl", name]), 20, ascending=True).records
    return [values(record.asset_observation).get("state") for record in records]


def let_the_block_pass():
    """The next probe is minutes away."""
    for path in state_dir().glob("pacing*/*.json"):
        pace = json.loads(path.read_text())
        if pace["next_probe"]:
            with path.open("r+") as file:
                file.write(json.dumps(pace | {"next_probe": 1}).ljust(path.stat().st_size))


def test_a_new_crawl_and_a_late_news_file_reach_a_users_asset_once(origin, dest, tmp_path, monkeypatch):
    origin.add_crawl(OLD)
    origin.add_crawl(CRAWL, files=1)
    origin.add_crawl(f"CC-NEWS-{LAST_MONTH}", "warc", files=1)
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    monkeypatch.setenv("CC_DAGSTER_DESTINATION", str(dest))
    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    (project := tmp_path / "mine.py").write_text(PROJECT)
    dagster = [sys.executable, "-m", "dagster"]
    subprocess.run([*dagster, "schedule", "start", "--start-all", "-f", project], check=True, cwd=tmp_path)

    with dg.DagsterInstance.get() as instance:
        earlier = Project(instance, runpy.run_path(str(project))["defs"])
        assert earlier.run("news", "news_documents", partition=LAST_MONTH).success
        with running([sys.executable, "-m", "dagster._daemon", "run", "-f", project], tmp_path / "log"):
            wait_for(lambda: made(instance, "common_crawl", "wet"), PATIENCE)
            origin.fault_rule = lambda request: Fault.firewall() if f"{NEW}/segments" in request.key else None
            keys = origin.add_crawl(NEW, files=2)
            let_hours_pass_for_the_catalog()

            wait_for(lambda: "blocked" in states(instance, "wet"), PATIENCE)
            wait_for(lambda: cli("status", dest).stdout.count("blocked"), PATIENCE)
            cli("status", dest, "--check", status=1)
            keys += origin.add_crawl(f"CC-NEWS-{LAST_MONTH}", "warc", files=2)
            origin.fault_rule = lambda request: None
            wait_for(
                lambda: let_the_block_pass() or len(made(instance, "common_crawl", "wet")) == 2, PATIENCE
            )

            wait_for(lambda: len(made(instance, "my_documents")) == 2, PATIENCE)
            wait_for(lambda: made(instance, "my_news_documents"), PATIENCE)
            wait_for(lambda: all(run.is_finished for run in instance.get_runs()), PATIENCE)
            last_end = max(record.end_time for record in instance.get_run_records())

            def all_have_skipped_since():
                return all(
                    any(tick.status.value == "SKIPPED" for tick in ticks)
                    for state in instance.all_instigator_state()
                    if not state.instigator_name.endswith(("lateness", "discovery"))
                    for ticks in [
                        instance.get_ticks(state.instigator_origin_id, state.selector_id, after=last_end)
                    ]
                )

            wait_for(all_have_skipped_since, PATIENCE)

        assert made(instance, "my_documents") == [(CRAWL, {"files": 1}), (NEW, {"files": 2})]
        assert made(instance, "my_news_documents") == [(LAST_MONTH, {"files": 2})]
        assert [run.is_success for run in instance.get_runs()] == [True] * (1 + 3 * 3)
    cli("status", dest, "--check")
    assert_mirrored(origin, dest, keys)
    served = [request.key for request in origin.data_requests]
    assert not any(OLD in key for key in served) and len({*served}) == 5
    assert sum(request.key == "collinfo.json" for request in origin.requests) <= 3
