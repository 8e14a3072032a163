"""One suite for both kinds of destination."""

import io
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

from cc_dagster import (
    IncompleteError,
    InputError,
    Selection,
    Snapshot,
    download,
    extract,
    fetch,
    status,
    verify,
)
from cc_dagster.store import open_store
from cc_dagster.store.manifest import Manifest, Row, rows_of
from cc_dagster.testing import Fault
from cc_dagster_tests.helpers import CRAWL, flipped, noise

GROUP = f"crawl={CRAWL}/subset=wet"


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def store(request, dest):
    opened = open_store(dest if request.param == "folder" else request.getfixturevalue("bucket"))
    opened.prepare()
    return opened


def test_fetch_status_verify_repair(origin, store):
    keys = origin.add_crawl(CRAWL, files=4)
    origin.put(keys[0], noise(20 << 20), part_size=8 << 20)
    origin.script(keys[0], Fault(cut_after=1 << 20))
    version = fetch(CRAWL, "wet", store.root).data_version
    assert [store.read(key) for key in keys] == [origin.get(key) for key in keys]
    assert list(store.list("manifests")) == [f"manifests/{GROUP}/manifest.parquet"]
    assert not list(store.partials.iterdir())
    assert fetch(CRAWL, "wet", store.root).requests == 0
    found = status(store.root)
    assert (found.manifests[0].complete, found.snapshots[0].data_version) == (4, version)
    assert verify(store.root).damaged == {}

    store.write(keys[1], flipped(origin.get(keys[1]), 300))
    store.delete([keys[2]])
    assert verify(store.root).damaged == {
        keys[1]: "the file's sha256 differs",
        keys[2]: "the file is missing",
    }
    assert status(store.root).manifests[0].failed == 2
    report = fetch(CRAWL, "wet", store.root)
    assert (report.files_downloaded, report.data_version) == (2, version)
    assert verify(store.root).damaged == {}


def test_adoption(origin, store):
    keys = origin.add_crawl(CRAWL, files=2)
    store.write(keys[0], origin.get(keys[0]))
    store.write(keys[1], origin.get(keys[1])[:-100])
    report = fetch(CRAWL, "wet", store.root)
    assert (report.files_adopted, report.bytes_downloaded) == (1, 100)
    assert store.read(keys[1]) == origin.get(keys[1])


@pytest.mark.parametrize("discard", [False, True])
def test_documents(origin, store, discard):
    keys = origin.add_crawl(CRAWL, files=2)
    result = extract(CRAWL, "wet", store.root, selection=Selection(), discard_sources=discard)
    paths = Snapshot(store.root, result.data_version).to_arrow()["path"].to_pylist()
    assert [pq.read_table(io.BytesIO(store.read(path))).num_rows for path in paths] == [8, 8]
    assert len(store.sizes(keys)) == (0 if discard else 2)
    assert verify(store.root, snapshot=result.data_version).damaged == {}


def test_writers_without_locks_lose_no_rows(store):
    def write(writer):
        manifest = Manifest(open_store(store.root), "tree", GROUP)
        for number in range(8):
            manifest.append([Row(f"{writer}/{number}", "x", "complete", 1, "hash", finished_at=1)])
            manifest.compact()
            assert manifest.row(f"{writer}/{number}").status == "complete"

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    manifest = Manifest(store, "tree", GROUP)
    manifest.compact()
    assert pq.read_table(io.BytesIO(store.read(manifest.path))).num_rows == 32
    assert store.list(".cc-dagster/journals") == {}


def test_only_damage_displaces_a_complete_row(store):
    manifest, complete = (
        Manifest(store, "tree", GROUP),
        Row("a/b", "a/b", "complete", 1, "hash", finished_at=10),
    )
    manifest.append([complete, Row("a/b", "a/b", "failed", finished_at=99), Row("a/b", "a/b", "pending")])
    assert list(rows_of(manifest.read())) == [complete]
    manifest.compact()
    manifest.append([complete.damaged("gone")])
    assert manifest.row("a/b").status == "failed"
    manifest.append([complete._replace(finished_at=20), complete.damaged("stale news")])
    assert manifest.row("a/b").status == "complete"


def test_tables_of_many_batches_merge_row_by_row(store):
    manifest, rng, expected = Manifest(store, "tree", GROUP), random.Random(0), {}
    keys = [f"{letter}/{number}" for letter in "aZé😀" for number in range(6000)]
    for turn, count in enumerate([3, 11_000, 1, 17_000, 7000], 1):
        done = [Row(key, key, "complete", 1, "hash", finished_at=turn) for key in rng.sample(keys, count)]
        pending = sorted(Row(key, key, "pending") for key in rng.sample(keys, count))
        manifest.append(done)
        expected |= {row.path: row for row in done}
        assert list(rows_of(manifest.read())) == sorted(expected.values())
        manifest.compact(pending.copy)
        expected = {row.path: row for row in pending} | expected
    stored = pq.read_table(io.BytesIO(store.read(manifest.path)))
    assert list(rows_of(stored)) == sorted(expected.values())
    wanted = rng.sample(keys, 9000)
    found = [row.path for batch in manifest.batches_of(wanted) for row in rows_of(batch)]
    assert found == sorted(expected.keys() & wanted)


def test_a_snapshot_is_a_lock_file(origin, store, tmp_path):
    keys = origin.add_crawl(CRAWL)
    version = fetch(CRAWL, "wet", store.root).data_version
    lock = tmp_path / "lock.parquet"
    lock.write_bytes(store.read(f"snapshots/{version}.parquet"))
    assert download(lock, tmp_path / "copy").data_version == version

    origin.put(keys[1], noise(100))
    with pytest.raises(IncompleteError, match=f"{keys[1]}: its sha256 at the origin"):
        download(lock, tmp_path / "later")
    assert not (tmp_path / "later" / keys[1]).exists()

    store.delete([keys[1]])
    changed = fetch(CRAWL, "wet", store.root).data_version
    assert list(verify(store.root, snapshot=lock).damaged) == [keys[1]]
    assert verify(store.root, snapshot=changed[:8]).damaged == verify(store.root).damaged == {}
    assert Snapshot(store.root, changed).new_since(version).locations == [store.location(keys[1])]


def test_newer_formats_are_refused_by_name(origin, store):
    origin.add_crawl(CRAWL)
    version = fetch(CRAWL, "wet", store.root).data_version
    journal = f".cc-dagster/journals/manifests/{GROUP}/x.json"
    for path in (
        f"manifests/{GROUP}/manifest.parquet",
        f"snapshots/{version}.parquet",
        ".cc-dagster/layout.json",
        journal,
    ):
        old, new = store.read(path), io.BytesIO()
        if path.endswith(".parquet"):
            table = pq.read_table(io.BytesIO(old))
            pq.write_table(table.replace_schema_metadata({"cc_dagster.format_version": "9"}), new)
        store.write(path, new.getvalue() or json.dumps({"format_version": 9}).encode())
        with pytest.raises(InputError, match=f"{path.split('/')[-1]} has format version 9.*Upgrade"):
            status(store.root)
        store.write(path, old or b"")
