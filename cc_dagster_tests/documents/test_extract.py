import gzip
import io
import json
import time
from datetime import datetime
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest
from warcio.archiveiterator import ArchiveIterator

from cc_dagster import IncompleteError, InputError, Selection, Snapshot, download, extract, fetch, verify
from cc_dagster.documents.pool import core_count
from cc_dagster.testing import Fault, make_wet
from cc_dagster_tests.helpers import CRAWL, flipped, manifest, place, staged, wait_for

ALL = Selection()


def documents(dest, result):
    return [
        row
        for path in Snapshot(dest, result.data_version).locations
        for row in pq.ParquetFile(path).read().to_pylist()
    ]


def extract_one(origin, dest, body, subset="wet", name="a.warc.wet.gz", **options):
    key = f"crawl-data/{CRAWL}/segments/1.0/{subset}/{name}"
    origin.put(key, body)
    origin.put_list(CRAWL, subset, [key])
    return extract(CRAWL, subset, dest, selection=ALL, **options)


def record(payload, number, kind="conversion", length=None, more=""):
    head = (
        f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: http://example.org/{number}\r\n{more}"
        f"WARC-Date: 2024-01-01T00:00:00Z\r\nWARC-Record-ID: <urn:x:{number}>\r\n"
        f"Content-Length: {length or len(payload)}\r\n\r\n"
    )
    return head.encode() + payload + b"\r\n\r\n"


def zipped(*records):
    return b"".join(map(gzip.compress, records))


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("selected-2026-12.warc.wet.gz", 96),
        ("head-2014-35.warc.wet", 3),
        ("whirlwind-2024-22.warc.wet.gz", 1),
    ],
)
def test_real_wet_equals_what_warcio_reads(origin, dest, real_data, name, count):
    body = (real_data / "records" / name).read_bytes()
    rows = documents(dest, extract_one(origin, dest, body, name=name))
    texts = [
        r.content_stream().read().decode()
        for r in ArchiveIterator(io.BytesIO(body))
        if r.rec_type == "conversion"
    ]
    assert [row["text"] for row in rows] == texts and len(rows) == count
    for row in rows:
        found = next(ArchiveIterator(io.BytesIO((dest / row["file_path"]).read_bytes()[row["offset"] :])))
        header = found.rec_headers.get_header
        codes = header("WARC-Identified-Content-Language")
        assert row["text"] == found.content_stream().read().decode()
        assert (row["id"], row["url"]) == (header("WARC-Record-ID"), header("WARC-Target-URI"))
        assert (row["date"], row["refers_to"]) == (
            datetime.fromisoformat(header("WARC-Date")),
            header("WARC-Refers-To"),
        )
        assert (row["language"], row["languages"]) == ((codes[:3], codes.split(",")) if codes else (None, []))


@pytest.mark.parametrize(
    ("name", "count", "words"),
    [("whirlwind-2024-22.warc.gz", 1, "Escopete ye un municipio"), ("head-2014-35.warc", 3, "Photo")],
)
def test_real_warc(origin, dest, real_data, name, count, words):
    """Of the four 2014 responses, one has no body, and one is plain though its header says gzip."""
    rows = documents(
        dest, extract_one(origin, dest, (real_data / "records" / name).read_bytes(), "warc", name)
    )
    assert len(rows) == count
    assert any(words in row["text"] for row in rows)
    assert not any("<div" in row["text"] for row in rows)


def test_html_in_its_real_encoding(origin, dest):
    russian = "Москва является столицей России и самым большим городом страны, где живут миллионы людей."
    german = "Größere Städte wie München und Köln sind für ihre schönen Plätze und Straßen bekannt."
    japanese = "東京は日本の首都であり、たくさんの人々がここに住んでいます。"
    pages = [  # text, real encoding, the header's label, the page's label
        (russian, "cp1251", "windows-1251", ""),
        (russian, "koi8-r", "iso-8859-1", "koi8-r"),
        (russian, "cp1251", "", ""),
        (german, "utf-8", "iso-8859-1", ""),
        (german, "cp1252", "utf-8", "iso-8859-1"),
        (japanese, "shift_jis", "nonsense", "Shift_JIS"),
    ]

    def response(number, body, kind, status=200):
        http = f"HTTP/1.1 {status} X\r\nContent-Type: {kind}\r\n\r\n".encode()
        return record(
            http + body, number, "response", more="Content-Type: application/http; msgtype=response\r\n"
        )

    records = []
    for number, (text, encoding, in_header, in_page) in enumerate(pages):
        meta = f'<meta charset="{in_page}">' * bool(in_page)
        page = f"<html><head>{meta}</head><body><nav>Menu</nav><main><p>{text}</p></main></body></html>"
        records.append(
            response(number, page.encode(encoding), "text/html" + f"; charset={in_header}" * bool(in_header))
        )
    records += [response(8, b"%PDF", "application/pdf"), response(9, b"<p>Gone</p>", "text/html", 404)]
    result = extract_one(origin, dest, zipped(*records), "warc")
    assert [row["text"] for row in documents(dest, result)] == [page[0] for page in pages]
    assert result.languages == {"rus": 3, "deu": 2, "jpn": 1}
    assert result.dropped_by_reason == {"not_html": 1, "http_status": 1}


@pytest.mark.parametrize("name", ["a.warc.wet.gz", "a.warc.wet"])
def test_bad_records_are_counted_and_skipped(origin, dest, name):
    records = [
        record(b"first", 1),
        b"not a record\r\n\r\n",
        record(b"junk \xff byte", 2),
        record(b"too short for its length", 3, length=5000),
        record(b"bad date", 4).replace(b"2024-01-01", b"yesterday!"),
        record(b" \n", 5),
        record(b"first", 1),
        record(b"last", 6),
    ]
    result = extract_one(
        origin, dest, zipped(*records) if name.endswith("gz") else b"".join(records), name=name
    )
    assert [row["text"] for row in documents(dest, result)] == ["first", "junk \ufffd byte", "last"]
    assert result.dropped_by_reason == {"bad_record": 3, "empty": 1, "duplicate": 1}


WET = make_wet("a")


@pytest.mark.parametrize(
    ("body", "name"),
    [
        (WET[:-3], "a.gz"),
        (WET[:-300], "a.gz"),
        (flipped(WET, 900), "a.gz"),
        (gzip.compress(b"hello"), "a.gz"),
        (gzip.decompress(WET)[:-50], "a.wet"),
    ],
    ids=range(5),
)
def test_a_damaged_source_is_reported_and_never_read_short(origin, dest, body, name):
    with pytest.raises(IncompleteError, match=f"{name}: damaged source") as error:
        extract_one(origin, dest, body, name=name)
    assert error.value.report.documents_kept == 0
    assert not (dest / "documents").exists()


def test_a_source_cut_on_disk_between_records_is_reported(origin, dest):
    keys = origin.add_crawl(CRAWL)
    fetch(CRAWL, "wet", dest)
    (dest / keys[0]).write_bytes(make_wet(keys[0], 2))
    with pytest.raises(IncompleteError, match=r"1 of 3 sources failed.*sha256 differs"):
        extract(CRAWL, "wet", dest)


def test_filters_make_recipes_side_by_side(origin, dest):
    origin.add_crawl(CRAWL)
    everything = extract(CRAWL, "wet", dest, selection=ALL)
    rows = documents(dest, everything)
    limit = sorted(len(row["text"]) for row in rows if row["language"] == "isl")[2]
    some = extract(CRAWL, "wet", dest, languages=["ISL"], min_length=limit)
    assert documents(dest, some) == [
        row for row in rows if row["language"] == "isl" and len(row["text"]) >= limit
    ]
    assert some.dropped_by_reason == {"other_language": 18, "too_short": 2}
    nothing = extract(CRAWL, "wet", dest, languages=["fao"])
    pattern = (dest / "documents/*/*/*/*.parquet").as_posix()
    counts = duckdb.sql(f"select recipe, count(*) from '{pattern}' group by all").fetchall()
    assert dict(counts) == {everything.recipe: 24, some.recipe: 4}
    assert documents(dest, nothing) == []


def test_language_filters_that_cannot_work_are_errors(origin, dest):
    with pytest.raises(InputError, match="For Icelandic, write isl"):
        extract(CRAWL, "wet", dest, languages=["is"])
    with pytest.raises(InputError, match="For German, write deu"):
        extract(CRAWL, "wet", dest, languages=["ger"])
    with pytest.raises(InputError, match="no language data"):
        extract("CC-MAIN-2014-35", "wet", dest, selection=ALL, languages=["eng"])
    assert not origin.requests
    with pytest.raises(InputError, match="no language data"):
        extract_one(origin, dest, zipped(record(b"text", 1)), languages=["eng"])


def test_only_new_or_changed_sources_are_done_and_nothing_is_rewritten(origin, dest):
    keys = origin.add_crawl(CRAWL)
    with pytest.raises(InputError, match="no complete download"):
        extract(CRAWL, "wet", dest)
    first = extract(CRAWL, "wet", dest, selection=Selection(limit=2))
    stamps = {path: path.stat().st_mtime_ns for path in Path(first.location).iterdir()}
    origin.put(keys[0], make_wet(keys[0], 5))
    (dest / keys[0]).unlink()
    second = extract(CRAWL, "wet", dest, selection=ALL)
    assert (second.sources_extracted, second.sources_skipped, second.documents_kept) == (2, 1, 21)
    assert len({row["id"] for row in documents(dest, second)}) == 21
    assert len(Snapshot(dest, second.data_version).new_since(first.data_version)) == 2
    assert (
        Snapshot(dest, second.data_version).is_whole_crawl
        and not Snapshot(dest, first.data_version).is_whole_crawl
    )
    fetch(CRAWL, "wet", dest, selection=Selection(limit=1))
    assert extract(CRAWL, "wet", dest).documents_kept == 5
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps
    assert len(documents(dest, first)) == 16


def test_discarding_sources(origin, dest, tmp_path):
    keys, held = origin.add_crawl(CRAWL, files=30), []
    download(keys[:1], dest)
    origin.fault_rule = lambda request: held.append(len(staged(dest)))
    result = extract(CRAWL, "wet", dest, discard_sources=True)
    assert result.documents_kept == 240
    assert max(held) <= core_count() + 2
    assert [key for key in keys if (dest / key).exists()] == keys[:1] and not staged(dest)
    rows = manifest(dest)
    assert {rows[key]["status"] for key in keys[1:]} == {"discarded"} and rows[keys[1]]["sha256"]

    again = extract(CRAWL, "wet", dest, discard_sources=True)
    assert (again.download.requests, again.sources_extracted, again.data_version) == (
        0,
        0,
        result.data_version,
    )
    checked = verify(dest)
    assert (checked.damaged, checked.files_discarded) == ({}, 29)
    assert extract(CRAWL, "wet", dest, discard_sources=True, min_length=500).download.requests == 29
    rebuilt = download(dest / "snapshots" / f"{result.data_version}.parquet", tmp_path / "elsewhere")
    refetched = fetch(CRAWL, "wet", dest)
    assert refetched.files_downloaded == 29
    assert rebuilt.data_version == refetched.data_version == result.download.data_version


def test_documents_that_the_index_lacks_count_as_skipped(origin, dest):
    origin.add_crawl(CRAWL)
    first = extract(CRAWL, "wet", dest, selection=ALL)
    (index,) = dest.glob(".cc-dagster/documents/*/*/*/index.parquet")
    index.unlink()
    again = extract(CRAWL, "wet", dest)
    assert (again.sources_extracted, again.sources_skipped) == (0, 3)
    assert again.data_version == first.data_version


def test_counts_stay_true_when_storage_fails_after_a_file_is_written(origin, dest):
    origin.add_crawl(CRAWL)
    place(dest / ".cc-dagster" / "journals" / "documents", b"in the way of the index")
    with pytest.raises(IncompleteError, match="Storage failed") as error:
        extract(CRAWL, "wet", dest, discard_sources=True)
    assert list(dest.glob("documents/*/*/*/*"))
    assert (error.value.report.sources_extracted, error.value.report.sources_skipped) == (0, 0)


def test_two_discarding_runs_share_the_downloads(origin, dest, spawn):
    keys = origin.add_crawl(CRAWL, files=12)
    origin.fault_rule = lambda request: Fault(delay=0.5)
    runs = [spawn("extract", CRAWL, "wet", dest, "--discard-sources", "-t", 2, "--json") for _ in range(2)]
    assert [json.loads(run.communicate()[0])["documents_kept"] for run in runs] == [96, 96]
    assert sorted(request.key for request in origin.data_requests) == sorted(keys)


@pytest.mark.parametrize("flags", [["--limit", 40], ["--discard-sources"]])
def test_extraction_is_safe_to_kill(origin, dest, spawn, flags):
    origin.add_crawl(CRAWL, files=40, documents=100)
    for enough in (1, 10, 20):
        run = spawn("extract", CRAWL, "wet", dest, *flags)
        wait_for(lambda enough=enough: len(list(dest.glob("documents/*/*/*/*"))) >= enough)
        time.sleep(0.003)
        run.kill()
        run.wait()
    result = extract(CRAWL, "wet", dest, selection=ALL, discard_sources="--discard-sources" in flags)
    assert result.sources_extracted <= 20
    assert (
        len({row["id"] for row in documents(dest, result)}) == pq.read_table(result.location).num_rows == 4000
    )
    assert not staged(dest)
