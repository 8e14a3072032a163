import csv
import gzip
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import cc_dagster as cc
from cc_dagster.core.files import temporary_beside
from cc_dagster.queries.hits import HITS
from cc_dagster.queries.indexes import cluster
from cc_dagster.testing import Page
from cc_dagster_tests.helpers import CRAWL, cli, cli_json, command, posix_only
from cc_dagster_tests.queries.helpers import get, record_requests, stored

OLD = "CC-MAIN-2024-18"
SITE = cc.Query(domains="example.org")
TEXT = "The harbour was quiet that evening, and the children had gone home over the bridge."
PAGES = [
    Page("https://example.org/about", TEXT),
    Page("https://example.org/About", "A page of its own."),
    Page("https://example.org/a.pdf", b"%PDF-1.4 \xff\x00", mime="application/pdf", truncated="length"),
    Page("https://example.org/\x1b[2J", "It clears \x1b[2J the screen.", mime="=cmd|x"),
    Page("https://example.org/old", status=301, redirect="/new?page=2"),
    Page("https://example.org/gone", status=404),
    Page("https://example.org/robots.txt", "User-agent: *", mime="text/plain"),
]


@pytest.fixture
def site(origin):
    origin.add_indexed_crawl(
        OLD, [Page("https://example.org/about", "Older."), Page("https://old.example/", TEXT)]
    )
    origin.add_indexed_crawl(CRAWL, PAGES)
    return origin


def notices(events):
    return " ".join(event.message for event in events if isinstance(event, cc.Notice))


def test_a_search_gives_the_rows_of_pages_and_fetches_no_record(site, dest):
    result = cc.search("last:2", SITE)
    assert not record_requests(site)
    assert (result.pages, result.truncated, result.crawls) == (5, 1, [OLD, CRAWL])
    assert cc.search("last:2", SITE).requests == 0
    report = get(dest)
    assert report.truncated == 1
    rows = [{"crawl": CRAWL} | {name: row[name] for name in HITS.names} for row in stored(report)]
    assert sorted(rows, key=str) == sorted(list(result)[1:], key=str)
    assert [row["content_truncated"] for row in rows if row["content_truncated"]] == ["length"]


def test_counts_include_zeros(site):
    query = cc.Query(domains="example.org,absent.example", urls=["old.example/", "www.none.example/a"])
    result = cc.search("last:2", query, count=True)
    pages = {(row["domain"], row["crawl"]): row["pages"] for row in result}
    assert len(pages) == 8
    assert {key: count for key, count in pages.items() if count} == {
        ("example.org", OLD): 1,
        ("example.org", CRAWL): 4,
        ("old.example", OLD): 1,
    }
    assert sum(row["bytes"] for row in result) == sum(
        cc.search("last:2", query).table["warc_record_length"].to_pylist()
    )


@pytest.mark.parametrize("name", ["hits.csv", "hits.jsonl", "hits.parquet"])
def test_download_takes_the_output_as_it_is(site, tmp_path, name):
    cc.search("last:2", SITE, output=tmp_path / name)
    report = cc.download(tmp_path / name, tmp_path / "listed")
    assert (report.pages, report.truncated) == (5, 1)
    rows = stored(cc.PagesReport(location=f"{report.location}/crawl={CRAWL}/query={report.query}"))
    assert rows == stored(get(tmp_path / "queried"))


def test_crawled_text_stays_text(site, tmp_path):
    printed = cli("search", "latest", "--url", "example.org/*")
    assert "\x1b" not in printed.stdout and r"https://example.org/\x1b[2J" in printed.stdout
    assert len(printed.stdout.splitlines()) == 5 and "4 pages" in printed.stderr
    cc.search(CRAWL, SITE, output=tmp_path / "hits.csv")
    rows = list(csv.DictReader((tmp_path / "hits.csv").read_text().splitlines()))
    assert "'=cmd|x" in [row["content_mime_type"] for row in rows]


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ({"urls": "example.org/old"}, "as a redirect (301) to https://example.org/new?page=2"),
        ({"urls": "example.org/gone"}, "the status 404, which --status 404 takes"),
        ({"urls": "example.org/robots.txt"}, "is a robots.txt, which needs --status any"),
        ({"urls": "example.org/about", "mime": "image/*"}, "with the type text/html"),
        ({"urls": "example.org/*/a"}, "only before a domain or at the end"),
    ],
)
def test_an_empty_result_says_why(site, dest, query, reason):
    told = [], [], []
    assert not len(cc.search(CRAWL, cc.Query(**query), on_event=told[0].append))
    for events in told[1:]:
        get(dest, **query, on_event=events.append)
    assert all(reason in notices(events) for events in told)


def test_a_crawl_that_fails_spares_the_others_and_writes_no_file(site, tmp_path):
    site.remove(f"cc-index/collections/{OLD}/indexes/cluster.idx")
    site.remove(f"crawl-data/{OLD}/cc-index-table.paths.gz")
    with pytest.raises(cc.IncompleteError, match=f"lacks {OLD}") as failure:
        cc.search("last:2", SITE, count=True, output=tmp_path / "counts.csv")
    assert [row["crawl"] for row in failure.value.report] == [CRAWL]
    assert not list(tmp_path.iterdir())
    with pytest.raises(cc.InputError, match=r"\.csv, \.jsonl or \.parquet"):
        cc.search(CRAWL, SITE, output=tmp_path / "hits.xlsx")


def test_the_cache_keeps_to_its_size_and_is_not_needed(origin, monkeypatch):
    monkeypatch.setattr("cc_dagster.queries.lookups.cache.MOST_BYTES_CACHED", 4000)
    origin.add_indexed_crawl(CRAWL, block_lines=1)
    cache = Path(os.environ["CC_DAGSTER_STATE_DIR"], "index-v1")
    assert cc.search(CRAWL, cc.Query(tlds="org,example")).pages == 35
    assert 2000 < sum(path.stat().st_size for path in cache.rglob("v1/*")) <= 4000
    cache.rename(cache.with_name("moved"))
    cache.write_text("in the way")
    assert cc.search(CRAWL, SITE).pages == 21


def test_get_takes_the_newest_capture_with_one_request(site):
    page = cc.get("www.example.org/about/", crawl="last:2")
    assert (page.text, page.crawl, page.status) == (TEXT, CRAWL, 200)
    assert TEXT.encode() in page.body and page.headers == {"content-type": "text/html"}
    assert len(record_requests(site)) == 1
    assert cc.get(f"{page.file_path}:{page.offset}") == page
    assert len(record_requests(site)) == 2
    assert cc.get("old.example", crawl="last:2", extractor="fast").crawl == OLD
    assert cc.get("example.org/robots.txt", status="any").text == "User-agent: *"


def test_get_takes_the_place_of_a_row_of_documents(origin, dest):
    origin.add_crawl(CRAWL, "wet", files=1)
    result = cc.extract(CRAWL, "wet", dest, selection=cc.Selection())
    row = pq.read_table(next(Path(result.location).glob("*.parquet"))).to_pylist()[2]
    page = cc.get(f"{row['file_path']}:{row['offset']}")
    assert (page.url, page.text) == (row["url"], row["text"])
    with pytest.raises(cc.IncompleteError, match="Check the file and the offset"):
        cc.get(f"{row['file_path']}:{row['offset'] + 1}")


@pytest.mark.parametrize(
    ("url", "options", "error", "message"),
    [
        ("old.example", {}, cc.IncompleteError, "add --crawl last:12"),
        ("example.org/old", {"crawl": "last:2"}, cc.IncompleteError, "to https://example.org/new"),
        ("example.org/*", {}, cc.InputError, "cc-dagster search"),
        ("example.org", {"crawl": "CC-NEWS-2024-05"}, cc.InputError, "500 GB.*--domain.*--days"),
        ("example.org", {"extractor": "best"}, cc.InputError, "main, markdown or fast"),
        ("crawl-data/../a.warc.gz:0", {}, cc.InputError, "not the place of a record"),
    ],
)
def test_get_says_why_it_has_no_page(site, url, options, error, message):
    with pytest.raises(error, match=message):
        cc.get(url, **options)


@pytest.mark.slow
def test_the_get_command(site):
    done = cli("get", "example.org/about")
    assert done.stdout == TEXT + "\n" and f"https://example.org/about, captured in {CRAWL}" in done.stderr
    assert cli_json("get", "example.org/about")["text"] == TEXT
    assert "--raw writes its bytes" in cli("get", "example.org/a.pdf", status=1).stderr
    assert subprocess.check_output(command("get", "example.org/a.pdf", "--raw")) == PAGES[2].text


def test_a_second_look_up_takes_half_the_requests(origin, monkeypatch):
    monkeypatch.setattr(cluster, "WINDOW", 256)
    pages = [Page(f"https://site{number:03}.example/", "x") for number in range(400)]
    origin.add_indexed_crawl(CRAWL, pages, block_lines=2, group_rows=400)
    counts = []
    for site in ("site013", "site377"):
        origin.requests.clear()
        cc.get(f"{site}.example", raw=True)
        counts.append(len(origin.requests))
    assert counts[0] <= 15 and counts[1] <= counts[0] / 2


@pytest.mark.parametrize("window", [40, 150])
def test_every_line_of_cluster_idx_is_found_however_long(origin, monkeypatch, window):
    monkeypatch.setattr(cluster, "WINDOW", window)
    urls = [f"https://s{number:02}.example/{'x' * 400 * (number % 5 == 1)}" for number in range(12)]
    origin.add_indexed_crawl(CRAWL, [Page(url, "x") for url in urls], block_lines=1)
    assert [row["url"] for url in urls for row in cc.search(CRAWL, cc.Query(urls=url))] == urls
    assert [row["url"] for row in cc.search(CRAWL, cc.Query(tlds="example"))] == urls


def test_get_recovers_from_an_index_that_changed(site):
    cc.get("example.org/about", raw=True)
    site.add_indexed_crawl(
        CRAWL, [Page("https://a.example/"), Page("https://example.org/about", "Anew.")], files=1
    )
    assert b"Anew." in cc.get("example.org/about", raw=True).body


def test_saved_files_have_safe_names_and_the_payloads_bytes(origin, dest, tmp_path):
    archive, folder = gzip.compress(b"stays packed"), tmp_path / "files"
    odd = [
        Page("https://example.org/..%2F..%2Fa.php?id=1", b"1", mime="image/png"),
        Page("https://example.org/..%2F..%2Fa.php?id=2", b"2", mime="image/png"),
        Page(f"https://con.example.org/{'é' * 300}.tar.gz", archive, mime="application/gzip"),
    ]
    origin.add_indexed_crawl(OLD, odd)
    origin.add_indexed_crawl(CRAWL, PAGES[2:3])
    assert [get(dest, crawl, save=folder).saved for crawl in (OLD, CRAWL, CRAWL)] == [3, 1, 1]
    rows = list(csv.DictReader((folder / "files.csv").read_text("utf-8").splitlines()))
    saved = {row["url"]: folder / row["file"] for row in rows}
    assert {url: path.read_bytes() for url, path in saved.items()} == {
        p.url: p.text for p in [*odd, PAGES[2]]
    }
    assert sorted(path.suffix for path in saved.values()) == [".gz", ".pdf", ".png", ".png"]
    assert {path.parent.name for path in saved.values()} == {"example.org", "_con.example.org"}
    assert [row["content_truncated"] for row in rows if row["crawl"] == CRAWL] == ["length"]

    saved[PAGES[2].url].write_bytes(b"spoilt")
    (takedowns := tmp_path / "takedowns.txt").write_text("con.example.org\n")
    get(dest, domains="example.org", exclude=takedowns, save=folder, on_event=(events := []).append)
    assert saved[PAGES[2].url].read_bytes() == PAGES[2].text
    assert "still holds 1 excluded page" in notices(events)


def test_saving_never_replaces_a_users_table(site, dest, tmp_path):
    (tmp_path / "files.csv").write_text("mine")
    with pytest.raises(cc.InputError, match="would be replaced"):
        get(dest, save=tmp_path)
    assert not site.data_requests and (tmp_path / "files.csv").read_text() == "mine"


@posix_only
@pytest.mark.slow
def test_the_examples_of_the_manual(origin, run_page, tmp_path):
    for crawl in (OLD, CRAWL):
        origin.add_indexed_crawl(crawl)
    printed = run_page("search.md")
    assert "https://example.org/articles/4" in printed and "text/html" in printed
    assert list(tmp_path.glob("data/pages/*/*/part-00000.warc.gz"))


@posix_only
def test_what_a_killed_save_left_is_removed_by_the_next(site, dest, tmp_path):
    folder = tmp_path / "files"
    (folder / "example.org").mkdir(parents=True)
    (folder / ".mine.tmp").write_text("mine")
    killed = "import os, sys, pathlib, cc_dagster.core.files as f; os.replace = lambda *_: os._exit(9)\n"
    killed += "f.write_atomically(pathlib.Path(sys.argv[1]), b'half')"
    for name in ("example.org/a.html", "files.csv"):
        assert subprocess.run([sys.executable, "-c", killed, folder / name]).returncode == 9
    assert len(list(folder.rglob(".*.tmp"))) == 3
    with temporary_beside(folder / "another.csv") as in_use:
        get(dest, save=folder)
        assert set(folder.rglob(".*.tmp")) == {folder / ".mine.tmp", in_use}
