import concurrent.futures
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from warcio import ArchiveIterator

import cc_dagster as cc
from cc_dagster.queries import hits
from cc_dagster.testing import Fault, Page
from cc_dagster_tests.helpers import CRAWL, cli, cli_json, flipped, staged_bytes, wait_for
from cc_dagster_tests.queries.helpers import (
    asked,
    assert_holds_the_origins_bytes,
    get,
    record_requests,
    stored,
)


@pytest.fixture(autouse=True)
def rows(origin):
    return origin.add_indexed_crawl(CRAWL)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(hits, "PAGES_IN_A_PART", 2)
    monkeypatch.setattr(hits, "_SORTED_AT_ONCE", 5)


def snapshot_file(dest, report):
    return dest / "snapshots" / f"{report.data_version}.parquet"


def test_warcio_reads_the_records_that_the_rows_describe(dest, rows):
    report = get(dest)
    assert report.location == str(dest / f"pages/crawl={CRAWL}/query={report.query}")
    with open(cc.Snapshot(dest, report.data_version).locations[0], "rb") as file:
        records = ArchiveIterator(file, check_digests="raise")
        read = [(record.rec_headers["WARC-Target-URI"], records.get_record_offset()) for record in records]
    assert read == [(row["url"], row["local_offset"]) for row in stored(report)]
    by_url, columns = {row["url"]: row for row in rows}, hits.HITS.names
    assert all(
        [row[c] for c in columns] == [by_url[row["url"]][c] for c in columns] for row in stored(report)
    )
    assert "domain example.org" in Path(report.location, "query.txt").read_text()


def test_a_file_never_passes_the_size_limit(origin, dest, monkeypatch):
    monkeypatch.setattr(hits, "BYTES_IN_A_PART", 3000)
    assert_holds_the_origins_bytes(origin, get(dest), 21)
    sizes = [path.stat().st_size for path in dest.glob("pages/*/*/*.warc.gz")]
    assert len(sizes) > 3 and max(sizes) <= 3000


def test_a_finished_rerun_asks_for_nothing(origin, dest, small_parts):
    first = get(dest)
    origin.requests.clear()
    again = get(dest)
    assert (again.data_version, again.files_skipped, origin.requests) == (first.data_version, 21, [])


def test_a_wider_query_copies_and_gets_the_same_version(origin, dest, tmp_path, small_parts):
    get(dest, domains="blog.example.org")
    wider = get(dest)
    assert (wider.files_adopted, wider.files_downloaded) == (7, 14)
    assert wider.data_version == get(tmp_path / "fresh").data_version
    same_records = get(dest, tlds="org")
    assert (same_records.files_adopted, same_records.content_version) == (21, wider.content_version)


def test_records_are_copied_from_whole_warcs_in_the_destination(origin, dest):
    cc.fetch(CRAWL, "warc", dest)
    origin.requests.clear()
    assert_holds_the_origins_bytes(origin, get(dest), 21)
    assert not record_requests(origin)


def test_after_a_kill_only_what_is_lacking_is_asked_for(origin, dest, tmp_path, spawn):
    origin.add_indexed_crawl(CRAWL, [Page(f"https://example.org/{n}") for n in range(8)], files=8)
    origin.script(
        last := f"crawl-data/{CRAWL}/segments/1800000000000.0/warc/SITES-00005.warc.gz", Fault(delay=60)
    )
    process = spawn("pages", CRAWL, dest, "--domain", "example.org", "-t", 1)
    wait_for(lambda: any(request.key == last for request in origin.requests))
    process.kill(), process.wait()
    assert staged_bytes(dest)
    with next(dest.glob(".cc-dagster/partial/*.part")).open("r+b") as spool:
        spool.truncate(staged_bytes(dest) - 3)  # as after a power cut
    origin.requests.clear()
    report = get(dest)
    assert sorted(request.key[-9] for request in origin.data_requests) == ["4", "5", "6", "7"]
    assert report.data_version == get(tmp_path / "fresh").data_version
    assert not list(dest.glob(".cc-dagster/partial/*"))


def test_two_runs_at_once_fetch_each_record_once(origin, dest, small_parts):
    origin.fault_rule = lambda request: Fault(delay=0.02)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        first, second = pool.map(get, [dest, dest])
    assert first.data_version == second.data_version and len(record_requests(origin)) == 3


def test_shards_divide_the_files(origin, dest, small_parts):
    shards = [get(dest, shard=(index, 2)) for index in range(2)]
    assert all(shard.files_downloaded and not shard.data_version for shard in shards)
    assert get(dest).files_skipped == 21 and len(record_requests(origin)) == 3


@pytest.mark.parametrize(
    ("lost", "requests"),
    [("pages/*/*/*.warc.gz", 3), ("pages/*/*/*.parquet", 0), (".cc-dagster/pages/*/*/done/*", 0)],
)
def test_a_deleted_file_is_made_again(origin, dest, lost, requests):
    first = get(dest)
    rows = stored(first)
    next(dest.glob(lost)).unlink()
    origin.requests.clear()
    assert get(dest).data_version == first.data_version and stored(first) == rows
    assert len(origin.requests) == requests


def test_files_deleted_during_a_run_get_no_snapshot(origin, dest, small_parts):
    def delete_before_the_last(request):
        if request.key.endswith("00002.warc.gz"):
            shutil.rmtree(dest / "pages")

    origin.fault_rule = delete_before_the_last
    with pytest.raises(cc.IncompleteError, match="deleted or changed"):
        get(dest, settings=origin.settings(threads=1))
    assert not (dest / "snapshots").exists()


def test_damaged_hits_are_found_anew(origin, dest):
    get(dest, dry_run=True)
    next(dest.glob(".cc-dagster/pages/*/*/hits/*")).write_bytes(b"junk")
    with pytest.raises(cc.IncompleteError, match="Run again"):
        get(dest)
    assert get(dest).pages == 21


def test_a_newer_format_is_refused(dest):
    get(dest)
    note = next(dest.glob(".cc-dagster/pages/*/*/done/*"))
    note.write_text(note.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(cc.InputError, match="Upgrade cc-dagster"):
        get(dest)


@pytest.mark.parametrize("at", [4, 100])  # the gzip header's time, which no CRC covers, and the data
def test_verify_finds_damage_and_the_next_run_fetches_just_that_record(origin, dest, at):
    first = get(dest)
    path = Path(first.location, "part-00000.warc.gz")
    path.write_bytes(flipped(path.read_bytes(), at))
    assert list(cc.verify(dest).damaged) == [path.relative_to(dest).as_posix()]
    origin.requests.clear()
    repaired = get(dest)
    assert (repaired.data_version, repaired.files_downloaded) == (first.data_version, 1)
    assert len(asked(*origin.requests)) == 1
    assert not cc.verify(dest).damaged and not cc.verify(dest, snapshot=first.data_version).damaged


def test_status_shows_a_query_and_remove_takes_it_alone(dest):
    kept, doomed = get(dest, domains="blog.example.org"), get(dest)
    assert "domain example.org; status 200" in str(cc.status(dest))
    cc.remove(dest, query=doomed.query)
    assert not [path for path in dest.rglob("*") if f"query={doomed.query}" in str(path) and path.is_file()]
    assert len(stored(kept)) == 7 and not cc.verify(dest).damaged
    assert get(dest).data_version == doomed.data_version


def test_a_snapshot_rebuilds_the_same_files_without_the_index(origin, dest, tmp_path, small_parts):
    first = get(dest)
    origin.requests.clear()
    rebuilt = cc.download(snapshot_file(dest, first), tmp_path / "copy")
    assert (rebuilt.data_version, rebuilt.description) == (first.data_version, first.description)
    assert stored(rebuilt) == stored(first) and record_requests(origin) == origin.requests


def test_a_snapshot_is_not_rebuilt_from_other_bytes(origin, dest, tmp_path):
    row = stored(first := get(dest))[0]
    origin.put(row["warc_filename"], flipped(origin.get(row["warc_filename"]), row["warc_record_offset"] + 4))
    with pytest.raises(cc.InputError, match="differ from the snapshot's"):
        cc.download(snapshot_file(dest, first), tmp_path / "copy")
    assert not list(tmp_path.glob("copy/pages/*/*/*.gz"))


def test_a_snapshot_cannot_write_outside_its_folder(dest, tmp_path):
    from cc_dagster.store import open_store
    from cc_dagster.store.snapshot_files import write_snapshot

    files = pq.read_table(snapshot_file(dest, get(dest))).replace_schema_metadata()
    files = files.set_column(0, "path", pa.array([f"pages/crawl=../query=q{'0' * 11}/part-00000.warc.gz"]))
    version = write_snapshot(open_store(dest), "tree", files, {"crawl": CRAWL, "files_listed": 1})
    with pytest.raises(cc.InputError, match="not a file of pages"):
        cc.download(dest / "snapshots" / f"{version}.parquet", tmp_path / "copy")


def test_a_bucket_works_as_a_folder_does(origin, dest, bucket):
    get(bucket, domains="blog.example.org")
    wider = get(bucket)
    assert (wider.files_adopted, wider.data_version) == (7, get(dest).data_version)
    assert get(bucket).requests == 0
    checked = cc.verify(bucket)
    assert (checked.files_checked, checked.damaged) == (4, {})


def test_documents_point_at_common_crawls_files_and_have_the_indexs_languages(dest, rows):
    report = get(dest, extract=True, settings=cc.Settings(workers=1))
    documents = pq.read_table(report.extraction.location, partitioning=None).to_pylist()
    expected = {
        (row["url"], row["warc_filename"], row["warc_record_offset"], row["content_languages"])
        for row in stored(report)
        if row["content_languages"]
    }
    assert len(expected) == 18
    assert {(d["url"], d["file_path"], d["offset"], ",".join(d["languages"])) for d in documents} == expected


@pytest.mark.slow
def test_the_command_takes_several_crawls_and_the_table_of_runs_adds_up(origin, dest):
    origin.add_indexed_crawl("CC-MAIN-2024-26")
    crawls = f"{CRAWL},CC-MAIN-2024-26"
    done = cli("pages", crawls, dest, "--tld", "example", "--mime", "application/pdf")
    assert done.stdout.count("2 pages on 2 hosts: 2 fetched") == 2
    runs = pq.read_table(dest / "runs").to_pylist()
    assert sum(run["requests"] for run in runs) == len(origin.data_requests)
    assert cli_json("pages", CRAWL, dest, "--domain", "example.org", "--dry-run")["estimated_requests"] == 3
