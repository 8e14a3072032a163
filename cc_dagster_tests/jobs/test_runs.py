"""The table of runs, and what `status` shows of runs that are under way, failed or dead."""

import asyncio
import contextlib
import json
import time
from collections import Counter

import duckdb
import pyarrow.parquet as pq
import pytest

from cc_dagster import (
    BlockedError,
    IncompleteError,
    InputError,
    Progress,
    Selection,
    Settings,
    download,
    extract,
    fetch,
    fetch_async,
    remove,
    status,
    status_async,
)
from cc_dagster.testing import Fault
from cc_dagster_tests.helpers import CRAWL, cli, place, posix_only, wait_for

OLDER = "CC-MAIN-2024-18"


def runs(folder):
    return sorted(
        pq.read_table(folder / "runs").to_pylist(), key=lambda row: (row["started_at"], row["crawl"])
    )


def while_fetching(dest, look, **options):
    """Calls `look` with the status until it returns something, and then interrupts the fetch."""

    async def watch():
        task = asyncio.create_task(fetch_async(CRAWL, "wet", dest, **options))
        try:
            async with asyncio.timeout(60):
                while True:
                    await asyncio.sleep(0.05)
                    with contextlib.suppress(InputError):  # it is not a destination yet
                        if (found := await status_async(dest)).runs and (result := look(found)):
                            return result
        finally:
            task.cancel()
            await asyncio.wait([task])

    return asyncio.run(watch())


def test_requests_in_the_table_equal_the_origins_log(origin, dest):
    keys = origin.add_crawl(CRAWL)
    origin.script(f"crawl-data/{CRAWL}/wet.paths.gz", Fault.slow_down())
    origin.script(keys[0], *[Fault.slow_down()] * 4, Fault(drop=True))
    with pytest.raises(IncompleteError):
        fetch(CRAWL, "wet", dest, settings=Settings(retries=2))
    (first,) = (dest / "runs").iterdir()
    unchanged = first.read_bytes()
    report = fetch(CRAWL, "wet", dest)
    fetch(CRAWL, "wet", dest, dry_run=True)
    failed, complete = runs(dest)

    assert first.read_bytes() == unchanged
    assert (failed["outcome"], failed["failure_kind"], failed["requests"]) == ("failed", "origin", 5)
    assert "503" in failed["error"] and failed["started_at"] < failed["finished_at"]
    numbers = report.as_dict()
    assert dict(complete["retries_by_reason"]) == numbers.pop("retries_by_reason")
    del numbers["seconds"], numbers["throughput_mb_s"]  # the row is written a moment later
    assert {name: complete[name] for name in numbers} == numbers
    totals = duckdb.sql(f"select sum(requests), sum(list_requests) from '{dest.as_posix()}/runs/*.parquet'")
    assert totals.fetchall() == [(len(origin.data_requests), 3)]


def test_a_list_has_a_row_for_each_crawl(origin, dest):
    keys = origin.add_crawl(OLDER, files=2) + origin.add_crawl(CRAWL, files=3)
    origin.script(keys[0], Fault.slow_down())
    download(keys, dest, files_only=True)
    rows = runs(dest / ".cc-dagster")
    assert [(row["crawl"], row["files_downloaded"], row["requests"], row["retries"]) for row in rows] == [
        (OLDER, 2, 3, 1),
        (CRAWL, 3, 3, 0),
    ]
    assert len({row["run_id"] for row in rows}) == 1 and not (dest / "runs").exists()


def test_an_extraction_does_not_count_its_downloads_requests_again(origin, dest):
    origin.add_crawl(CRAWL, files=1)
    result = extract(CRAWL, "wet", dest, discard_sources=True)
    rows = {row["kind"]: row for row in runs(dest)}
    assert (rows["download"]["requests"], rows["extract"]["requests"]) == (1, 0)
    assert (rows["extract"]["name"], rows["extract"]["documents_kept"]) == (result.recipe, 8)
    assert rows["download"]["list_requests"] + rows["extract"]["list_requests"] == 1


def test_status_shows_what_a_run_waits_for(origin, dest):
    keys, events = origin.add_crawl(CRAWL), []
    origin.fault_rule = lambda request: Fault.slow_down() if request.key == keys[0] else None

    def look(found):
        (run,) = found.runs
        return run.waiting_until and run.last_error and (run, found.problems, status(dest, stuck_after=1e-6))

    settings = Settings(backoff_min=30, backoff_max=60)
    run, problems, impatient = while_fetching(dest, look, settings=settings, on_event=events.append)
    assert (run.state, run.crawls, problems) == ("running", [CRAWL], [])
    assert "backing off" in run.waiting and keys[0] in run.last_error and "503" in run.last_error
    assert impatient.runs[0].state == "stuck" and "stuck" in impatient.problems[0]
    assert [row["outcome"] for row in runs(dest)] == ["interrupted"]
    assert status(dest).runs == []


def test_a_block_shows_without_a_time_left(origin, dest):
    keys, events = origin.add_crawl(CRAWL), []
    origin.fault_rule = lambda request: Fault.firewall() if request.key in keys[1:] else None
    found = while_fetching(
        dest, lambda found: found.problems and found, settings=Settings(threads=1), on_event=events.append
    )
    assert found.runs[0].state == "blocked" and found.runs[0].waiting_until
    blocked = [event for event in events if isinstance(event, Progress) and event.blocked]
    assert blocked and all(event.seconds_left is None and event.files_done == 1 for event in blocked)

    at_the_list = while_fetching(dest, lambda found: found.problems and found.runs[0])
    assert (at_the_list.state, at_the_list.progress) == ("blocked", "getting the list")
    with pytest.raises(BlockedError):
        fetch(CRAWL, "wet", dest, settings=Settings(max_blocked=0))
    assert [(run.state, run.failure_kind) for run in status(dest).runs] == [("failed", "blocked")]


def test_a_failed_run_shows_until_its_own_work_is_run_again(origin, dest):
    keys = origin.add_crawl(CRAWL, files=4)
    origin.add_crawl(OLDER, files=1)
    origin.script(keys[0], Fault(status=404))
    with pytest.raises(IncompleteError):
        fetch(CRAWL, "wet", dest, selection=Selection(shard=(0, 2)))
    fetch(OLDER, "wet", dest)
    fetch(CRAWL, "wet", dest, selection=Selection(shard=(1, 2)))
    with pytest.raises(InputError):
        fetch(CRAWL, "wet", dest, selection=Selection(segment="mistyped"))
    assert [run.description for run in status(dest).runs] == [f"download {CRAWL} wet shard 0/2"]
    fetch(CRAWL, "wet", dest, selection=Selection(shard=(0, 2)))
    assert (status(dest).runs, status(dest).problems) == ([], [])


def test_a_run_on_another_machine_is_dead_once_it_falls_silent(origin, dest):
    origin.add_crawl(CRAWL, files=1)
    origin.fault_rule = lambda request: Fault(delay=60) if "segments" in request.key else None
    beats = dest / ".cc-dagster" / "heartbeats"
    beat = while_fetching(dest, lambda found: json.loads(next(beats.iterdir()).read_bytes()))
    for age, state in ((0, "running"), (200, "dead")):
        elsewhere = beat | {"host": "elsewhere", "pid": 2**22 + 1, "heartbeat_at": time.time() - age}
        place(beats / "other.json", json.dumps(elsewhere).encode())
        assert [run.state for run in status(dest).runs] == [state]
    assert remove(dest, missing=True).runs_forgotten == 1
    assert status(dest).problems == []


def test_a_table_that_cannot_be_written_does_not_stop_the_download(origin, dest):
    origin.add_crawl(CRAWL, files=1)
    place(dest / "runs", b"in the way")
    events = []
    assert fetch(CRAWL, "wet", dest, on_event=events.append).data_version
    assert Counter("table of runs" in getattr(event, "message", "") for event in events)[True] == 1


@posix_only
@pytest.mark.slow
def test_a_killed_run_is_dead_and_leaves_its_row(origin, dest, spawn):
    keys = origin.add_crawl(CRAWL)
    origin.fault_rule = lambda request: Fault.slow_down() if request.key == keys[0] else None
    process = spawn("fetch", CRAWL, "wet", dest, "--retries", "1000000")
    wait_for(lambda: list(dest.glob(".cc-dagster/heartbeats/*")) and status(dest).runs[0].last_error)
    assert (status(dest).runs[0].state, status(dest).runs[0].pid) == ("running", process.pid)
    with pytest.raises(InputError, match="A run is using"):
        remove(dest, crawl=CRAWL)
    process.kill()
    wait_for(lambda: status(dest).runs[0].state == "dead")

    (row,) = runs(dest)
    assert (row["outcome"], row["finished_at"]) == ("unfinished", None) and row["retries"] > 0
    assert f"DEAD: download {CRAWL} wet" in cli("status", dest, "--check", status=1).stdout
    cli("status", dest)
    origin.fault_rule = lambda request: None
    fetch(CRAWL, "wet", dest)
    cli("status", dest, "--check")
    assert [row["outcome"] for row in runs(dest)] == ["unfinished", "complete"]
