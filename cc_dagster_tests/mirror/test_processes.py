"""Real processes: signals, kills, rivals and a full disk."""

import json
import random
import signal
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, seed, settings, strategies as st

from cc_dagster import IncompleteError, Settings, download, fetch, status
from cc_dagster.testing import Fault, StandIn
from cc_dagster_tests.helpers import (
    CRAWL,
    assert_mirrored,
    cli,
    cli_json,
    manifest,
    noise,
    posix_only,
    ranges,
    staged,
    staged_bytes,
    wait_for,
)


def add_noise_crawl(origin, files, size):
    keys = origin.add_crawl(CRAWL, files=files, documents=0)
    for number, key in enumerate(keys):
        origin.put(key, noise(size, number))
    return keys


@posix_only
@pytest.mark.parametrize(("name", "exit_status"), [("SIGINT", 130), ("SIGTERM", 130), ("SIGKILL", -9)])
def test_a_stopped_run_resumes_by_range(origin, dest, spawn, name, exit_status):
    keys = add_noise_crawl(origin, 2, 300_000)
    origin.script(keys[1], Fault(stall_after=123_456))
    run = spawn("fetch", CRAWL, "wet", dest, "--threads", 1, "--json")
    wait_for(lambda: ranges(origin, keys[1]) and staged_bytes(dest) == 123_456)
    assert not (dest / keys[1]).exists()
    run.send_signal(getattr(signal, name))
    assert run.wait() == exit_status
    if exit_status == 130:
        assert json.loads(run.stdout.read())["files_downloaded"] == 1
        assert [row["status"] for row in manifest(dest).values()] == ["complete", "pending"]
    report = fetch(CRAWL, "wet", dest)
    assert (report.requests, report.bytes_resumed) == (1, 123_456)
    assert ranges(origin, keys[1]) == [None, "bytes=123456-"]
    assert_mirrored(origin, dest, keys)


@pytest.mark.slow
def test_the_manifest_keeps_up_with_a_long_run(origin, dest, spawn):
    keys = add_noise_crawl(origin, 2, 1000)
    origin.script(keys[1], Fault(stall_after=100))
    run = spawn("fetch", CRAWL, "wet", dest, "--stall-timeout", 600)
    wait_for(lambda: (dest / keys[0]).exists() and manifest(dest)[keys[0]]["status"] == "complete")
    assert run.poll() is None


@pytest.mark.slow
def test_two_processes_share_a_destination(origin, dest, spawn):
    keys = add_noise_crawl(origin, 40, 30_000)
    origin.fault_rule = lambda request: Fault(bytes_per_second=100_000)
    runs = [spawn("fetch", CRAWL, "wet", dest, "--threads", 2, "--json") for _ in range(2)]
    reports = [json.loads(run.communicate()[0]) for run in runs]
    assert_mirrored(origin, dest, keys)
    assert len(origin.data_requests) == sum(report["files_downloaded"] for report in reports) == 40
    assert all(report["files_downloaded"] for report in reports)
    assert reports[0]["data_version"] == reports[1]["data_version"] is not None


@posix_only
@pytest.mark.slow
def test_a_full_disk_stops_the_run_resumably(origin, dest):
    import resource

    keys = add_noise_crawl(origin, 1, 900_000)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    assert "is full" in cli("fetch", CRAWL, "wet", dest, status=1, preexec_fn=limit_file_size).stderr
    assert cli_json("fetch", CRAWL, "wet", dest)["bytes_resumed"] == 500_000
    assert_mirrored(origin, dest, keys)


OFFSETS = st.integers(0, 30_000)
FAULTS = st.one_of(
    st.sampled_from(
        [Fault.slow_down(), Fault.error_page(), Fault(drop=True), Fault(status=404), Fault(status=416)]
    ),
    st.builds(
        Fault,
        cut_after=st.none() | OFFSETS,
        flip_byte=st.none() | st.integers(20, 30_000),
        ignore_range=st.booleans(),
        shift_range=st.sampled_from([0, 0, 0, -100, 100]),
        headers=st.sampled_from(
            [{}, {}, {"Content-Length": None}, {"ETag": '"other"'}, {"Content-Encoding": "gzip"}]
        ),
    ),
)


@seed(2026)
@settings(max_examples=50, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.lists(FAULTS, max_size=5), min_size=1, max_size=3),
    st.sampled_from([None, '"opaque"']),
    st.integers(0, 6),
)
@pytest.mark.slow
def test_any_sequence_of_faults_ends_with_the_right_bytes(scripts, etag, retries):
    with StandIn() as origin, tempfile.TemporaryDirectory() as folder:
        dest, keys = Path(folder), [f"contrib/{number}.gz" for number in range(len(scripts))]
        for number, (key, faults) in enumerate(zip(keys, scripts, strict=True)):
            origin.put(key, noise(30_000, number), etag=etag)
            origin.script(key, *faults)
        for _ in range(6):
            finished, seen = [key for key in keys if (dest / key).exists()], len(origin.requests)
            try:
                report = download(keys, dest, settings=origin.settings(retries=retries))
            except IncompleteError as error:
                report = error.report
            assert report.requests == len(origin.requests) - seen
            assert not {request.key for request in origin.requests[seen:]} & set(finished)
            assert_mirrored(origin, dest, [key for key in keys if (dest / key).exists()])
            if report.data_version:
                break
        assert_mirrored(origin, dest, keys)
        assert list(manifest(dest)) == keys


@pytest.mark.slow
def test_fifty_kills_at_random_moments(origin, dest, spawn):
    keys, rng = add_noise_crawl(origin, 1500, 60_000), random.Random(0)
    faults = [
        Fault.slow_down(),
        Fault(cut_after=9000),
        Fault(drop=True),
        Fault(bytes_per_second=400_000),
        None,
    ]
    origin.fault_rule = lambda request: rng.choices(faults, [1, 1, 1, 8, 2])[0]
    finished_by = {}
    for _ in range(50):
        seen = len(origin.requests)
        run = spawn("fetch", CRAWL, "wet", dest)
        wait_for(lambda seen=seen: len(origin.requests) > seen)
        time.sleep(rng.uniform(0, 0.6))
        assert run.poll() is None
        run.kill()
        run.wait()
        for key in keys:
            if key not in finished_by and (dest / key).exists():
                assert (dest / key).read_bytes() == origin.get(key)
                finished_by[key] = len(origin.requests)
        if finished_by:
            assert all(
                key in finished_by for key, row in manifest(dest).items() if row["status"] == "complete"
            )
    assert len(finished_by) > 100
    fetch(CRAWL, "wet", dest, settings=Settings(threads=30))
    assert_mirrored(origin, dest, keys)
    assert status(dest).manifests[0].complete == len(manifest(dest)) == len(keys)
    assert not [r.key for n, r in enumerate(origin.requests) if n >= finished_by.get(r.key, float("inf"))]
    assert not staged(dest)
