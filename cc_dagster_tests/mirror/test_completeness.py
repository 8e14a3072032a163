"""A snapshot names only what is there, and no key is left out without a word."""

import hashlib
import shlex
import shutil

import pyarrow.parquet as pq
import pytest

from cc_dagster import (
    FileDone,
    IncompleteError,
    InputError,
    Notice,
    Selection,
    Settings,
    Snapshot,
    download,
    download_async,
    fetch,
    status,
)
from cc_dagster.core.concurrency import run_blocking
from cc_dagster.store import open_store
from cc_dagster.store.manifest import Manifest, Row
from cc_dagster.testing import Fault
from cc_dagster.testing.archives import make_keys
from cc_dagster_tests.helpers import CRAWL, assert_mirrored, manifest, place

NEWS = "CC-NEWS-2024-05"


def download_with_meddling(keys, dest, meddle):
    """`meddle` runs between the first file and the second."""

    def on_event(event):
        if isinstance(event, FileDone) and event.path == keys[0]:
            meddle()

    return run_blocking(lambda _: download_async(keys, dest, settings=Settings(threads=1), on_event=on_event))


def test_files_deleted_in_mid_run_leave_no_snapshot(origin, dest):
    keys = origin.add_crawl(CRAWL)
    with pytest.raises(
        IncompleteError, match=f"1 of 3 files failed. {keys[0]}: the file is missing"
    ) as error:
        download_with_meddling(keys, dest, lambda: shutil.rmtree(dest / "crawl-data"))
    report = error.value.report
    assert (error.value.kind, report.files_downloaded, report.files_failed) == ("storage", 2, 1)
    assert not (dest / "snapshots").exists()
    assert download(keys, dest).files_downloaded == 1
    assert_mirrored(origin, dest, keys)


def test_a_file_that_another_machine_discarded_but_we_kept_is_complete(origin, dest):
    keys = origin.add_crawl(CRAWL)
    body = origin.get(keys[0])
    theirs = Row(
        keys[0], keys[0], "discarded", len(body), hashlib.sha256(body).hexdigest(), finished_at=2 * 10**15
    )
    other_machine = Manifest(open_store(dest), "tree", f"crawl={CRAWL}/subset=wet")
    report = download_with_meddling(keys, dest, lambda: other_machine.append([theirs]))
    assert len(Snapshot(dest, report.data_version)) == 3
    assert_mirrored(origin, dest, keys)


def test_allow_missing(origin, dest):
    keys = origin.add_crawl(CRAWL, files=4)
    origin.remove(keys[0])
    origin.fault_rule = lambda request: Fault(flip_byte=100) if request.key == keys[1] else None
    with pytest.raises(IncompleteError, match=r"no sound copy of 2 files.*--allow-missing") as error:
        fetch(CRAWL, "wet", dest)
    assert not error.value.can_pass

    report = fetch(CRAWL, "wet", dest, allow_missing=True)
    assert (sorted(report.missing), report.files_missing, report.files_failed) == (keys[:2], 2, 0)
    snapshot = Snapshot(dest, report.data_version)
    assert snapshot.to_arrow()["path"].to_pylist() == keys[2:] and not snapshot.is_whole_crawl
    named = pq.read_metadata(dest / "snapshots" / f"{report.data_version}.parquet").metadata
    assert all(key.encode() in named[b"cc_dagster.missing"] for key in keys[:2])
    assert (status(dest).manifests[0].unavailable, status(dest).problems) == (2, [])

    origin.add_crawl(CRAWL, files=4)
    origin.fault_rule = lambda request: None
    report = fetch(CRAWL, "wet", dest, allow_missing=True)
    assert (report.files_downloaded, report.missing) == (2, {})


@pytest.mark.parametrize(("fault", "can_pass"), [(Fault.slow_down(), True), (Fault(status=401), False)])
def test_allow_missing_does_not_cover_other_failures(origin, dest, fault, can_pass):
    keys = origin.add_crawl(CRAWL)
    origin.fault_rule = lambda request: fault if request.key == keys[0] else None
    with pytest.raises(IncompleteError, match="1 of 3 files failed") as error:
        fetch(CRAWL, "wet", dest, allow_missing=True, settings=Settings(retries=1))
    assert error.value.can_pass == can_pass


def test_allow_missing_with_many_or_all_keys_missing(origin, dest):
    missing, good = make_keys("CC-MAIN-2020-05", "wet", 55), origin.add_crawl(CRAWL, files=1)
    with pytest.raises(IncompleteError, match="has none of the selected files"):
        download(missing[:2], dest, allow_missing=True)
    download(good, dest)
    assert (
        download(missing + good, dest, allow_missing=True, settings=Settings(threads=1)).files_missing == 55
    )


@pytest.mark.parametrize(("code", "cause"), [(301, "probably moved"), (401, "user and password")])
def test_an_origin_that_refuses_every_key_stops_the_run_early(origin, dest, code, cause):
    origin.fault_rule = lambda request: Fault(status=code)
    with pytest.raises(IncompleteError, match=cause):
        download(make_keys(CRAWL, "wet", 200), dest, settings=Settings(threads=1))
    assert len(origin.requests) == 50


@pytest.mark.parametrize("list_changes", [False, True])
def test_keys_that_fall_between_shards_are_named(origin, dest, list_changes):
    keys, events = origin.add_crawl(NEWS, "warc", files=5), []
    origin.put_list(NEWS, "warc", keys[1:])
    fetch(NEWS, "warc", dest, selection=Selection(shard=(0, 2)), on_event=events.append)
    assert sorted(manifest(dest)) == keys[1::2]
    origin.put_list(NEWS, "warc", keys if list_changes else keys[1:])
    fetch(NEWS, "warc", dest, selection=Selection(shard=(1, 2)), on_event=events.append)
    first, *later = [event.message for event in events if isinstance(event, Notice)]
    assert "can change between shards" in first
    assert [f"no shard has taken 3 keys, such as {keys[0]}" in one for one in later] == [True] * list_changes
    assert fetch(NEWS, "warc", dest).files_downloaded == 3 * list_changes


def test_a_failed_key_that_left_the_origins_list_is_forgotten(origin, dest):
    keys = origin.add_crawl(CRAWL, files=4)
    origin.remove(keys[2])
    origin.remove(keys[3])
    with pytest.raises(IncompleteError):
        fetch(CRAWL, "wet", dest)
    origin.put_list(CRAWL, "wet", keys[1:3])
    fetch(CRAWL, "wet", dest, selection=Selection(limit=1))
    assert [row["status"] for row in manifest(dest).values()] == ["complete", "complete", "failed"]


def test_so_is_one_that_left_a_users_list(origin, dest):
    keys = origin.add_crawl(CRAWL)
    origin.remove(keys[2])
    with pytest.raises(IncompleteError):
        download(keys, dest)
    download(keys[:1], dest)  # another list, which says nothing of that key
    assert status(dest).manifests[0].failed == 1
    download(keys[:2], dest)
    assert status(dest).problems == []


@pytest.mark.parametrize("layout", ["files_only", "numbered"])
def test_fetch_notices_another_tools_flat_folder(origin, dest, layout):
    keys = origin.add_crawl(CRAWL)
    names = [
        key.rpartition("/")[2] if layout == "files_only" else f"{n}.txt.gz" for n, key in enumerate(keys)
    ]
    for key, name in zip(keys[1:], names[1:], strict=True):
        place(dest / name, origin.get(key))
    with pytest.raises(InputError) as error:
        fetch(CRAWL, "wet", dest)
    flag = layout.replace("_", "-")
    assert f"cc-dagster download wet.paths.gz {shlex.quote(str(dest))} --{flag}`" in str(error.value)
    assert sorted(path.name for path in dest.iterdir()) == names[1:]
    assert download(keys, dest, dry_run=True, **{layout: True}).files_adopted == 2
    assert download(keys, dest, **{layout: True}).files_adopted == 2
