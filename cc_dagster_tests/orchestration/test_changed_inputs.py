"""A corpus is green only if it is what the definitions say now."""

import logging

import dagster as dg
import pyarrow.dataset
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from cc_dagster import CommonCrawlResource, build_definitions
from cc_dagster.testing import Page
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.orchestration.automation.conftest import NEW, Sensor
from cc_dagster_tests.orchestration.conftest import Project, failure, logged, observations

CORPUS = dg.AssetKey(["common_crawl", "web_corpus"])
HOSTS = ["a.example", "b.example", "c.example"]


@pytest.fixture
def define(origin, project):
    for crawl in (CRAWL, NEW):
        origin.add_indexed_crawl(crawl, [Page(f"https://{host}/{crawl}") for host in HOSTS], files=1)

    def build(**query):
        corpora = {"web": {"documents": "site_documents", "dedup": "none"}}
        return project(subsets=[], queries={"site": query | {"extractor": "fast"}}, corpora=corpora)

    return build


def fetch(built, *crawls):
    for crawl in crawls:
        result = built.run("site_pages", "site_documents", partition=crawl)
        assert result.success, failure(result)


def hosts(built):
    urls = pyarrow.dataset.dataset(built.materialize("web_corpus", None)["corpus"]["locations"]).to_table()
    return sorted({url.split("/")[2] for url in urls["url"].to_pylist()})


def causes(built):
    """The assets that Dagster blames for a stale corpus, after a tick of the sensor that is always on."""
    for event in Sensor(built, "discovery").tick().asset_events:
        built.instance.report_runless_asset_event(event)
    graph = built.defs.resolve_asset_graph()
    resolver = CachingStaleStatusResolver(built.instance, graph, LoadingContextForTest(built.instance))
    return {cause.asset_key.path[-1] for cause in resolver.get_stale_root_causes(CORPUS)}


def said(built):
    return observations(built.instance, CORPUS)[-1]["out_of_date"]


@pytest.mark.slow
def test_a_changed_query_makes_the_corpus_stale_and_stops_its_build(define, instance, tmp_path):
    built = define(domains=HOSTS[:2])
    fetch(built, CRAWL, NEW)
    assert hosts(built) == HOSTS[:2]
    assert causes(built) == set()

    changed = define(domains=HOSTS[:1])
    assert (causes(changed), said(changed)) == ({"site_query"}, "The query site has changed.")
    assert (causes(built), said(built)) == (set(), "No.")
    assert f"site_pages again for {CRAWL}, {NEW}, then" in failure(changed.run("web_corpus"))
    assert "web_corpus: The query site has changed" in Sensor(changed, "automation").tick().skip_message
    fetch(changed, NEW)
    changed.materialize("site_pages", CRAWL)
    assert f"Materialize site_documents again for {CRAWL}, and" in failure(changed.run("web_corpus"))
    changed.materialize("site_documents", CRAWL)
    assert hosts(changed) == HOSTS[:1]
    assert causes(changed) == set()

    moved = build_definitions(
        resource=CommonCrawlResource(destination=str(tmp_path / "other")),
        selection="all",
        subsets=[],
        queries={"site": {"domains": HOSTS[:1], "extractor": "fast"}},
        corpora={"web": {"documents": "site_documents", "dedup": "none"}},
    )
    moved = Project(instance, moved)
    assert "documents lie elsewhere" in failure(moved.run("web_corpus"))
    assert causes(moved) == {"web_corpus_inputs"} and "The destination is now" in said(moved)


@pytest.mark.slow
def test_gained_exclusions_are_applied_and_lost_ones_are_not_overlooked(define, tmp_path):
    takedowns = tmp_path / "takedowns.txt"
    takedowns.write_text("c.example\n")
    built = define(domains=HOSTS, exclude=str(takedowns))
    fetch(built, CRAWL)
    assert hosts(built) == HOSTS[:2]
    takedowns.write_text(f"https://b.example/{CRAWL}\nc.example\n")
    assert causes(built) == {"site_query"}
    assert hosts(built) == HOSTS[:1]
    assert causes(built) == set()
    takedowns.write_text("b.example\n")
    assert f"site_pages again for {CRAWL}" in failure(built.run("web_corpus"))
    takedowns.unlink()
    assert causes(built) == {"site_query"} and "takedowns.txt" in failure(built.run("web_corpus"))


@pytest.mark.parametrize("field", ["domains_from", "urls_from", "exclude"])
def test_what_a_list_holds_is_part_of_the_code_version(dest, tmp_path, field):
    path = tmp_path / "list.txt"

    def version():
        resource = CommonCrawlResource(destination=str(dest))
        queries = {"site": {"tlds": "is", field: path}}
        defs = build_definitions(resource=resource, selection="all", subsets=[], queries=queries)
        return defs.resolve_asset_graph().get(dg.AssetKey(["common_crawl", "site_pages"])).code_version

    absent = version()
    path.write_text("https://a.example/")
    first = version()
    path.write_text("https://b.example/")
    assert len({absent, first, version()}) == 3 and version() == version()


def test_a_mistyped_domain_is_named_by_each_asset(define, instance):
    built = define(domains=["exmaple.org"])
    words = f"The query matched no page in {CRAWL}. Domains without a page: exmaple.org."
    assert built.materialize("site_pages", CRAWL)["summary"].startswith(words)
    assert built.materialize("site_documents", CRAWL)["summary"].startswith(words)
    assert words in failure(built.run("web_corpus"))

    result = define(domains=["www.a.example", "exmaple.org"]).run("site_pages", partition=CRAWL)
    assert logged(instance, result, logging.WARNING) == [f"Domains without a page in {CRAWL}: exmaple.org."]
