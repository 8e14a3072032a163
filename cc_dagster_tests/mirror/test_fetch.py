import asyncio
import gzip
import hashlib
import os
from datetime import UTC, datetime

import duckdb
import polars
import pyarrow.parquet as pq
import pytest

import cc_dagster
from cc_dagster import (
    FileDone,
    IncompleteError,
    InputError,
    Notice,
    Progress,
    Selection,
    Settings,
    download,
    fetch,
)
from cc_dagster.crawls.series import SUBSETS
from cc_dagster.testing import Fault
from cc_dagster.testing.archives import make_keys
from cc_dagster_tests.helpers import CRAWL, assert_mirrored, manifest, noise, place


def test_every_subset_lands_in_one_hive_table(origin, dest):
    for subset in SUBSETS:
        keys = origin.add_crawl(CRAWL, subset, files=2)
        fetch(CRAWL.lower(), subset.replace("-", "_"), dest)
        assert_mirrored(origin, dest, keys)
    origin.add_crawl("CC-NEWS-2024-01", "warc", files=2)
    fetch("cc-news-2024-01", "warc", dest)
    origin.put("contrib/x=1/a.zstd", b"\x28\xb5\x2f\xfd...")
    with pytest.raises(IncompleteError):
        download(["contrib/x=1/a.zstd", "contrib/gone.gz"], dest)

    expected = sorted(
        [*((CRAWL, subset) for subset in SUBSETS), ("CC-NEWS-2024-01", "warc"), ("other", "other")] * 2
    )
    pattern = (dest / "manifests/*/*/*.parquet").as_posix()
    assert sorted(duckdb.sql(f"select crawl, subset from read_parquet('{pattern}')").fetchall()) == expected
    assert (
        sorted(polars.scan_parquet(dest / "manifests").select("crawl", "subset").collect().rows()) == expected
    )
    assert sorted((row["crawl"], row["subset"]) for row in manifest(dest).values()) == expected
    assert polars.read_parquet(dest / "snapshots").height == 16


def test_a_row_and_a_snapshot(origin, dest):
    (key, *_) = origin.add_crawl(CRAWL)
    report = fetch("latest", "wet", dest, selection=Selection(limit=1))
    body, row = origin.get(key), manifest(dest)[key]
    assert row.pop("finished_at") <= datetime.now(UTC) and row.pop("run_id")
    assert row == {
        "path": key,
        "local_path": key,
        "status": "complete",
        "size": len(body),
        "sha256": hashlib.sha256(body).hexdigest(),
        "etag": f'"{hashlib.md5(body).hexdigest()}"',
        "last_modified": datetime(2024, 5, 18, 2, 8, 9, tzinfo=UTC),
        "verified": "etag",
        "attempts": 1,
        "backoff_seconds": 0,
        "error": None,
        "crawl": CRAWL,
        "subset": "wet",
    }
    path = dest / "snapshots" / f"{report.data_version}.parquet"
    assert pq.read_table(path).to_pylist() == [{name: row[name] for name in ("path", "size", "sha256")}]
    metadata = pq.read_metadata(path).metadata
    assert metadata[b"cc_dagster.format_version"] == b"1"
    assert (metadata[b"cc_dagster.selection"], metadata[b"cc_dagster.files_listed"]) == (
        b'{"limit": 1}',
        b"3",
    )


def test_the_data_version_algorithm_never_changes(origin, dest):
    for key, body in {"b/é": b"3", "a/x.y": b"2", "a/x": b"1", "B/z": b"0"}.items():
        origin.put(key, body)
    version = download(["b/é", "a/x.y", "a/x", "B/z"], dest).data_version
    assert version == "908a8c29cee3f04e2e176741fb7dce67aac9d44142c605e645e10ffb2abd5624"


def test_a_rerun_asks_only_for_what_is_lacking(origin, dest):
    keys = origin.add_crawl(CRAWL, files=5)
    first = fetch(CRAWL, "wet", dest)
    again = fetch(CRAWL, "wet", dest)
    assert (again.requests, again.files_skipped, again.data_version) == (0, 5, first.data_version)
    assert len(origin.data_requests) == 5
    (dest / keys[0]).unlink()
    os.truncate(dest / keys[1], 10)
    assert fetch(CRAWL, "wet", dest).data_version == first.data_version
    assert {request.key for request in origin.data_requests[5:]} == set(keys[:2])
    assert_mirrored(origin, dest, keys)


def test_missing_and_closed_keys_fail_at_once(origin, dest):
    keys = origin.add_crawl(CRAWL, files=5)
    origin.remove(keys[0])
    origin.script(keys[1], Fault.access_denied())
    with pytest.raises(IncompleteError, match="2 of 5 files failed") as error:
        fetch(CRAWL, "wet", dest)
    report = error.value.report
    assert (report.requests, report.files_failed, report.data_version) == (5, 2, None)
    assert "NoSuchKey" in manifest(dest)[keys[0]]["error"] and "closed" in report.failures[keys[1]]
    assert not (dest / "snapshots").exists()
    origin.add_crawl(CRAWL, files=5)
    assert fetch(CRAWL, "wet", dest).requests == 2


def test_fifty_missing_keys_stop_the_run_and_a_rerun_takes_the_untried_first(origin, dest):
    missing, good = make_keys("CC-MAIN-2020-05", "wet", 50), origin.add_crawl(CRAWL, files=10)
    with pytest.raises(IncompleteError, match="50 keys were missing or closed before any success"):
        download(missing + good, dest, settings=Settings(threads=1))
    assert len(origin.requests) == 50
    assert manifest(dest)[good[0]]["status"] == "pending"
    with pytest.raises(IncompleteError, match="50 of 60 files failed"):
        download(missing + good, dest, settings=Settings(threads=1))
    assert [request.key for request in origin.requests[50:60]] == good


def test_the_list_is_retried_like_any_file(origin, dest):
    origin.add_crawl(CRAWL)
    faults = Fault.slow_down(), Fault(cut_after=30), Fault.error_page(), Fault(flip_byte=40)
    origin.script(f"crawl-data/{CRAWL}/wet.paths.gz", *faults)
    report = fetch(CRAWL, "wet", dest)
    assert (report.files_downloaded, report.requests, report.retries) == (3, 3, 0)


def test_a_hostile_list_from_the_origin_is_refused(origin, dest):
    origin.put_list(CRAWL, "wet", ["crawl-data/../../escape.gz"])
    with pytest.raises(InputError, match="Line 1"):
        fetch(CRAWL, "wet", dest)
    origin.put(f"crawl-data/{CRAWL}/wet.paths.gz", b"\x1f\x8b" + noise(1 << 20))
    origin.fault_rule = lambda request: Fault(endless=True)
    with pytest.raises(IncompleteError, match="larger than the limit"):
        fetch(CRAWL, "wet", dest)
    assert not dest.exists()


def test_an_unwritable_destination(origin, tmp_path):
    origin.add_crawl(CRAWL)
    place(tmp_path / "file", b"")
    with pytest.raises(InputError, match=r"Cannot write to .*Choose a folder"):
        fetch(CRAWL, "wet", tmp_path / "file" / "dest")
    assert origin.data_requests == []


def test_a_key_whose_name_is_taken_by_a_folder_fails_alone(origin, dest):
    keys = origin.add_crawl(CRAWL)
    (dest / keys[0]).mkdir(parents=True)
    with pytest.raises(IncompleteError, match=r"1 of 3 files failed.*in the way"):
        fetch(CRAWL, "wet", dest)


def test_warns_when_the_selection_will_not_fit(origin, dest):
    keys, events = origin.add_crawl(CRAWL), []
    origin.script(keys[0], Fault(stall_after=200, headers={"Content-Length": str(10**15)}))
    download(keys, dest, settings=Settings(stall_timeout=2), on_event=events.append)
    (notice,) = [event for event in events if isinstance(event, Notice)]
    assert "will probably not fit" in notice.message


def test_dry_run(origin, dest):
    keys = origin.add_crawl(CRAWL)
    plan = fetch(CRAWL, "wet", dest, dry_run=True)
    assert (plan.would_fetch, plan.estimated_bytes) == (tuple(keys), 3 * 65_000_000)
    assert not dest.exists() and not origin.data_requests
    download(keys[:1], dest)
    assert fetch(CRAWL, "wet", dest, dry_run=True).estimated_bytes == 2 * len(origin.get(keys[0]))


def test_sync_and_async_work_inside_a_running_loop(origin, tmp_path):
    keys, events = origin.add_crawl(CRAWL), []

    async def notebook_cell():
        blocking = fetch(CRAWL, "wet", tmp_path / "a", on_event=events.append)
        path = await cc_dagster.download_paths_async(CRAWL, "wet", tmp_path)
        assert gzip.decompress(path.read_bytes()).decode().split() == keys
        assert (await cc_dagster.download_async(path, tmp_path / "b")).data_version == blocking.data_version
        assert (await cc_dagster.verify_async(tmp_path / "b")).files_checked == 3

    asyncio.run(notebook_cell())
    assert sorted(event.path for event in events if isinstance(event, FileDone)) == keys
    assert isinstance(events[-1], Progress) and events[-1].files_done == 3


def test_cancelling_keeps_the_bytes_so_far(origin, dest):
    origin.put("a/b.gz", noise(100_000))
    origin.script("a/b.gz", Fault(stall_after=60_000))

    async def cancel_midway():
        def on_event(event):
            if event.report.bytes_downloaded == 60_000:
                task.cancel()

        task = asyncio.create_task(cc_dagster.download_async(["a/b.gz"], dest, on_event=on_event))
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel_midway())
    assert download(["a/b.gz"], dest).bytes_resumed == 60_000
