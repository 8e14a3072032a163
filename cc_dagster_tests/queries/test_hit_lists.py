import csv
import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cc_dagster as cc
from cc_dagster.testing.indexes import cdx_line
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.queries.helpers import assert_holds_the_origins_bytes, get, stored

KEY = f"crawl-data/{CRAWL}/segments/1.0/warc/a.warc.gz"


def athena(rows, path):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), quoting=csv.QUOTE_ALL)
        writer.writeheader(), writer.writerows(rows)


def parquet(rows, path):
    pq.write_table(pa.Table.from_pylist(rows[::-1]), path)


def cdxj(rows, path):
    path.write_bytes(gzip.compress("".join(cdx_line(CRAWL, row) for row in rows).encode()))


def index_server(rows, path):
    path.write_text("".join(cdx_line(CRAWL, row).split(" ", 2)[2] for row in rows))


def duckdb_json(rows, path):
    path.write_text("\n".join(json.dumps(row, default=str) for row in rows))


def test_every_form_of_a_list_gives_the_records_of_the_query(origin, tmp_path):
    rows = [row for row in origin.add_indexed_crawl(CRAWL) if row["content_languages"] == "isl"]
    rows = [row for row in rows if row["subset"] == "warc"]
    by_query, versions = get(tmp_path / "query", domains="saga.example", mime="text/html"), set()
    for write in (athena, parquet, cdxj, index_server, duckdb_json):
        write(rows, path := tmp_path / "hits")
        report = cc.download(path, tmp_path / write.__name__)
        assert stored(report) == stored(by_query) and report.content_version == by_query.content_version
        versions.add(report.data_version)
    assert len(versions) == 1
    assert all("Range" in request.headers for request in origin.data_requests)


def test_repeated_hits_are_stored_once_and_each_crawl_has_its_folder(origin, dest, tmp_path):
    rows = origin.add_indexed_crawl(CRAWL)[:2] * 2 + origin.add_indexed_crawl("CC-MAIN-2024-26")[:1]
    athena(rows, path := tmp_path / "hits.csv")
    report = cc.download(path, dest)
    assert (report.pages, report.files_downloaded, report.files_skipped) == (3, 3, 0)
    assert sorted(path.parent.name for path in dest.glob(f"pages/*/query={report.query}")) == [
        f"crawl={CRAWL}",
        "crawl=CC-MAIN-2024-26",
    ]
    rebuilt = cc.download(dest / "snapshots" / f"{report.data_version}.parquet", tmp_path / "copy")
    assert rebuilt.data_version == report.data_version


def test_our_own_rows_are_a_list_of_hits(origin, dest, tmp_path):
    origin.add_indexed_crawl(CRAWL)
    assert_holds_the_origins_bytes(
        origin, cc.download(f"{get(dest).location}/part-00000.parquet", tmp_path), 21
    )


@pytest.mark.parametrize(
    ("name", "hits"),
    [
        ("user-lists/athena-hits.csv", 5),
        ("index/cdx-2024-30-00187-excerpt.gz", 1140),
        ("index/cdx-api-lines.jsonl", 34),
    ],
)
def test_real_lists_are_read(origin, dest, real_data, name, hits):
    report = cc.download(real_data / name, dest, dry_run=True)
    assert (report.files_selected, origin.requests) == (hits, [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"filename,offset\n{KEY},5\n", "lacks the column"),
        (
            f"filename,offset,length\n{KEY},5,9\n{KEY},x,9\n",
            "Line 3 .* its offset, 'x', is not a whole number",
        ),
        (f"filename,offset,length\n{KEY},0,900000000\n", "Line 2 .* length is not from 1 byte to 64 MiB"),
        (f"filename,offset,length\n{KEY},5,9\n../../x,5,9\n", "Line 3 .* not a key"),
        (f'{{"filename": "{KEY}", "offset": "5", "length": "9"}}\n{{"filename": ', "Line 2 .* neither CDXJ"),
    ],
)
def test_a_bad_list_is_refused_before_any_request(origin, dest, tmp_path, content, message):
    (path := tmp_path / "hits").write_text(content)
    with pytest.raises(cc.InputError, match=message):
        cc.download(path, dest)
    assert not origin.requests
