"""`--by`, `--match`, `all` and `--at`, and searches that take long."""

import datetime
import json
import os
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from click.testing import CliRunner

import cc_dagster as cc
from cc_dagster.cli import main
from cc_dagster.queries.lookups.periods import Period
from cc_dagster.testing import Fault, Page
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.orchestration.conftest import instance, project  # noqa: F401
from cc_dagster_tests.queries.helpers import get, index_requests, urls
from cc_dagster_tests.queries.test_finding import many_sites
from cc_dagster_tests.queries.test_searching import OLD, notices

ABOUT = "https://example.org/about"
HISTORY = {"2015-11": "a", "2019-04": "b", "2021-17": "b", "2021-25": "c", "2021-31": None, "2024-22": "a"}
COLUMNS = {
    "host": "url_host_name",
    "domain": "regexp_extract(url_host_name, '[^.]+\\.[^.]+$')",
    "crawl": "crawl",
    "mime": "content_mime_detected",
    "language": "string_split(content_languages, ',')[1]",
    "status": "fetch_status",
    "digest": "content_digest",
}


def run(*words, status=0):
    done = CliRunner().invoke(main, list(map(str, words)))
    assert done.exit_code == status, done.output
    return done


def asked_crawls(origin):
    return list(dict.fromkeys(request.key.split("/")[2][8:] for request in index_requests(origin, "coll")))


@pytest.fixture
def history(origin):
    for week, text in HISTORY.items():
        origin.add_indexed_crawl(
            f"CC-MAIN-{week}", [Page(ABOUT, text) if text else Page("https://a.example/")]
        )
    return origin


@pytest.mark.parametrize("rows_in_memory", [100_000, 25])
def test_groups_equal_those_of_sql(origin, monkeypatch, rows_in_memory):
    monkeypatch.setattr("cc_dagster.queries.lookups.rows._ROWS_IN_MEMORY", rows_in_memory)
    rows = [row | {"crawl": crawl} for crawl in (OLD, CRAWL) for row in origin.add_indexed_crawl(crawl)]
    query = cc.Query(tlds="org,com,net,example", status="any")
    with duckdb.connect() as sql:
        sql.register("whole", pa.Table.from_pylist(rows))
        for by in ("host", "domain,crawl", "mime,status,language", "digest", "host,digest"):
            order = by.replace("digest", "first_time, digest")
            expected = sql.sql(
                f"""SELECT {", ".join(f"{COLUMNS[name]} AS {name}" for name in by.split(","))}, count(*),
                sum(warc_record_length), epoch(min(fetch_time)) AS first_time, epoch(max(fetch_time))
                FROM whole GROUP BY ALL ORDER BY {order.replace("language", "language NULLS FIRST")}"""
            ).fetchall()
            result = cc.search("last:2", query, by=by)
            assert result.table.column_names == [*by.split(","), "pages", "bytes", "first_time", "last_time"]
            found = [list(row.values()) for row in result]
            assert [(*row[:-2], row[-2].timestamp(), row[-1].timestamp()) for row in found] == expected
    counts = cc.search([CRAWL, OLD], cc.Query(domains="example.org,absent.example", tlds="net"), count=True)
    assert [(row["domain"], row["crawl"], row["pages"]) for row in counts] == [
        (domain, crawl, pages)
        for domain, pages in (("absent.example", 0), ("example.net", 7), ("example.org", 21))
        for crawl in (CRAWL, OLD)
    ]


@pytest.mark.parametrize("name", ["hosts.csv", "hosts.jsonl", "hosts.parquet", "printed"])
def test_a_table_of_hosts_is_a_list_of_domains(origin, tmp_path, name):
    origin.add_indexed_crawl(CRAWL)
    output = [] if name == "printed" else ["--output", tmp_path / name]
    printed = run("search", CRAWL, "--tld", "com,example", "--by", "host,mime", *output).stdout
    (tmp_path / "printed").write_text(printed)
    result = cc.search(CRAWL, cc.Query(domains_from=tmp_path / name), by="host", on_event=(told := []).append)
    assert [row["host"] for row in result] == ["saga-shop.example", "saga.example", "www.example.com"]
    assert not notices(told)


def test_groups_that_a_cap_has_cut_are_not_taken_for_whole(origin):
    origin.add_indexed_crawl(CRAWL)
    done = run("search", CRAWL, "--domain", "example.org", "--by", "host", "--limit", "2")
    assert "--limit caps the pages, not the groups" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["search", "latest", "--tld", "is", "--by", "hosts"], "Did you mean host"),
        (["search", "latest", "--tld", "is", "--by", "host", "--count"], "Leave out one"),
        (["search", "latest", "--match", "*.pdf"], "--match cannot use"),
        (["search", "all,latest", "--tld", "is"], "stands alone"),
        (["pages", "all", "data", "--tld", "is"], "only `search` and `get`"),
        (["get", "example.org", "--at", "2021-13"], "like 2021, 2021-06"),
        (["get", "example.org", "--at", "6/7/2021"], "like 2021, 2021-06"),
        (["get", "crawl-data/a.warc.gz:0", "--at", "2021"], "names one record"),
    ],
)
def test_a_wrong_question_is_refused(origin, words, message):
    assert message in run(*words, status=2).stderr
    assert not origin.data_requests


@pytest.mark.parametrize("places", [{}, {"tlds": "is"}], ids=["table", "cdx"])
def test_match(origin, dest, places):
    paths = ["a.is/jobs/1", "a.is/Jobs/", "a.is/%C3%BEing", "a.is/al%C3%BEing", "xn--ing-ooa.is/", "b.is/x,y"]
    pages = [f"https://{path}" for path in paths]
    origin.add_indexed_crawl(CRAWL, map(Page, pages), group_rows=2)
    for match, numbers in [
        ("/(jobs|careers)/", [0]),
        (r"\bþing\b", [2, 4]),
        (["(?i)/jobs/$", "x,y", "l%C3"], [1, 3, 5]),
    ]:
        assert urls(get(dest, match=match, **places)) == sorted(pages[number] for number in numbers)
    assert not cc.search(CRAWL, cc.Query(match="zzz", **places), on_event=(told := []).append).pages
    assert "URL matching zzz" in notices(told) and ("URLs such as" in notices(told)) == bool(places)


def test_all_is_every_crawl_that_can_answer_and_the_others_are_named(history):
    history.crawls += [f"CC-MAIN-2026-{week}" for week in (34, 39, 43, 47)]
    result = cc.search("all", cc.Query(urls=ABOUT), by="digest", on_event=(told := []).append)
    years = [(row["pages"], row["first_time"].year, row["last_time"].year) for row in result]
    assert years == [(2, 2015, 2024), (2, 2019, 2021), (1, 2021, 2021)]
    assert "CC-MAIN-2012: ARC files" in notices(told) and "2026-34..CC-MAIN-2026-47: no usable" in notices(
        told
    )
    for narrowed, lacks in (({"languages": "eng"}, "languages"), ({"mime": "text/html"}, "types")):
        result = cc.search("all", cc.Query(urls=ABOUT, **narrowed))
        assert (result.pages, result.skipped["CC-MAIN-2015-11"]) == (4, f"no {lacks} in the index.")
    assert cc.get("a.example", crawl="all", raw=True).crawl == "CC-MAIN-2021-31"


@pytest.mark.parametrize(
    ("at", "taken", "asked"),
    [
        ("2021-06", "2021-25", ["2021-25"]),
        (2021, "2021-25", ["2021-25"]),
        ("2021-08", "2021-25", ["2021-31", "2021-25"]),
        (datetime.date(2021, 5, 22), "2021-25", ["2021-25", "2021-17"]),
        ("20210520", "2021-17", ["2021-25", "2021-17"]),
        ("1999", "2015-11", ["2015-11"]),
        ("2030-12", "2024-22", ["2024-22"]),
    ],
)
def test_at_takes_the_nearest_capture_and_asks_no_further(history, at, taken, asked):
    assert cc.get(ABOUT, at=at, raw=True).crawl == f"CC-MAIN-{taken}"
    assert asked_crawls(history) == asked


def test_at_keeps_to_the_crawls_that_are_named(history):
    assert cc.get(ABOUT, at="2015", crawl="last:2", raw=True).crawl == CRAWL
    with pytest.raises(cc.IncompleteError, match="None of the 6 crawls has"):
        cc.get("absent.example", at="2021")


def test_every_real_crawl_lies_where_at_expects_it(real_data):
    for entry in json.loads((real_data / "collinfo/collinfo-2026-08.json").read_text())[:-3]:
        start, end = (moment.isoformat() for moment in Period.of_crawl(entry["id"]))
        assert start < entry["from"] < entry["to"] < end


@pytest.mark.parametrize("shape", [[], ["--by", "host"], ["--count"]])
def test_a_search_continues_after_a_failure(origin, monkeypatch, shape):
    monkeypatch.setattr("cc_dagster.queries.lookups.cache.MOST_BYTES_CACHED", 0)
    monkeypatch.setattr("cc_dagster.queries.lookups.unfinished._ROOM_TO_LEAVE", 0)
    for crawl in (OLD, CRAWL):
        origin.add_indexed_crawl(crawl, many_sites(8), block_lines=1)
    words = ["search", "last:2", "--tld", "example", "--threads", "1", "--json", *shape]
    expected = json.loads(run(*words).stdout)
    origin.script(last := f"cc-index/collections/{CRAWL}/indexes/cdx-00003.gz", Fault.access_denied())
    partial = json.loads(run(*words, status=1).stdout)
    assert (partial["crawls"], partial["pages"]) == ([OLD], 16) and f"lacks {CRAWL}" in partial["error"]
    origin.requests.clear()
    assert json.loads(run(*words).stdout) | {"requests": 0} == expected | {"requests": 0}
    assert {request.key for request in index_requests(origin)} == {last, last[:-12] + "cluster.idx"}
    assert not list(Path(os.environ["CC_DAGSTER_STATE_DIR"], "searches-v1").iterdir())


def test_what_a_failed_search_kept_is_not_believed_once_it_is_damaged(origin):
    for crawl in (OLD, CRAWL):
        origin.add_indexed_crawl(crawl)
    origin.script(f"cc-index/collections/{CRAWL}/indexes/cluster.idx", Fault.access_denied())
    assert "/articles/4" in run("search", "last:2", "--domain", "example.org", status=1).stdout
    (kept,) = Path(os.environ["CC_DAGSTER_STATE_DIR"], "searches-v1").glob("*/*")
    kept.write_bytes(kept.read_bytes()[:50] + bytes(200) + kept.read_bytes()[250:])
    assert len(cc.search("last:2", cc.Query(domains="example.org"))) == 42


@pytest.mark.parametrize(("crawls", "is_long"), [("last:2", False), ("all", True)])
def test_a_long_search_says_so_before_its_first_request(origin, crawls, is_long):
    origin.crawls += [f"CC-MAIN-2024-{week:02}" for week in range(1, 51)]
    origin.fault_rule = lambda request: Fault.firewall() if request.key.startswith("cc-index") else None
    told = []
    with pytest.raises(cc.BlockedError, match="CC-MAIN-2024-49" if crawls != "all" else "and 38 more"):
        settings = origin.settings(rate=5, max_blocked=0)
        cc.search(crawls, cc.Query(urls=ABOUT), settings=settings, on_event=told.append)
    assert ("Looking in 50 crawls may take a minute" in notices(told)) == is_long
    assert len(origin.data_requests) == 1


def test_a_query_in_dagster_has_match(origin, project):  # noqa: F811
    origin.add_indexed_crawl(CRAWL)
    built = project(queries={"site": {"tlds": "example", "match": r"/articles/\d$"}})
    assert built.materialize("site_pages", CRAWL)["summary"].startswith("8 pages on 2 hosts")
