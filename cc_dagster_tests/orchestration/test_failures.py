"""What a run that is in trouble leaves on its asset, and when Dagster tries it again."""

import json
import logging
import time

import dagster as dg
import pyarrow.dataset
import pytest

from cc_dagster import crawl_partitions
from cc_dagster.testing import Fault
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.orchestration.conftest import (
    WET,
    checks_in_the_lineage,
    failure,
    launchpad,
    logged,
    observations,
    rows,
    values,
)

LIST = f"crawl-data/{CRAWL}/wet.paths.gz"


def progress_checks(instance):
    """The evaluations, in the order in which the UI takes them."""
    key = dg.AssetCheckKey(WET, "runs_make_progress")
    history = instance.event_log_storage.get_asset_check_execution_history(key, 10)
    return [record.evaluation for record in reversed(history) if record.status.value != "PLANNED"]


def retries(result):
    return sum(event.is_step_up_for_retry for event in result.all_events)


@pytest.mark.parametrize("shards", [1, 2])
def test_an_incomplete_download_fails_with_its_stats_on_the_asset(origin, project, instance, shards):
    keys = origin.add_crawl(CRAWL)
    origin.script(keys[0], Fault.slow_down(), Fault(status=404, body=b"![x](y) [link](z)"))
    result = project(shards=shards).run("wet", partition=CRAWL)
    assert not result.success and keys[0] in failure(result)
    assert not result.get_asset_materialization_events()
    (record,) = instance.fetch_observations(WET, 5).records
    found = values(record.asset_observation)
    assert (record.partition_key, found["retries"], found["files_failed"]) == (CRAWL, 1, 1)
    assert (found["coverage"][:11], found["failure_kind"], retries(result)) == ("incomplete:", "origin", 0)
    on_the_failure = values(result.get_step_failure_events()[0].step_failure_data.user_failure_data)
    assert (on_the_failure["failure_kind"], on_the_failure["files_failed"]) == ("origin", 1)
    assert "[link]" in rows(found["failures"])[0][1]
    assert "[link]" not in record.asset_observation.description  # which the UI renders as markdown


@pytest.mark.parametrize("key", ["list", "file"])
def test_an_outage_is_retried_and_leaves_its_reason(origin, project, instance, monkeypatch, key):
    monkeypatch.setenv("CC_DAGSTER_RETRIES", "1")
    keys = origin.add_crawl(CRAWL)
    origin.script(LIST if key == "list" else keys[0], *[Fault.slow_down()] * 2)
    result = project().run("wet", partition=CRAWL)
    assert result.success and retries(result) == 1
    (found,) = observations(instance, WET)
    assert found["failure_kind"] == "origin" and "503" in found["error"]


@pytest.mark.parametrize("shards", [1, 2])
def test_the_totals_count_every_attempt(origin, project, monkeypatch, shards):
    monkeypatch.setenv("CC_DAGSTER_RETRIES", "2")
    (key,) = origin.add_crawl(CRAWL, files=1)
    origin.script(LIST, Fault.slow_down())
    origin.script(key, Fault(status=503, delay=0.5), *[Fault.slow_down()] * 6)
    found = project(shards=shards).materialize("wet", CRAWL)
    assert found["total_retries"] == 1 + 2 + 2 + 1  # for the list, and for the file in each attempt
    assert found["list_retries"] == 1 and found["total_seconds"] > 0.5
    assert found["run_summary"].endswith("6 retries (1 for lists)") and found["failed_attempts"] == 2
    assert "Retrying the list" in found["warnings"]  # which only the first attempt, or the plan, did


def test_the_last_retry_fails_with_our_message(origin, project, monkeypatch):
    monkeypatch.setenv("CC_DAGSTER_RETRIES", "2")
    origin.add_crawl(CRAWL)
    built = project()
    origin.fault_rule = lambda request: Fault.slow_down()
    result = built.run("wet", partition=CRAWL)
    assert retries(result) == 2
    assert "Could not get the list" in result.get_step_failure_events()[0].step_failure_data.error.message


def test_bad_input_is_not_retried(origin, project, instance):
    origin.add_crawl(CRAWL)
    result = project().run("wet", partition=CRAWL, config=launchpad("wet", segment="none"))
    assert not result.success and retries(result) == 0
    _, found = observations(instance, WET)
    assert found["failure_kind"] == "input" and "no segment 'none'" in found["error"]


def test_a_failure_of_storage_says_so(origin, project, instance, dest):
    origin.add_crawl(CRAWL)
    dest.mkdir()
    (dest / "snapshots").write_text("not a folder")
    assert not project().run("wet", partition=CRAWL).success
    assert {found["failure_kind"] for found in observations(instance, WET)} == {"storage"}


def test_a_block_shows_on_the_asset_while_it_lasts(origin, project, instance, monkeypatch):
    monkeypatch.setenv("CC_DAGSTER_THREADS", "1")
    keys = origin.add_crawl(CRAWL)
    origin.script(keys[1], Fault.firewall())
    built, report = project(), instance.report_runless_asset_event

    def terminate_once_it_shows(event):
        report(event)
        instance.report_run_canceling(instance.get_runs()[0])

    monkeypatch.setattr(instance, "report_runless_asset_event", terminate_once_it_shows)
    result = built.run("wet", partition=CRAWL)
    blocked, stopped = observations(instance, WET)
    assert blocked["state"] == "blocked" and blocked["waiting_until"] > time.time()
    assert "1 of 3 files" in blocked["summary"] and "time left unknown" in blocked["summary"]
    assert stopped["coverage"] == "incomplete: 1 of the 3 files selected"
    assert (result.dagster_run.status, retries(result)) == (dg.DagsterRunStatus.CANCELED, 0)
    assert "re-execute" in logged(instance, result, logging.WARNING)[-1]
    (warning,) = progress_checks(instance)
    assert (warning.passed, warning.severity) == (False, dg.AssetCheckSeverity.WARN)
    assert values(warning)["summary"].startswith(f"{CRAWL}: Blocked")


def test_a_block_that_outlasts_our_patience_has_its_own_kind(origin, project, instance, monkeypatch):
    monkeypatch.setenv("CC_DAGSTER_MAX_BLOCKED", "0")
    origin.script(origin.add_crawl(CRAWL)[0], Fault.firewall())
    assert not project().run("wet", partition=CRAWL).success
    assert observations(instance, WET)[-1]["failure_kind"] == "blocked"


def test_a_stuck_run_shows_on_the_asset_until_it_moves(origin, project, instance, monkeypatch):
    monkeypatch.setattr("cc_dagster.core.events.STUCK_AFTER", 0.4)
    (key,) = origin.add_crawl(CRAWL, files=1)

    def refuse_until_noticed(request):
        return Fault.slow_down() if request.key == key and not noticed else None

    built, report, noticed = project(), instance.report_runless_asset_event, []
    monkeypatch.setattr(instance, "report_runless_asset_event", lambda event: noticed.append(report(event)))
    origin.fault_rule = refuse_until_noticed
    built.materialize("wet", CRAWL)
    stuck, *_, moving = observations(instance, WET)
    assert (stuck["state"], moving["state"]) == ("stuck", "running") and "503" in stuck["last_error"]
    assert [evaluation.passed for evaluation in progress_checks(instance)[-3:]] == [False, True, True]
    assert checks_in_the_lineage(built, WET)["runs_make_progress"].passed


@pytest.mark.parametrize(("shards", "is_raised"), [(1, False), (1, True), (2, False)])
def test_retries_and_waits_for_the_list_count(origin, project, dest, shards, is_raised):
    origin.script(origin.add_crawl(CRAWL, files=2)[0], Fault.slow_down())
    built = project(selection={"limit": 1}, shards=shards)
    if is_raised:  # the step then asks for the list before its job begins
        built.materialize("wet", CRAWL, config=launchpad("wet", limit=2))
    origin.script(LIST, Fault.slow_down(), Fault(status=503, delay=0.3))
    found = built.materialize("wet", CRAWL)
    of_files = 0 if is_raised else 1
    assert (found["retries"], found["list_retries"], found["total_retries"]) == (of_files, 2, 2 + of_files)
    assert found["run_summary"].endswith(f"{2 + of_files} retries (2 for lists)")
    assert found["total_seconds"] >= found["list_seconds"] >= 0.3
    reports = pyarrow.dataset.dataset(dest / "runs").to_table()["report"].to_pylist()
    assert sum(json.loads(report)["list_retries"] for report in reports) == 2


@pytest.mark.parametrize(("name", "shards"), [("wet", 1), ("wet", 2), ("documents", 1)])
def test_a_launch_without_a_partition_says_what_to_choose(origin, project, name, shards):
    origin.add_crawl(CRAWL)
    assert "This run has no partition" in failure(project(shards=shards).run(name))


def test_a_crawl_that_the_catalog_lacks_does_not_become_a_partition(origin, project, instance):
    origin.add_crawl(CRAWL)
    assert f"its newest crawl is {CRAWL}" in failure(project().run("wet", partition="CC-MAIN-2024-23"))
    assert instance.get_dynamic_partitions(crawl_partitions.name) == [CRAWL]
