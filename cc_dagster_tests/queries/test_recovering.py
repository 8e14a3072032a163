"""What `pages` does when the index, its own earlier hits or the whole origin is not as it should be."""

import json

import pytest

import cc_dagster as cc
from cc_dagster.queries import folder as folders, hits
from cc_dagster.queries.conditions import Conditions
from cc_dagster.testing import Fault, Page
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.queries.helpers import get, index_requests, record_requests, urls


def sites(count, text="x"):
    return [Page(f"https://site{number:03}.example/", text) for number in range(count)]


@pytest.mark.parametrize("query", [{"tlds": "example"}, {"languages": "eng"}])
@pytest.mark.parametrize("is_same_query", [False, True])
def test_an_index_that_changed_is_read_again(origin, dest, query, is_same_query):
    origin.add_indexed_crawl(CRAWL, sites(12), block_lines=2, group_rows=2)
    get(dest, **query, **({} if is_same_query else {"limit": 1}), dry_run=True)
    origin.add_indexed_crawl(CRAWL, sites(14, "another text"), block_lines=3, group_rows=3)
    assert get(dest, **query).pages == 14


def test_a_limit_ends_a_scan_without_statistics(origin, dest):
    origin.add_indexed_crawl("CC-MAIN-2018-39", sites(60), group_rows=10)
    assert urls(get(dest, "CC-MAIN-2018-39", languages="eng", limit=2)) == [page.url for page in sites(2)]
    assert len(index_requests(origin)) == 2 + 3  # the footers, and then one piece of the CDX index


def as_the_first_look_up(dest):
    """Leaves in hits.json only what 6f6d5e4 wrote there."""
    (path,) = dest.glob(".cc-dagster/pages/*/*/hits.json")
    note = json.loads(path.read_text())
    values = {name: note[name] for name in ("description", "parts", "hosts", "top_hosts")}
    path.write_text(json.dumps({"format_version": 1, **values, "checksum": folders._checksum(values)}))
    (dest / ".cc-dagster/layout.json").write_text('{"format_version": 1, "layout": "tree"}')


@pytest.mark.parametrize(("crawl", "is_sought"), [("CC-MAIN-2015-11", True), (CRAWL, False)])
def test_earlier_hits_of_an_old_crawl_are_sought_again(origin, dest, monkeypatch, crawl, is_sought):
    origin.add_indexed_crawl(crawl, sites(3))
    with monkeypatch.context() as patch:
        patch.setattr(Conditions, "narrow", lambda self, found: found.slice(0, 0))
        assert get(dest, crawl, tlds="example").pages == 0
    as_the_first_look_up(dest)
    assert get(dest, crawl, tlds="example").pages == 3 * is_sought


def test_earlier_hits_that_escaped_an_exclusion_go(origin, dest, tmp_path, monkeypatch):
    monkeypatch.setattr(hits, "PAGES_IN_A_PART", 1)
    origin.add_indexed_crawl(CRAWL, [Page("https://a.example/"), Page("https://a.example/%C3%A9cole")])
    (takedowns := tmp_path / "takedowns.txt").write_text(
        "https://a.example/École\na.example/never\nb.example", "utf-8"
    )
    unfiltered = Conditions.without_excluded
    with monkeypatch.context() as patch:
        patch.setattr(Conditions, "without_excluded", lambda self, found: (found, unfiltered(self, found)[1]))
        assert get(dest, tlds="example", exclude=takedowns).pages == 2
    as_the_first_look_up(dest)
    for _ in range(2):
        report = get(dest, tlds="example", exclude=takedowns)
        assert urls(report) == ["https://a.example/"]
        assert (report.exclusion_lines, report.exclusion_lines_matched) == (3, 1)
        assert report.exclusions_unmatched == ["a.example/never"]
    assert len(list(dest.glob("pages/*/*/*.warc.gz"))) == 1


@pytest.mark.parametrize("fault", [Fault(shift_range=1), Fault(status=404), Fault(status=416)])
@pytest.mark.parametrize("count", [2, 100])
def test_allow_missing_does_not_excuse_an_origin_that_serves_nothing(origin, dest, fault, count):
    origin.add_indexed_crawl(CRAWL, sites(count), files=count, block_lines=100, group_rows=100)
    origin.fault_rule = lambda request: fault if request.key.startswith("crawl-data") else None
    with pytest.raises(cc.IncompleteError, match="all failed"):
        get(dest, tlds="example", allow_missing=True, settings=origin.settings(threads=1))
    assert len(record_requests(origin)) <= 20 * 3 + 5 * 3
    assert not list(dest.glob("snapshots/*"))


def test_allow_missing_passes_over_a_run_of_missing_files(origin, dest):
    rows = origin.add_indexed_crawl(CRAWL, sites(40), files=40, block_lines=100, group_rows=100)
    for row in rows[:30]:
        origin.remove(row["warc_filename"])
    for _ in range(2):
        report = get(dest, tlds="example", allow_missing=True, settings=origin.settings(threads=1))
        assert (report.pages, report.files_missing) == (10, 30)


@pytest.mark.parametrize("fault", [Fault(flip_byte=20), Fault(status=404), Fault(status=416)])
@pytest.mark.parametrize("count", [2, 70])
def test_nor_does_it_for_whole_files(origin, dest, fault, count):
    keys = origin.add_crawl(CRAWL, files=count, documents=0)
    origin.fault_rule = lambda request: fault
    with pytest.raises(cc.IncompleteError):
        cc.download(keys, dest, allow_missing=True, settings=origin.settings(threads=1))
    assert len(origin.requests) <= 50 * 3
