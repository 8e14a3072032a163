import dagster as dg
import pytest

from cc_dagster import InputError, Snapshot, crawl_partitions
from cc_dagster.orchestration.assets.pages import pages_spec
from cc_dagster.queries import hits
from cc_dagster.testing import Fault
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.orchestration.conftest import failure, observations, rows
from cc_dagster_tests.queries.helpers import record_requests

PAGES = dg.AssetKey(["common_crawl", "site_pages"])


@pytest.fixture
def site(origin, project):
    origin.add_indexed_crawl(CRAWL)

    def build(*others, shards=1, **query):
        return project(*others, queries={"site": {"domains": ["example.org"], **query}}, shards=shards)

    return build


def test_a_query_becomes_pages_and_documents_that_downstream_assets_get(origin, site):
    seen = []

    @dg.asset(partitions_def=crawl_partitions, ins={"pages": dg.AssetIn(PAGES)})
    def mine(pages: Snapshot):
        seen.extend(pages.locations)

    built = site(mine)
    origin.script(f"cc-index/collections/{CRAWL}/indexes/cluster.idx", Fault.slow_down())
    pages = built.materialize("site_pages", CRAWL)
    assert pages["summary"].startswith("21 pages on 3 hosts") and pages["run_summary"].endswith("1 retry")
    assert rows(pages["top_hosts"]) == [("blog.example.org", 7), ("docs.example.org", 7), ("example.org", 7)]
    assert rows(pages["retries_by_reason"]) == [("http_503", 1)]
    assert pages["query"] == pages_spec({"domains": "example.org"}).query.hash
    assert built.materialize("site_documents", CRAWL)["dagster/partition_row_count"] == 18
    assert built.run("/mine", partition=CRAWL).success
    assert seen == [f"{pages['location']}/part-00000.warc.gz"]


@pytest.mark.slow
def test_shards_divide_the_records_and_agree_with_one_step(origin, site, monkeypatch):
    monkeypatch.setattr(hits, "PAGES_IN_A_PART", 2)
    built = site(shards=2)
    sharded = built.materialize("site_pages", CRAWL)
    assert (sharded["shards"], sharded["files_downloaded"], sharded["files_skipped"]) == (2, 21, 0)
    assert sharded["requests"] == len(origin.data_requests) and len(record_requests(origin)) == 3
    documents = built.materialize("site_documents", CRAWL)
    assert (documents["sources_extracted"], documents["documents_kept"]) == (3, 18)
    assert site().materialize("site_pages", CRAWL)["data_version"] == sharded["data_version"]


def test_a_query_takes_a_file_of_urls_with_wildcards(site, tmp_path):
    (tmp_path / "urls.txt").write_text("saga.example/articles/*\nexample.net/\n")
    (tmp_path / "not.txt").write_text("saga.example/articles/1\nsaga.example/absent\n")
    built = site(domains=[], urls_from=str(tmp_path / "urls.txt"), exclude=str(tmp_path / "not.txt"))
    pages = built.materialize("site_pages", CRAWL)
    assert (pages["dagster/partition_row_count"], pages["truncated"]) == (4, 0)
    assert rows(pages["exclusions_unmatched"]) == [("saga.example/absent",)]


def test_a_crawl_without_hits_is_a_result(site):
    built = site(domains=["absent.example"])
    assert built.materialize("site_pages", CRAWL)["dagster/partition_row_count"] == 0
    assert built.materialize("site_documents", CRAWL)["dagster/partition_row_count"] == 0


def test_a_failure_names_its_pages_on_the_asset(origin, site, instance):
    origin.remove(key := f"crawl-data/{CRAWL}/segments/1800000000000.0/warc/SITES-00001.warc.gz")
    assert "or add `allow_missing` to" in failure(site().run("site_pages", partition=CRAWL))
    observed = observations(instance, PAGES)[-1]
    assert observed["failure_kind"] == "origin"
    assert [name.partition("@")[0] for name, _ in rows(observed["failures"])] == [key] * 6


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"domain": "example.org"}, "Did you mean domains"),
        ({"tlds": [False]}, "put quotes around"),
        ({"tlds": "is", "extract": False, "min_length": 5}, "min_length applies to documents"),
    ],
)
def test_a_wrong_query_is_refused_when_the_definitions_load(given, message):
    with pytest.raises(InputError, match=message):
        pages_spec(given)
