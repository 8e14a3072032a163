"""A table in its destination: resuming, replacing, repairing, removing, and reading single pages."""

import json
import shutil
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import cc_dagster as cc
from cc_dagster import InputError, Query, Selection, Snapshot, scan
from cc_dagster.cli import main
from cc_dagster.testing import Fault, Page, make_wet
from cc_dagster_tests.documents.helpers import notices, overwrite, staged_files
from cc_dagster_tests.helpers import CRAWL, posix_only, wait_for
from cc_dagster_tests.tables.helpers import ALL, publish, values

OLDER = "CC-MAIN-2024-18"


@pytest.fixture
def numbers(origin, dest):
    """Scans three sources, each of whose eight pages has one number."""
    origin.add_crawl(CRAWL)
    return partial(scan, CRAWL, "wet", dest, "matches", grep=r"\d+")


def command(*words, status=0):
    done = CliRunner().invoke(main, ["scan", *map(str, words)])
    assert done.exit_code == status, done.output
    return done.output


def test_a_rerun_extends_and_downloads_nothing_again(origin, dest, numbers):
    assert numbers(discard_sources=True, dry_run=True).sources_selected == 3 and not dest.exists()
    first = numbers(selection=Selection(sample=2), discard_sources=True)
    whole = numbers(discard_sources=True)
    assert (whole.sources_scanned, whole.sources_skipped, whole.rows, len(origin.data_requests)) == (
        1,
        2,
        24,
        3,
    )
    assert whole.location == str(dest / "tables" / "matches" / f"crawl={CRAWL}")
    assert not (dest / "crawl-data").exists() and numbers().data_version == whole.data_version
    snapshot = Snapshot(dest, whole.data_version)
    assert snapshot.is_whole_crawl and len(snapshot.new_since(first.data_version)) == 1
    assert snapshot.to_arrow()["rows"].to_pylist() == [8] * 3 and snapshot.content_version
    assert cc.download(dest / "snapshots" / f"{whole.data_version}.parquet", dest).files_downloaded == 3


def test_shards_make_the_table_of_one_run(dest, numbers):
    assert [numbers(selection=Selection(shard=(n, 2))).rows for n in range(2)] == [16, 8]
    assert numbers(selection=ALL).sources_skipped == 3


def test_a_table_never_mixes_two_patterns(origin, dest, numbers):
    origin.add_crawl(OLDER, files=1)
    old = scan(f"{OLDER},{CRAWL}", "wet", dest, "matches", grep=r"\d+", selection=ALL)
    shutil.rmtree(dest / ".cc-dagster" / "tables")  # the files tell it too
    with pytest.raises(InputError, match=r"--grep was '\\d\+', and is now 'page'\. Add --replace"):
        numbers(grep="page")
    with pytest.raises(InputError, match="--languages was not given, and is now 'isl'"):
        numbers(languages="isl")
    events = []
    planned = numbers(grep="page", replace=True, dry_run=True, on_event=events.append)
    assert planned.sources_skipped == 0 and "would be started afresh" in notices(events)
    with pytest.raises(InputError, match="no complete download"):
        scan("CC-MAIN-2023-50", "wet", dest, "matches", grep="page", replace=True)
    assert values(old, "count(*)") == [(32,)]
    assert values(numbers(grep="page", replace=True), "DISTINCT match, crawl") == [("page", CRAWL)]
    with pytest.raises(InputError, match="has no snapshot"):  # its files' names now hold other rows
        len(Snapshot(dest, old.data_version))
    command(f"{OLDER},{CRAWL}", "wet", dest, "matches", "--grep", "Generated", "--replace")
    assert values(old, "match, count(*)", "GROUP BY 1") == [("Generated", 32)]


def test_a_match_without_a_label_is_no_sign_of_a_crawl_without_languages(origin, dest):
    publish(origin, "wet", make_wet("a", [{"text": "x", "language": ""}, "y"]))
    report = scan(CRAWL, "wet", dest, "matches", grep="x", languages="eng", selection=ALL)
    assert report.dropped_by_reason == {"no_language": 1, "no_match": 1}


def test_a_source_that_has_changed_has_only_its_new_rows(origin, dest, numbers):
    numbers(selection=ALL)
    key = origin.add_crawl(CRAWL)[0]
    origin.put(key, make_wet(key, 2))
    (dest / key).unlink()
    assert values(numbers(selection=ALL), "count(*)") == [(18,)]
    assert cc.status(dest).problems == []


def test_an_exclusion_also_hides_what_was_stored_and_costs_no_download(origin, dest, tmp_path):
    pages = [{"text": "1", "url": f"https://{site}.example/"} for site in "abc"]
    for crawl in (OLDER, CRAWL):
        publish(origin, "wet", make_wet("a", pages), crawl=crawl)
    run = partial(scan, subset="wet", destination=dest, rows="matches", grep="1", discard_sources=True)
    older = run(OLDER)
    (tmp_path / "out.txt").write_text("b.example\n")
    report = run(CRAWL, exclude=tmp_path / "out.txt")
    assert values(report, "url, count(*)", "GROUP BY 1 ORDER BY 1") == [
        ("https://a.example/", 2),
        ("https://c.example/", 2),
    ]
    assert len(origin.data_requests) == 2 and cc.verify(dest).damaged == {}
    assert Snapshot(dest, older.data_version).to_arrow()["rows"].to_pylist() == [2]
    assert cc.verify(dest, snapshot=older.data_version).damaged == {}
    with pytest.raises(InputError, match="--exclude left out pages that it no longer names"):
        run(CRAWL)


def test_status_verify_and_remove(origin, dest, numbers):
    report = numbers(discard_sources=True)
    (table,) = cc.status(dest).tables
    assert (table.name, table.crawl, table.subset, table.files, table.rows) == (
        "matches",
        CRAWL,
        "wet",
        3,
        24,
    )
    path = Path(Snapshot(dest, report.data_version).locations[1])
    overwrite(path, 20)
    assert list(cc.verify(dest).damaged) == [path.relative_to(dest).as_posix()]
    again = numbers()
    assert (again.sources_scanned, again.data_version) == (1, report.data_version)

    (path.parent / "mine.txt").write_text("kept")
    assert cc.remove(dest, table="matches").files == 3
    left = [file.name for file in dest.rglob("*") if "tables" in file.parts and file.is_file()]
    assert left == ["mine.txt"] and not cc.status(dest).tables
    assert numbers(grep="page", discard_sources=True).rows == 24


@pytest.mark.slow
def test_the_pages_of_overlapping_queries_count_once(origin, dest, tmp_path):
    urls = ["https://a.example/1", "https://a.example/2", "https://b.example/1", "https://c.example/1"]
    origin.add_indexed_crawl(CRAWL, [Page(url) for url in urls])
    with pytest.raises(InputError, match="holds no single pages"):
        scan(CRAWL, "pages", dest, "headers")
    cc.pages(CRAWL, dest, Query(domains="a.example"))
    cc.pages(CRAWL, dest, Query(urls=urls[1:3]))
    origin.requests.clear()
    report = scan(CRAWL, "pages", dest, "headers")
    assert values(report, "url", "ORDER BY 1") == [(url,) for url in urls[:3]] and not origin.requests

    (tmp_path / "out.txt").write_text("# none yet\nz.example\n")
    wide = Query(domains="a.example,b.example,c.example", exclude=tmp_path / "out.txt")
    cc.pages(CRAWL, dest, wide)
    report = scan(CRAWL, "pages", dest, "headers")
    assert (values(report, "url", "ORDER BY 1"), report.sources_scanned) == ([(url,) for url in urls], 1)
    ((file_path, offset),) = values(report, 'file_path, "offset"', f"WHERE url = '{urls[3]}'")
    assert cc.get(f"{file_path}:{offset}", raw=True).url == urls[3]

    (tmp_path / "out.txt").write_text("c.example\n")
    cc.pages(CRAWL, dest, wide)
    assert scan(CRAWL, "pages", dest, "headers", name="new").rows == 3


def test_the_command_prints_rows_as_plain_text_and_a_query(origin, dest):
    publish(origin, "wet", make_wet("a", ["\x1b[31m[bold]secret\nline"]))
    printed = command(CRAWL, "wet", dest, "matches", "--grep", "secret", "--limit", 1)
    assert "context           \\x1b[31m[bold]secret line\n" in printed
    assert f"SELECT * FROM '{dest}/tables/matches/*/*.parquet'" in printed
    assert "secret line" not in str(pq.read_table(dest / "runs").to_pylist())
    nothing = json.loads(
        command(CRAWL, "wet", dest, "matches", "--grep", "absent", "--name", "none", "--json").splitlines()[
            -1
        ]
    )
    assert (nothing["rows"], nothing["dropped_by_reason"]) == (0, {"no_match": 1})
    assert values(cc.ScanReport(**nothing), "match") == []
    assert "Would scan 1 of 1 source" in command(
        CRAWL, "wet", dest, "matches", "--grep", "a", "--name", "a", "--dry-run"
    )


@pytest.mark.slow
def test_a_bucket_holds_a_table(origin, bucket):
    publish(origin, "wet", make_wet("a", ["1"]), make_wet("b", ["2"]))
    report = scan(CRAWL, "wet", bucket, lambda record: {f"n{record.text}": 1}, name="t", discard_sources=True)
    assert report.rows == len(report.preview) == 2 and {"n1", "n2"} < report.columns.keys()
    assert cc.verify(bucket).damaged == {} and cc.remove(bucket, only="tables").files == 2


@posix_only
@pytest.mark.slow
def test_a_scan_is_safe_to_kill_and_is_not_replaced_under_its_feet(origin, dest, spawn):
    keys = origin.add_crawl(CRAWL, files=12)
    origin.script(keys[8], Fault(stall_after=100))
    run = spawn("scan", CRAWL, "wet", dest, "matches", "--grep", r"\d+", "--discard-sources")
    wait_for(
        lambda: (
            len(list(dest.glob("tables/*/*/*"))) >= 5
            and any(one.kind == "scan" for one in cc.status(dest).runs)
        )
    )
    with pytest.raises(InputError, match="Another run is writing the table"):
        scan(CRAWL, "wet", dest, "matches", grep="a", replace=True, discard_sources=True)
    run.kill()
    run.wait()
    report = scan(CRAWL, "wet", dest, "matches", grep=r"\d+", discard_sources=True)
    assert values(report, "count(*), count(DISTINCT url)") == [(96, 96)] and report.sources_skipped >= 5
    assert not staged_files(dest)
