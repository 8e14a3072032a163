import shutil

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

import cc_dagster as cc
from cc_dagster.queries.indexes import cluster, finding, table
from cc_dagster.queries.query import conditions_of
from cc_dagster.testing import Fault, Page, StandIn
from cc_dagster_tests.helpers import CRAWL, flipped
from cc_dagster_tests.queries.helpers import asked, get, index_requests, record_requests, stored, urls

CLUSTER = f"cc-index/collections/{CRAWL}/indexes/cluster.idx"
PAGES = [
    Page("https://example.org/"),
    Page("http://www.example.org/blog/", languages="deu,eng"),
    Page("https://example.org/blog/one?b=1&a=2", languages=None),
    Page("https://example.org/blogger"),
    Page("https://a.b.example.org:8443/x.pdf", mime="Application/PDF"),
    Page("https://example.org/gone", status=404),
    Page("https://example.org/robots.txt", mime="text/plain"),
    Page("https://example-shop.org/", languages="isl"),
    Page("https://xn--bcher-kva.example/", languages="deu"),
    Page("http://192.0.2.1/a.png", mime="image/png"),
]


@pytest.mark.parametrize(
    ("query", "numbers"),
    [
        ({"domains": "EXAMPLE.org"}, [0, 1, 2, 3, 4]),
        ({"domains": "bücher.example,192.0.2.1"}, [8, 9]),
        ({"urls": ["example.org/Blog/one/?a=2&b=1", "https://example.org"]}, [0, 2]),
        ({"url_prefixes": "https://example.org/blog/"}, [1, 2]),
        ({"url_prefixes": "example.org/blog", "tlds": ".example"}, [1, 2, 3, 8]),
        ({"tlds": "org", "languages": "de"}, [1]),
        ({"languages": "eng", "any_language": True}, [0, 1, 3]),
        ({"mime": "application/pdf,image/*"}, [4, 9]),
        ({"status": 404}, [5]),
        ({"domains": "example.org", "status": [200, 404]}, [0, 1, 2, 3, 4, 5]),
        ({"urls": "example.org/robots.txt", "status": "any"}, [6]),
        ({"domains": "example.org", "per_domain": 2}, [0, 1]),
        ({"tlds": "org", "per_domain": 1, "limit": 2}, [0, 4]),
        ({"domains": "absent.example"}, []),
    ],
)
def test_what_a_query_takes(origin, dest, query, numbers):
    origin.add_indexed_crawl(CRAWL, PAGES, block_lines=2, group_rows=2)
    report = get(dest, **query)
    assert urls(report) == sorted(PAGES[number].url for number in numbers)
    assert report.data_version


async def plan_table(files, conditions):
    return await table.plan_table(files, conditions, await table.table_files(files, conditions))


def test_files_of_domains_and_exclusions_count_by_what_they_hold(origin, dest, tmp_path):
    origin.add_indexed_crawl(CRAWL, PAGES)
    (sites := tmp_path / "sites.csv").write_text("rank,site\n1,https://Example.org/about\n2,BÜCHER.example\n")
    (excluded := tmp_path / "not.txt").write_text("b.example.org\nhttp://example.org/blog # by request\n")
    first = get(dest, domains_from=sites, exclude=excluded)
    assert urls(first) == sorted(PAGES[number].url for number in (0, 2, 3, 8))
    assert cc.Query(domains=["example.org", "bücher.example"], exclude=excluded).hash == first.query
    assert (
        conditions_of(cc.Query(domains="example.org", exclude=excluded)).hash_without_exclusions
        == "q9f086304579"
    )
    excluded.write_text("example.org\n")
    assert urls(get(dest, domains_from=sites, exclude=excluded)) == [PAGES[8].url]
    assert urls(get(dest, languages="deu", exclude=excluded)) == [PAGES[8].url]


def test_an_empty_file_is_never_passed_over(origin, dest, tmp_path):
    origin.add_indexed_crawl(CRAWL, PAGES)
    (empty := tmp_path / "empty.txt").write_text("# nothing yet\n")
    with pytest.raises(cc.InputError, match="holds no domains"):
        get(dest, domains="example.org", domains_from=empty)
    get(dest, domains="example.org", exclude=empty, on_event=(events := []).append)
    assert any("nothing is left out" in event.message for event in events if isinstance(event, cc.Notice))


def test_the_hash_of_a_query_never_changes():
    assert cc.Query(domains="example.org").hash == "q9f086304579"


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({}, "no condition"),
        ({"limit": 5, "status": "any"}, "no condition"),
        ({"domains": "org"}, "use --tld"),
        ({"domains": "https://example.org/blog"}, "use --url-prefix"),
        ({"domains": ""}, "not a domain"),
        ({"urls": "/index.html"}, "not a URL"),
        ({"mime": "pdf"}, "like application/pdf"),
        ({"languages": "klingonese"}, "not a language code"),
        ({"tlds": "is", "any_language": True}, "Add --languages"),
        ({"tlds": "is", "limit": 0}, "1 or more"),
        ({"status": "ok"}, "not an HTTP status"),
    ],
)
def test_a_wrong_query_is_refused(query, message):
    with pytest.raises(cc.InputError, match=message):
        cc.Query(**query)


@pytest.mark.parametrize(
    ("crawl", "query", "message"),
    [
        ("CC-MAIN-2018-30", {"tlds": "org", "languages": "eng"}, "from CC-MAIN-2018-34 on"),
        ("CC-MAIN-2018-34", {"languages": "eng"}, "from CC-MAIN-2018-39 on"),
        ("CC-MAIN-2015-11", {"tlds": "org", "mime": "text/html"}, "from CC-MAIN-2016-07 on"),
        ("CC-MAIN-2015-11", {"tlds": "org", "status": 404}, "from CC-MAIN-2016-36 on"),
    ],
)
def test_a_filter_that_an_old_index_cannot_answer(origin, dest, crawl, query, message):
    origin.add_indexed_crawl(crawl, PAGES)
    with pytest.raises(cc.InputError, match=message):
        get(dest, crawl, **query)


def test_old_indexes_answer_what_they_can(origin, dest):
    for crawl in ("CC-MAIN-2015-11", "CC-MAIN-2017-22"):
        origin.add_indexed_crawl(crawl, PAGES)
    assert [row["fetch_status"] for row in stored(get(dest, "CC-MAIN-2015-11"))] == [200] * 5
    assert urls(get(dest, "CC-MAIN-2017-22", mime="application/pdf")) == [PAGES[4].url]


def test_both_indexes_of_an_old_crawl_give_the_same_hits(origin, tmp_path, monkeypatch):
    origin.add_indexed_crawl("CC-MAIN-2015-11", PAGES)
    from_cdx = stored(get(tmp_path / "cdx", "CC-MAIN-2015-11"))
    monkeypatch.setattr(finding, "plan_cdx", plan_table)
    assert stored(get(tmp_path / "table", "CC-MAIN-2015-11")) == from_cdx != []
    with pytest.raises(cc.InputError, match="has no types"):
        get(tmp_path / "table", "CC-MAIN-2015-11", mime="text/html")


def test_a_page_is_sought_as_the_index_has_it(origin, dest):
    session = "https://example.org/a;jsessionid=" + "0123456789ABCDEF" * 2
    hosts = ["https://strasse.example/", "https://xn--strae-oqa.example/"]
    rows = origin.add_indexed_crawl(CRAWL, [Page(url) for url in (session, *hosts)])
    assert ";jsessionid=" in rows[-1]["url_surtkey"]
    assert urls(get(dest, urls=session)) == [session]
    assert urls(get(dest, domains="straße.example")) == urls(get(dest, urls="straße.example/")) == hosts
    assert urls(get(dest, domains="strasse.example")) == hosts[:1]


@pytest.mark.parametrize(
    ("crawl", "message"), [("CC-MAIN-2024-23", "Did you mean"), ("CC-NEWS-2024-05", "no index")]
)
def test_a_crawl_without_an_index(origin, dest, crawl, message):
    origin.add_indexed_crawl(CRAWL, PAGES)
    with pytest.raises(cc.InputError, match=message):
        get(dest, crawl)


def many_sites(count):
    return [Page(f"https://site{number:03}.example/{page}", "x") for number in range(count) for page in "ab"]


@pytest.mark.parametrize("site", [0, 77, 149])
def test_one_domain_reads_a_small_part_of_cluster_idx(origin, dest, monkeypatch, site):
    monkeypatch.setattr(cluster, "WINDOW", 256)
    origin.add_indexed_crawl(CRAWL, many_sites(150), block_lines=1, group_rows=200)
    assert len(urls(get(dest, domains=f"site{site:03}.example"))) == 2
    assert len(index_requests(origin)) < 15
    assert sum(request.bytes_sent for request in index_requests(origin)) < len(origin.get(CLUSTER)) / 4


def test_very_many_places_are_found_in_the_table(origin, dest):
    origin.add_indexed_crawl(CRAWL, many_sites(60), block_lines=1, group_rows=200)
    report = get(dest, domains=[f"site{number:03}.example" for number in range(0, 60, 2)])
    assert report.pages == 60
    assert {request.key for request in index_requests(origin, "collections")} == {CLUSTER}


def test_a_table_scan_reads_only_the_row_groups_and_columns_that_can_match(origin, dest, monkeypatch):
    monkeypatch.setattr(table, "FOOTER_GUESS", 16)
    labels = ["deu", "eng", "deu", "nor", "isl", "nor"]  # ruled out; perhaps, but no; yes
    pages = [Page(f"https://example.org/{number}", languages=label) for number, label in enumerate(labels)]
    origin.add_indexed_crawl(CRAWL, pages, group_rows=2)
    assert urls(get(dest, languages="isl")) == [pages[4].url]
    requests, read = index_requests(origin), set()
    footer = pq.read_metadata(pa.BufferReader(origin.get(requests[0].key)))
    for group in range(3):
        for chunk in map(footer.row_group(group).column, range(footer.num_columns)):
            if any(a <= chunk.data_page_offset <= b for request in requests for a, b in asked(request)):
                read.add((group, chunk.path_in_schema))
    assert {entry for entry in read if entry[0] < 2} == {(1, "content_languages")}
    assert (2, "url") in read


def test_a_limit_ends_the_scan_early(origin, dest):
    origin.add_indexed_crawl(CRAWL, many_sites(60), block_lines=1)
    assert get(dest, tlds="example", limit=3).pages == 3
    assert len(index_requests(origin)) == 3


@pytest.mark.parametrize("query", [{"tlds": "example"}, {"languages": "isl"}])
def test_a_downloaded_index_is_used_unless_it_is_damaged(origin, dest, query):
    origin.add_indexed_crawl(CRAWL)
    cc.fetch(CRAWL, "cc-index", dest), cc.fetch(CRAWL, "cc-index-table", dest)
    origin.requests.clear()
    first = get(dest, **query)
    assert first.pages and not index_requests(origin)
    for path in (dest / "cc-index").rglob("*.*"):
        path.write_bytes(path.read_bytes()[:-9])
    assert get(dest, **query, limit=1000).content_version == first.content_version


@pytest.mark.parametrize("query", [{"tlds": "example"}, {"languages": "isl"}])
def test_what_was_read_is_cached_and_a_damaged_cache_is_not_believed(origin, dest, query):
    origin.add_indexed_crawl(CRAWL)
    first = get(dest, **query)
    assert get(dest, **query, per_domain=100).requests == 0
    for path in (dest / ".cc-dagster/index-cache").rglob("v1/*"):
        path.write_bytes(flipped(path.read_bytes(), 6))
    assert get(dest, **query, per_domain=101).content_version == first.content_version


def test_a_large_scan_is_announced_and_continues_where_it_stopped(origin, dest, monkeypatch):
    monkeypatch.setattr(finding, "LARGE_SCAN", 1)
    origin.add_indexed_crawl(CRAWL, many_sites(8), block_lines=1)
    origin.script(last := f"cc-index/collections/{CRAWL}/indexes/cdx-00003.gz", Fault.access_denied())
    events = []
    with pytest.raises(cc.IncompleteError, match="Run again to continue the scan"):
        get(dest, tlds="example", settings=origin.settings(threads=1), on_event=events.append)
    assert "This is a large scan" in next(event.message for event in events if isinstance(event, cc.Notice))
    origin.requests.clear()
    assert get(dest, tlds="example").pages == 16
    assert [request.key for request in index_requests(origin)] == [last]


@pytest.mark.parametrize("query", [{"tlds": "org"}, {"languages": "eng"}])
@pytest.mark.parametrize("fault", [Fault(flip_byte=60), Fault(cut_after=5), Fault(ignore_range=True)])
def test_a_spoilt_answer_from_the_index_is_asked_for_again(origin, tmp_path, query, fault):
    origin.add_indexed_crawl(CRAWL, PAGES)
    clean, seen = get(tmp_path / "clean", **query), set()

    def spoil_once(request):
        place = request.key, request.headers.get("Range")
        if (
            request.key.startswith("cc-index")
            and request.key != CLUSTER
            and asked(request)
            and place not in seen
        ):
            seen.add(place)
            return fault
        return None

    origin.fault_rule = spoil_once
    spoilt = get(tmp_path / "spoilt", **query)
    assert spoilt.retries and stored(spoilt) == stored(clean)


def test_a_dry_run_keeps_its_hits_and_foretells_the_run(origin, dest):
    origin.add_indexed_crawl(CRAWL)
    get(dest, domains="blog.example.org")
    origin.requests.clear()
    dry = get(dest, dry_run=True)
    assert (dry.files_selected, dry.files_adopted, dry.hosts, dry.data_version) == (21, 7, 3, None)
    assert not record_requests(origin)
    real = get(dest)
    assert (real.index_requests, real.files_adopted) == (0, 7)
    assert (real.requests, real.bytes_downloaded) == (dry.estimated_requests, dry.estimated_bytes)


@pytest.mark.parametrize(("wet_files", "advised"), [(2, True), (20, False)])
def test_whole_wet_files_are_advised_when_they_are_quicker(
    origin, dest, tmp_path, monkeypatch, wet_files, advised
):
    origin.add_indexed_crawl(CRAWL, many_sites(5), files=10)
    origin.add_crawl(CRAWL, "wet", files=wet_files, documents=0)
    get(dest, languages="eng", dry_run=True)
    monkeypatch.setenv("CC_DAGSTER_STATE_DIR", str(tmp_path))  # or its one request would wait 100 s
    dry = get(dest, languages="eng", dry_run=True, settings=origin.settings(rate=0.01))
    assert dry.estimated_seconds == 1000
    command = f"cc-dagster extract {CRAWL} wet DEST --languages eng --discard-sources"
    assert (command in (dry.advice or "")) == advised


HOSTS = ["example.org", "a.example.org", "b.a.example.org", "example-shop.org", "example.com", "saga.example"]
page = st.builds(
    lambda www, host, port, path, **rest: Page(f"https://{www}{host}{port}/{path}", "x", **rest),
    www=st.sampled_from(["", "www."]),
    host=st.sampled_from(HOSTS),
    port=st.sampled_from(["", "", ":8443"]),
    path=st.sampled_from(["", "a", "a/b", "ab", "robots.txt"]),
    languages=st.sampled_from([None, "eng", "deu,eng", "isl"]),
    mime=st.sampled_from(["text/html", "text/html", "application/pdf"]),
    status=st.sampled_from([200, 200, 200, 404]),
)


def some(*values):
    return st.lists(st.sampled_from(values), max_size=2, unique=True)


query = st.fixed_dictionaries(
    {"domains": some(*HOSTS), "tlds": some("com", "example"), "languages": some("eng", "deu", "isl")},
    optional={
        "any_language": st.booleans(),
        "mime": some("text/html", "application/pdf"),
        "status": some(200, 404),
        "per_domain": st.integers(1, 3),
        "limit": st.integers(1, 9),
    },
).filter(lambda q: q["languages"] or ((q["domains"] or q["tlds"]) and not q.get("any_language")))


def as_sql(query):
    """Written from the host columns, so that it shares no logic with our keys."""

    def either(tests):
        return f"({' OR '.join(tests) or 'true'})"

    def under(domain):
        return f"(url_host_name = '{domain}' OR url_host_name LIKE '%.{domain}')"

    labels = "string_split(content_languages, ',')" + ("" if query.get("any_language") else "[:1]")
    statuses = query.get("status") or [200]
    where = [
        either([*map(under, query["domains"]), *(f"url_host_tld = '{tld}'" for tld in query["tlds"])]),
        either(f"list_contains({labels}, '{code}')" for code in query["languages"]),
        either(f"content_mime_detected = '{name}'" for name in query.get("mime", ())),
        either(f"fetch_status = {status}" for status in statuses),
        "subset != 'robotstxt'",
    ]
    named = [f"if({under(name)}, '{name}', NULL)" for name in sorted(query["domains"], key=len, reverse=True)]
    domain = f"coalesce({', '.join([*named, 'replace(url_host_name, $$www.$$, $$$$)'])})"
    return f"""SELECT warc_filename, warc_record_offset FROM whole WHERE {" AND ".join(where)}
        QUALIFY row_number() OVER (PARTITION BY {domain} ORDER BY url_surtkey, fetch_time)
            <= {query.get("per_domain", 1000)}
        ORDER BY url_surtkey, fetch_time LIMIT {query.get("limit", 1000)}"""


@pytest.fixture(scope="module")
def shared_origin():
    with StandIn() as stand_in:
        yield stand_in


@settings(max_examples=20, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    pages=st.lists(page, min_size=25, max_size=40),
    query=query,
    crawl=st.sampled_from([CRAWL, "CC-MAIN-2018-39"]),  # which has no statistics
    prefers_table=st.booleans(),
)
@pytest.mark.slow
def test_the_hits_equal_those_of_sql_over_the_whole_table(
    shared_origin, dest, pages, query, crawl, prefers_table
):
    origin, pages = shared_origin, [*pages, Page("https://last.test/")]
    rows = origin.add_indexed_crawl(crawl, pages, block_lines=3, group_rows=5)
    shutil.rmtree(dest, ignore_errors=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cluster, "WINDOW", 200)
        if prefers_table:
            patch.setattr(finding, "plan_cdx", plan_table)
        ours = stored(get(dest, crawl, **query, settings=origin.settings()))
    with duckdb.connect() as sql:
        expected = sql.register("whole", pa.Table.from_pylist(rows)).execute(as_sql(query)).fetchall()
    assert [(row["warc_filename"], row["warc_record_offset"]) for row in ours] == sorted(expected)
