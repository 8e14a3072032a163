import gzip

import pytest

from cc_dagster import IncompleteError, InputError, Selection, Snapshot, download, fetch, verify
from cc_dagster.testing import Fault, make_wet
from cc_dagster.testing.archives import make_file
from cc_dagster_tests.helpers import CRAWL, assert_mirrored, flipped, manifest, noise, place, ranges

KEY, BODY = "contrib/a.gz", noise(100_000)


def tail_of(body):
    return f"bytes={len(body) - 64}-{len(body) - 1}"


def test_a_foreign_folder_is_made_whole_with_few_bytes(origin, dest):
    keys = origin.add_crawl(CRAWL, files=6, documents=100)
    for key in keys[:3]:
        place(dest / key, origin.get(key))
    place(dest / keys[3], origin.get(keys[3])[:-500])
    place(dest / keys[4], Fault.slow_down().body)
    report = fetch(CRAWL, "wet", dest)
    assert_mirrored(origin, dest, keys)
    assert (report.files_adopted, report.files_downloaded) == (3, 3)
    assert [ranges(origin, key) for key in keys[:3]] == [[tail_of(origin.get(key))] for key in keys[:3]]
    missing = 500 + len(origin.get(keys[4])) + len(origin.get(keys[5]))
    assert sum(request.bytes_sent for request in origin.data_requests) == missing + 4 * 64


@pytest.mark.parametrize("etag", [None, '"opaque"'])
@pytest.mark.parametrize(
    ("found", "asked"),
    [
        (b"", [None]),
        (noise(100_000, seed=1), [tail_of(BODY), None]),
        (flipped(BODY, 500), [tail_of(BODY), None]),
        (BODY + b"tail", [tail_of(BODY + b"tail"), None]),
        (flipped(BODY, 500)[:1000], ["bytes=936-999", "bytes=1000-", None]),
    ],
    ids=range(5),
)
def test_bad_files_are_replaced(origin, dest, found, asked, etag):
    origin.put(KEY, BODY, etag=etag)
    place(dest / KEY, found)
    download([KEY], dest)
    assert_mirrored(origin, dest, [KEY])
    assert ranges(origin, KEY) == asked


def test_a_start_that_cannot_be_checked_is_not_kept(origin, dest):
    key = "contrib/a.parquet"
    origin.put(key, make_file(key, 9), etag='"opaque"')
    place(dest / key, flipped(origin.get(key), 20)[:100])
    download([key], dest)
    assert_mirrored(origin, dest, [key])


def test_nothing_is_overwritten_before_its_replacement_is_verified(origin, dest):
    origin.put(KEY, BODY)
    origin.fault_rule = lambda request: Fault(flip_byte=100)
    place(dest / KEY, BODY[:5000])
    with pytest.raises(IncompleteError):
        download([KEY], dest)
    assert (dest / KEY).read_bytes() == BODY[:5000]


def test_damage_that_only_the_manifest_can_see_is_not_adopted(origin, dest):
    key = "contrib/cluster.idx"
    origin.put(key, b"right", etag='"opaque"')
    download([key], dest)
    place(dest / key, b"wrong")
    assert list(verify(dest).damaged) == [key]
    download([key], dest)
    assert (dest / key).read_bytes() == b"right"


def test_a_lost_manifest_is_rebuilt(origin, dest):
    keys = origin.add_crawl(CRAWL)
    version = fetch(CRAWL, "wet", dest).data_version
    (path,) = dest.glob("manifests/*/*/*")
    path.write_bytes(b"garbage")
    with pytest.raises(InputError, match="Move it out of the way"):
        fetch(CRAWL, "wet", dest)
    path.unlink()
    report = fetch(CRAWL, "wet", dest)
    assert (report.files_adopted, report.data_version) == (3, version)
    assert list(manifest(dest)) == keys


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_flat_and_numbered_layouts(origin, tmp_path):
    keys = origin.add_crawl(CRAWL, files=4)
    download(keys, tmp_path / "flat", files_only=True)
    assert names(tmp_path / "flat") == [".cc-dagster", *(key.split("/")[-1] for key in keys)]
    report = download(keys, tmp_path / "n", numbered=True, selection=Selection(shard=(1, 2)))
    assert names(tmp_path / "n") == [".cc-dagster", "1.txt.gz", "3.txt.gz"]
    assert (tmp_path / "n" / "3.txt.gz").read_bytes() == origin.get(keys[3])
    assert Snapshot(tmp_path / "n", report.data_version).locations[1] == str(tmp_path / "n" / "3.txt.gz")
    assert verify(tmp_path / "n").files_checked == 2
    with pytest.raises(InputError, match="has the flat layout"):
        download(keys, tmp_path / "flat")


def test_names_that_clash_are_refused_before_downloading(origin, dest, real_data):
    keys = gzip.decompress((real_data / "paths/CC-MAIN-2016-40/warc.paths.gz").read_bytes()).decode().split()
    with pytest.raises(InputError, match="30,374 files under 1,522 names"):
        download(keys, dest, files_only=True)
    assert not origin.requests and not dest.exists()


@pytest.mark.parametrize("layout", ["files_only", "numbered"])
def test_a_name_that_holds_another_key_is_refused(origin, dest, layout):
    origin.put("one/a.gz", BODY)
    download(["one/a.gz"], dest, **{layout: True})
    with pytest.raises(InputError, match=r"already holds one/a\.gz"):
        download(["two/a.gz"], dest, **{layout: True})
    assert len(origin.requests) == 1


def test_another_tools_numbered_files(origin, dest):
    keys = origin.add_crawl(CRAWL)
    place(dest / "0.txt.gz", origin.get(keys[0]))
    place(dest / "1.txt.gz", make_wet(keys[1], 2))  # cut between two records
    with pytest.raises(InputError, match=r"0\.txt\.gz already holds CC-MAIN-202422-00000"):
        download(keys[::-1], dest, numbered=True)
    assert not origin.requests
    assert download(keys, dest, numbered=True).files_adopted == 1
    assert (dest / "1.txt.gz").read_bytes() == origin.get(keys[1])


@pytest.mark.parametrize("size", [50_000, 100_000, 150_000])
def test_a_strangers_sound_file_under_a_flat_name_is_left_alone(origin, dest, size):
    origin.put(KEY, BODY)
    place(dest / "a.gz", noise(size, seed=1))
    for _ in range(2):
        with pytest.raises(IncompleteError, match="may be another key's file"):
            download([KEY], dest, files_only=True)
    assert (dest / "a.gz").read_bytes() == noise(size, seed=1)


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("a.parquet", b"PAR1 ours PAR1", b"PAR1 theirs PAR1"),
        ("cluster.idx", b"our index", b"theirs"),
        ("metadata.yaml", b"May" + b"." * 99, b"Oct" + b"." * 99),
    ],
    ids=range(3),
)
def test_so_is_one_of_any_other_format(origin, dest, name, ours, theirs):
    origin.put(f"contrib/{name}", ours)
    place(dest / name, theirs)
    for _ in range(2):
        with pytest.raises(IncompleteError, match="may be another key's file"):
            download([f"contrib/{name}"], dest, files_only=True)
    assert (dest / name).read_bytes() == theirs


@pytest.mark.parametrize("files_only", [False, True])
def test_a_corrupt_parquet_file_is_replaced(origin, dest, files_only):
    key, body = "contrib/a.parquet", b"PAR1" + noise(6 << 20) + b"PAR1"
    origin.put(key, body, part_size=5 << 20)
    place(file := dest / ("a.parquet" if files_only else key), flipped(body, 5000))
    download([key], dest, files_only=files_only)
    assert file.read_bytes() == body


def test_a_good_flat_file_survives_an_etag_that_is_no_md5(origin, dest):
    origin.put("contrib/cluster.idx", b"right", etag=f'"{"0" * 32}"')
    place(dest / "cluster.idx", b"right")
    assert download(["contrib/cluster.idx"], dest, files_only=True).data_version


def test_a_damaged_snapshot_is_rewritten(origin, dest):
    origin.add_crawl(CRAWL)
    version = fetch(CRAWL, "wet", dest).data_version
    (dest / "snapshots" / f"{version}.parquet").write_bytes(b"garbage")
    with pytest.raises(InputError, match="Repeating its download"):
        len(Snapshot(dest, version))
    fetch(CRAWL, "wet", dest)
    assert len(Snapshot(dest, version)) == 3
