"""The real webserver and daemon, and a real browser."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.request
from itertools import pairwise

import dagster as dg
import psutil
import pytest

from cc_dagster import crawl_partitions, status
from cc_dagster.core.settings import state_dir
from cc_dagster.testing import Fault
from cc_dagster_tests.helpers import (
    CRAWL,
    REPOSITORY,
    assert_mirrored,
    command,
    free_port,
    noise,
    posix_only,
    ranges,
    staged_bytes,
    wait_for,
)
from cc_dagster_tests.orchestration.conftest import values
from cc_dagster_tests.services import module, program, running

pytestmark = [pytest.mark.slow, posix_only]

CRAWLS = [CRAWL, "CC-MAIN-2024-26", "CC-MAIN-2024-30"]
WET = dg.AssetKey(["common_crawl", "wet"])
PATIENCE = 300
Status = dg.DagsterRunStatus


@pytest.fixture
def home(tmp_path, dest, monkeypatch):
    (folder := tmp_path / "home").mkdir()
    monkeypatch.setenv("DAGSTER_HOME", str(folder))
    monkeypatch.setenv("CC_DAGSTER_DESTINATION", str(dest))
    return folder


@pytest.fixture
def page():
    chromium = program("chromium")
    with module("playwright.sync_api").sync_playwright() as playwright:
        only_loopback = [
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--no-proxy-server",
            "--disable-quic",
        ]
        page = playwright.chromium.launch(executable_path=chromium, args=only_loopback).new_page()
        page.set_default_timeout(60_000)
        yield page


@contextlib.contextmanager
def ui(tmp_path, *flags):
    """Yields the printed page's URL, then presses Ctrl-C and checks that nothing is left."""
    log = tmp_path / "ui.log"
    log.write_text("")
    # -P, because the installed command does not import from the shell's folder as `python -m` does.
    words = [sys.executable, "-P", *command("ui", "--port", free_port(), *flags)[1:]]
    with running(words, log, cwd=tmp_path) as process:
        wait_for(lambda: "Open " in log.read_text() or process.poll() is not None, PATIENCE)
        assert process.poll() is None, log.read_text()
        yield re.search(r"Open (\S+)", log.read_text())[1]
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        wait_for(lambda: not any(map(is_alive, family)), 5)
    assert "Traceback" not in log.read_text()


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def site(url):
    return "/".join(url.split("/")[:3])


def graphql(url, query, **variables):
    body = json.dumps({"query": query, "variables": variables}).encode()
    request = urllib.request.Request(f"{site(url)}/graphql", body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)["data"]


def launch(url, crawl, config=""):
    selector = {
        "repositoryLocationName": "cc_dagster",
        "repositoryName": "__repository__",
        "jobName": "__ASSET_JOB",
    }
    params = {
        "selector": selector | {"assetSelection": [{"path": WET.path}]},
        "runConfigData": config or {},
        "executionMetadata": {"tags": [{"key": "dagster/partition", "value": crawl}]},
    }
    query = """mutation($p: ExecutionParams!) {
        launchRun(executionParams: $p) { ... on LaunchRunSuccess { run { id } } }
    }"""
    return graphql(url, query, p=params)["launchRun"]["run"]["id"]


def wait_for_partitions(instance, count):
    wait_for(lambda: len(instance.get_dynamic_partitions(crawl_partitions.name)) == count, PATIENCE)


def finished(instance, count):
    def ended():
        records = [
            record for record in instance.get_run_records(ascending=True) if record.dagster_run.is_finished
        ]
        return records if len(records) >= count else None

    return wait_for(ended, PATIENCE)


def test_a_backfill_from_the_browser(origin, dest, home, tmp_path, page):
    keys = [origin.add_crawl(crawl, files=12) for crawl in CRAWLS]
    for key in keys[1] + keys[2]:
        origin.script(key, Fault.slow_down())
    for key in keys[0]:
        origin.script(key, Fault(status=404, body=b"[click](http://127.0.0.1:9/) **bold**"))
    with ui(tmp_path) as url, dg.DagsterInstance.get() as instance:
        wait_for_partitions(instance, 3)
        assert origin.data_requests == []
        partitions = f"{site(url)}/assets/common_crawl/wet?view=partitions"
        page.goto(url)
        page.get_by_text(" TB").first.wait_for()  # the size of a whole crawl
        page.goto(partitions)
        page.get_by_role("button", name="Materialize").first.click()
        page.get_by_role("button", name="All", exact=True).click()
        page.get_by_role("button", name="Launch backfill").click()
        records = sorted(finished(instance, 3), key=lambda record: record.start_time)
        assert all(earlier.end_time <= later.start_time for earlier, later in pairwise(records))
        outcomes = {r.dagster_run.tags["dagster/partition"]: r.dagster_run.status for r in records}
        assert outcomes == dict(zip(CRAWLS, [Status.FAILURE, Status.SUCCESS, Status.SUCCESS], strict=True))

        def shown(name):
            row = page.get_by_role("row").filter(has=page.get_by_role("cell", name=name, exact=True)).first
            return row.inner_text().removeprefix(name).strip()

        page.goto(f"{partitions}&partition={CRAWLS[1]}")
        asked = [request for request in origin.data_requests if CRAWLS[1] in request.key]
        assert (shown("coverage"), shown("retries"), shown("requests")) == (
            "10 of 12 files",
            "10",
            str(len(asked)),
        )
        assert shown("retries_by_reason").split()[-2:] == ["http_503", "10"]
        if "Show Markdown" in shown("chart"):  # a very short run's chart is small enough to show at once
            page.get_by_text("Show Markdown").click()
        assert page.get_by_alt_text("Throughput and retries").evaluate(
            "image => image.decode().then(() => image.width)"
        )

        page.goto(f"{site(url)}/assets/common_crawl/wet?view=events")
        page.get_by_text(CRAWLS[0]).first.click()
        page.get_by_role("cell", name="failures", exact=True).wait_for()
        assert shown("files_failed") == "10"
        assert "[click](http://127.0.0.1:9/) **bold**" in shown("failures")
        assert page.get_by_role("link", name="click", exact=True).count() == 0
        instance.event_log_storage.set_concurrency_slots("common_crawl", 3)
    config = tmp_path / "pipeline.yaml"
    config.write_text("queries: {first: {domains: example.org}}")
    with ui(tmp_path, "--config", config) as url, dg.DagsterInstance.get() as instance:
        config.write_text("queries: {second: {domains: example.org}}")
        graphql(
            url, 'mutation { reloadRepositoryLocation(repositoryLocationName: "cc_dagster") { __typename } }'
        )
        assert "second_pages" in str(graphql(url, "{ assetNodes { assetKey { path } } }"))
        assert {pool.name: pool.limit for pool in instance.event_log_storage.get_pool_limits()} == {
            "common_crawl": 3,
            "common_crawl_extraction": 1,
        }
        assert instance.get_runs_count() == 3


def test_terminate_kill_and_resume(origin, dest, home, tmp_path):
    keys = origin.add_crawl(CRAWL, files=12)
    origin.put(keys[0], noise(400_000))
    origin.script(keys[0], *[Fault(stall_after=100_000)] * 2)
    settings = "telemetry: {enabled: false}\n"  # with which Dagster frees no slot of a killed run
    (home / "dagster.yaml").write_text(settings)
    for folder in (tmp_path, home):  # the shell's folder and the home are the user's
        (folder / "cmd.py").write_text("")
        (folder / "humanize.py").write_text("")
    everything = "ops: {common_crawl__wet: {config: {sample: null}}}"
    with ui(tmp_path) as url, dg.DagsterInstance.get() as instance:
        wait_for_partitions(instance, 1)
        first = launch(url, CRAWL, everything)
        wait_for(lambda: staged_bytes(dest) == 100_000 and (dest / keys[-1]).exists(), PATIENCE)
        graphql(url, "mutation($id: String!) { terminateRun(runId: $id) { __typename } }", id=first)
        assert finished(instance, 1)[0].dagster_run.status == Status.CANCELED
        (record,) = instance.fetch_observations(WET, 1).records
        assert values(record.asset_observation)["requests"] == 12

        second, third = launch(url, CRAWL), launch(url, CRAWL)  # each resumes the first run's selection
        wait_for(lambda: staged_bytes(dest) == 200_000, PATIENCE)
        messages = " ".join(entry.message for entry in instance.all_logs(second))
        worker = psutil.Process(int(re.search(r"Started process for run \(pid: (\d+)", messages)[1]))
        worker.kill()
        finished(instance, 3)
        assert [instance.get_run_by_id(run).status for run in (second, third)] == [
            Status.FAILURE,
            Status.SUCCESS,
        ]

        origin.script(stalled := origin.add_crawl(CRAWL, files=13)[-1], Fault(stall_after=100))
        origin.put(keys[0], noise(400_000))
        last = launch(url, CRAWL, everything)
        wait_for(lambda: ranges(origin, stalled), PATIENCE)
    with dg.DagsterInstance.get() as instance:  # after Ctrl-C
        assert instance.get_run_by_id(last).status == Status.CANCELED
        messages = " ".join(entry.message for entry in instance.all_logs(last))
        assert messages.endswith("Re-execute this run to resume.") and "unexpectedly" not in messages
    assert ranges(origin, keys[0]) == [None, "bytes=100000-", "bytes=200000-"]
    assert_mirrored(origin, dest, keys)
    assert (home / "dagster.yaml").read_text() == settings


def test_a_restart_stops_what_a_killed_ui_left_running(origin, home, tmp_path):
    log = tmp_path / "first.log"
    with running(command("ui", "--port", free_port()), log, cwd=tmp_path) as first:
        wait_for(lambda: "Open " in log.read_text(), PATIENCE)
        (orphan,) = psutil.Process(first.pid).children()
        family = [orphan, *orphan.children(recursive=True)]
        first.kill()
    try:
        with ui(tmp_path):
            assert not any(map(is_alive, family))
    finally:
        for process in filter(is_alive, family):
            process.kill()


def test_the_demo_runs_from_a_wheel_and_touches_nothing_real(origin, dest, home, tmp_path, monkeypatch):
    module("hatchling")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=REPOSITORY,
        check=True,
    )
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "installed", "zip")
    assert (tmp_path / "installed" / "cc_dagster" / "py.typed").exists()
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([os.environ["PYTHONPATH"], str(tmp_path / "installed")]))
    with (
        ui(tmp_path, "--demo"),
        dg.DagsterInstance.from_config(str(state_dir() / "demo" / "home")) as instance,
    ):
        corpus = dg.AssetKey(["common_crawl", "demo_corpus"])
        event = wait_for(lambda: instance.get_latest_materialization_event(corpus), PATIENCE)
        built = values(event.asset_materialization)
        steps = "excluded opted_out older_captures where exact_duplicates near_duplicates".split()
        assert all(built[f"dropped/{step}"] for step in steps) and built["boilerplate_characters"]
        assert built["corpus"]["by_split"].keys() == {"train", "validation"}
        assert built["documents"].keys() == {"documents", "example_documents"}
        assert {record.dagster_run.status for record in finished(instance, 4)} == {Status.SUCCESS}
        runs = [
            values(record.asset_materialization) for record in instance.fetch_materializations(WET, 9).records
        ]
        assert {row.data["reason"] for run in runs for row in run["retries_by_reason"].records} == {
            "cut",
            "http_503",
        }
    assert (
        sum(bool(snapshot.recipe) for snapshot in status(state_dir() / "demo" / "generated-data").snapshots)
        == 6
    )
    assert "generated" in (tmp_path / "ui.log").read_text()
    assert (origin.requests, dest.exists(), list(home.iterdir())) == ([], False, [])
