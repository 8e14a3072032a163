"""Look-ups in indexes that are spelt oddly, damaged on the way, or only partly there."""

import pytest

import cc_dagster as cc
from cc_dagster.queries.indexes import cluster
from cc_dagster.testing import Fault, Page
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.queries.helpers import asked, get, index_requests, urls
from cc_dagster_tests.queries.test_finding import CLUSTER, PAGES, many_sites
from cc_dagster_tests.queries.test_searching import OLD, notices

CAFE = "https://example.org/menu/caf%E9.html"


@pytest.mark.parametrize(("crawl", "key"), [(CRAWL, "caf%25e9.html"), ("CC-MAIN-2025-05", "caf%e9.html")])
def test_an_escape_that_is_not_utf8(origin, dest, crawl, key):
    mixed = "https://example.org/z?q=%C3%BE%FE"
    rows = origin.add_indexed_crawl(crawl, [Page(CAFE), Page(CAFE.replace("%E9", "%C3%A9")), Page(mixed)])
    assert f"org,example)/menu/{key}" in [row["url_surtkey"] for row in rows]
    assert cc.get(CAFE, raw=True).url == CAFE
    assert urls(get(dest, crawl, url_prefixes="example.org/menu/caf%E9", urls=mixed)) == [CAFE, mixed]


def test_stored_hits_that_missed_such_a_page_are_sought_again(origin, dest):
    origin.add_indexed_crawl(CRAWL, [Page(CAFE)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cc_dagster.queries.conditions.escaped_twice", lambda key: key)
        assert get(dest, urls=CAFE).pages == 0
    assert get(dest, urls=CAFE).pages == 1
    assert get(dest, urls=CAFE).requests == 0


@pytest.mark.parametrize(
    ("url", "crawls", "taken", "is_said"),
    [
        ("https://a.org/w?v=AbC", CRAWL, "https://a.org/w?v=AbC", False),
        ("a.org/w?v=abc", CRAWL, "https://a.org/w?v=abc", False),
        ("https://a.org/w?v=ABC", CRAWL, "https://a.org/w?v=abc", True),
        ("https://a.org/w?v=ABC", "last:2", "https://a.org/w?v=ABC", False),
        ("https://a.org/w?v=aBc", "last:2", "https://a.org/w?v=abc", True),
        ("A.org/%c3%being/?b=X&a=1", CRAWL, "https://a.org/%C3%BEing?a=1&b=X", False),
        ("http://a.org/", CRAWL, "http://a.org/", False),
    ],
)
def test_the_exact_url_wins(origin, url, crawls, taken, is_said):
    paths = ["w?v=AbC", "w?v=abc", "%C3%BEing?a=1&b=X", "%C3%BEing?a=1&b=x", ""]
    origin.add_indexed_crawl(
        CRAWL, [Page("http://a.org/"), *(Page(f"https://a.org/{path}") for path in paths)]
    )
    origin.add_indexed_crawl(OLD, [Page("https://a.org/w?v=ABC")])
    assert cc.get(url, crawl=crawls, raw=True, on_event=(events := []).append).url == taken
    assert ("letter case" in notices(events)) == is_said


def damage_once(origin, at, letter):
    """The first answer that holds this byte of cluster.idx has another letter there."""
    sound = origin.get(CLUSTER)

    def rule(request):
        for first, last in asked(request) if request.key == CLUSTER else ():
            if first <= at <= last:
                origin.fault_rule = lambda request: None
                body = (sound[:at] + letter + sound[at + 1 :])[first : last + 1]
                where = f"bytes {first}-{last}/{len(sound)}"
                return Fault(status=206, body=body, headers={"Content-Range": where})
        return None

    origin.fault_rule = rule


@pytest.mark.parametrize("letter", [b"a", b"z"])
@pytest.mark.parametrize("places", [1, 30])
def test_a_line_that_arrives_out_of_order_is_fetched_again(origin, tmp_path, monkeypatch, letter, places):
    monkeypatch.setattr(cluster, "WINDOW", 256)
    origin.add_indexed_crawl(CRAWL, many_sites(9), block_lines=1)
    origin.remove(f"crawl-data/{CRAWL}/cc-index-table.paths.gz")
    others = [f"https://absent{number}.test/" for number in range(places - 1)]
    wanted = [page.url for page in many_sites(9)]
    for number, url in enumerate(wanted[:-1]):  # no line follows the last, so it is never out of order
        monkeypatch.setenv("CC_DAGSTER_STATE_DIR", str(tmp_path / str(number)))
        at = origin.get(CLUSTER).index(f"example,{url[8:15]})/{url[-1]}".encode())
        damage_once(origin, at, letter)
        sought = url if letter == b"z" else wanted[max(0, number - 1)]
        assert [row["url"] for row in cc.search(CRAWL, cc.Query(urls=[sought, *others]))] == [sought]


def test_damage_that_is_in_the_cache_already_is_not_believed(origin, monkeypatch):
    origin.add_indexed_crawl(CRAWL, many_sites(9), block_lines=1)
    damage_once(origin, origin.get(CLUSTER).index(b"example,site004)/b"), b"z")
    query = cc.Query(urls="site004.example/b")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            cluster, "sorted", lambda items: items if isinstance(items, list) else sorted(items), False
        )
        assert cc.search(CRAWL, query).pages == 0
    assert cc.search(CRAWL, query).pages == 1


@pytest.mark.parametrize("has_its_list", [True, False])
def test_an_origin_without_the_cdx_index_is_asked_for_the_table(origin, dest, has_its_list):
    origin.add_indexed_crawl(CRAWL, PAGES, group_rows=2)
    origin.remove(CLUSTER)
    if not has_its_list:
        origin.remove(f"crawl-data/{CRAWL}/cc-index.paths.gz")
    assert urls(get(dest, domains="example.org", limit=2)) == sorted(page.url for page in PAGES[:2])
    assert cc.get("example.org/blogger", raw=True).url == PAGES[3].url
    with pytest.raises(cc.IncompleteError, match="--status 404 takes"):
        cc.get("example.org/gone")
    origin.remove(f"crawl-data/{CRAWL}/cc-index-table.paths.gz")
    with pytest.raises(cc.IncompleteError, match="no columnar index of CC-MAIN-2024-22 either"):
        get(dest.with_name("other"))


@pytest.mark.parametrize("shifts", [(0, 1, 2, 1, 3, 2), (0, 350, 20, 380, 0, 200)], ids=["near", "wild"])
def test_the_history_of_a_url_reads_little_of_cluster_idx(origin, monkeypatch, shifts):
    monkeypatch.setattr(cluster, "WINDOW", 256)
    crawls = [f"CC-MAIN-2024-{week}" for week in range(10, 16)]
    for crawl, shift in zip(crawls, shifts, strict=True):
        origin.add_indexed_crawl(crawl, [Page("https://a.net/"), Page("https://example.org/")], block_lines=1)
        key = CLUSTER.replace(CRAWL, crawl)
        lines = [f"com,s{n:05})/ 2024\tcdx-9.gz\t0\t1\t1\n".encode() for n in range(10 * shift + 100)]
        later = [f"pl,s{n:06})/ 2024\tcdx-9.gz\t0\t1\t1\n".encode() for n in range(3900 - 10 * shift)]
        origin.put(key, b"".join([*lines, origin.get(key), *later]))
    assert cc.search(crawls, cc.Query(urls="example.org/")).pages == 6
    for crawl in crawls[1:]:
        requests = index_requests(origin, f"collections/{crawl}/indexes/cluster")
        assert len(requests) <= 11
        assert sum(request.bytes_sent for request in requests) < 256 * (12 if shifts[1] == 1 else 28)
    assert cc.search(crawls, cc.Query(urls="example.org/")).requests == 0
