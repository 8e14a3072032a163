import gzip
import time

import pytest

import cc_dagster as cc
from cc_dagster.testing import Fault, Page
from cc_dagster.transfer import ranges
from cc_dagster.transfer.clock import Clock
from cc_dagster_tests.helpers import CRAWL, flipped
from cc_dagster_tests.queries.helpers import (
    SCATTERED,
    add_scattered,
    asked,
    assert_holds_the_origins_bytes,
    get,
    record_of,
    record_requests,
    stored,
)


def probes(origin):
    return [request for request in record_requests(origin) if len(asked(request)) > 1]


def test_neighbours_share_one_range(origin, dest):
    origin.add_indexed_crawl(CRAWL)
    assert_holds_the_origins_bytes(origin, report := get(dest), 21)
    assert [len(asked(request)) for request in record_requests(origin)] == [1, 1, 1]
    assert report.requests == len(origin.data_requests)


def test_several_ranges_take_one_request_for_each_warc(origin, dest):
    origin.several_ranges = True
    add_scattered(origin, files=4)
    assert "only 4 requests" in get(dest, **SCATTERED, dry_run=True).advice
    assert_holds_the_origins_bytes(origin, get(dest, **SCATTERED), 12)
    assert [len(asked(request)) for request in record_requests(origin)] == [3] * 4
    assert get(dest / "other", **SCATTERED, dry_run=True).estimated_requests == 4


def test_a_long_header_is_split(origin, dest, monkeypatch):
    monkeypatch.setattr("cc_dagster.queries.fetching.requests.MOST_RANGES", 2)
    origin.several_ranges = True
    add_scattered(origin, files=1, each=5)
    assert_holds_the_origins_bytes(origin, get(dest, **SCATTERED), 5)
    assert sorted(len(asked(request)) for request in record_requests(origin)) == [1, 2, 2]
    assert len(",".join(["1000000000-1000050000"] * ranges.MOST_RANGES)) < 8000


def test_an_origin_that_sends_whole_files_is_probed_three_times_a_day(origin, tmp_path, monkeypatch):
    add_scattered(origin, files=5)
    origin.fault_rule = lambda request: Fault(endless=True) if request in probes(origin) else None
    first = get(tmp_path / "first", **SCATTERED)
    assert_holds_the_origins_bytes(origin, first, 15)
    assert [request.status for request in probes(origin)] == [200] * 3
    assert first.bytes_downloaded < 50_000
    get(tmp_path / "second", **SCATTERED)
    assert len(probes(origin)) == 3

    monkeypatch.setattr(Clock, "now", lambda self: time.time() + 25 * 3600)
    origin.several_ranges, origin.fault_rule = True, lambda request: None
    assert get(tmp_path / "third", **SCATTERED).data_version == first.data_version
    assert len(probes(origin)) == 3 + 5


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize(
    "fault",
    [
        Fault(flip_byte=300),
        Fault(cut_after=300),
        Fault(shift_range=1),
        Fault(ignore_range=True),
        Fault(status=431),
        Fault.error_page(),
        Fault.slow_down(),
    ],
)
def test_a_spoilt_answer_is_never_stored(origin, dest, fault, several):
    origin.several_ranges = several
    key = add_scattered(origin, files=1)[0]["warc_filename"]
    origin.script(key, fault, fault)
    assert_holds_the_origins_bytes(origin, get(dest, **SCATTERED), 3)


def test_an_origin_that_ignores_ranges_stops_the_run_early(origin, dest):
    origin.add_indexed_crawl(CRAWL, [Page(f"https://example.org/{n}", "x") for n in range(60)], files=60)
    origin.fault_rule = lambda request: Fault(ignore_range=request.key.startswith("crawl-data"))
    with pytest.raises(cc.IncompleteError, match=r"Stopped.*sends the whole file"):
        get(dest, allow_missing=True, settings=origin.settings(threads=1))
    assert len(record_requests(origin)) == 20 * 3


@pytest.mark.parametrize("several", [False, True])
def test_one_bad_record_fails_alone_and_is_asked_for_alone(origin, dest, tmp_path, several):
    origin.several_ranges = several
    bad = add_scattered(origin)[2]
    clean = get(tmp_path / "clean", **SCATTERED)
    whole = origin.get(key := bad["warc_filename"])
    origin.put(key, flipped(whole, (offset := bad["warc_record_offset"]) + 100))
    with pytest.raises(cc.IncompleteError, match=r"1 of 6 pages failed.*--allow-missing") as caught:
        get(dest, **SCATTERED)
    assert list(caught.value.report.failures) == [f"{key}@{offset}"]
    assert (caught.value.report.pages, caught.value.report.data_version) == (5, None)

    partial = get(dest, **SCATTERED, allow_missing=True)
    assert (partial.pages, list(partial.missing)) == (5, [f"{key}@{offset}"])
    assert partial.data_version not in (None, clean.data_version)

    origin.put(key, whole)
    origin.requests.clear()
    assert get(dest, **SCATTERED).data_version == clean.data_version
    assert list(map(asked, origin.data_requests)) == [[(offset, offset + bad["warc_record_length"] - 1)]]


def test_a_missing_warc_costs_one_request(origin, dest):
    origin.remove(key := add_scattered(origin)[0]["warc_filename"])
    report = get(dest, **SCATTERED, allow_missing=True)
    assert (report.pages, report.files_missing) == (3, 3)
    assert [request.key for request in origin.requests].count(key) == 1


def test_a_firewall_block_ends_the_run_as_it_ends_a_download(origin, dest):
    origin.add_indexed_crawl(CRAWL)
    origin.fault_rule = lambda request: Fault.firewall() if request.key.startswith("crawl-data") else None
    with pytest.raises(cc.BlockedError) as caught:
        get(dest, settings=origin.settings(max_blocked=0, threads=1))
    assert caught.value.report.files_selected == 21 and len(record_requests(origin)) == 1


def hit_list(path, rows):
    columns = ["url", "warc_filename", "warc_record_offset", "warc_record_length", "content_digest"]
    path.write_text("\n".join([",".join(columns), *(",".join(str(row[c]) for c in columns) for row in rows)]))
    return path


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda row: {"url": "https://example.org/other"}, "not of the hit's"),
        (lambda row: {"content_digest": "A" * 32}, "another capture"),
        (lambda row: {"warc_record_length": row["warc_record_length"] - 1}, "not one whole gzip member"),
        (lambda row: {"warc_record_length": row["warc_record_length"] + 9}, "not one whole gzip member"),
        (lambda row: {"warc_record_offset": row["warc_record_offset"] + 1}, "gzip"),
        (lambda row: {"warc_record_offset": 45_000}, "another range"),
    ],
)
def test_a_wrong_hit_fails_alone_among_its_neighbours(origin, dest, tmp_path, change, reason):
    rows = origin.add_indexed_crawl(CRAWL, [Page(f"https://example.org/{n}") for n in range(5)], files=1)
    rows[2] |= change(rows[2])
    with pytest.raises(cc.IncompleteError, match=f"1 of 5 pages failed.*{reason}") as caught:
        cc.download(hit_list(tmp_path / "hits.csv", rows), dest)
    assert_holds_the_origins_bytes(origin, caught.value.report, 4)


def test_a_record_whose_own_digest_is_wrong_is_kept_and_marked(origin, dest, tmp_path):
    (row,) = origin.add_indexed_crawl(CRAWL, [Page("https://example.org/", "right")])
    spoilt = gzip.compress(gzip.decompress(record_of(origin, row)).replace(b"right", b"wrong"))
    origin.put(row["warc_filename"], origin.get(row["warc_filename"]) + spoilt)
    second = {"warc_record_offset": len(origin.get(row["warc_filename"])) - len(spoilt)}
    hits = hit_list(tmp_path / "hits.csv", [row, row | second | {"warc_record_length": len(spoilt)}])
    report = cc.download(hits, dest)
    assert [row["digest_ok"] for row in stored(report)] == [True, False] and report.wrong_digests == 1


def test_a_real_record_passes_its_digest(origin, dest, tmp_path, real_data):
    record = (real_data / "records/one-response-2019-51.warc.gz").read_bytes()
    origin.put(key := "crawl-data/CC-MAIN-2019-51/segments/1.0/warc/a.warc.gz", bytes(7) + record + bytes(7))
    (path := tmp_path / "hits.csv").write_text(f"filename,offset,length\n{key},7,{len(record)}\n")
    (row,) = stored(cc.download(path, dest))
    assert (row["url"], row["fetch_status"], row["digest_ok"]) == ("http://commoncrawl.org/", 200, True)
    assert row["fetch_time"].isoformat() == "2019-12-10T10:00:01+00:00"
