"""A corpus is green only if it is what the definitions say now."""

import logging

import dagster as dg
import pyarrow.dataset
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from cc_dagster import CommonCrawlResource, build_definitions, takedown
from cc_dagster.documents.extractors import names
from cc_dagster.testing import Page, make_wet
from cc_dagster_tests.helpers import CRAWL
from cc_dagster_tests.orchestration.automation.conftest import NEW, Sensor
from cc_dagster_tests.orchestration.conftest import (
    DOCUMENTS,
    Project,
    checks_in_the_lineage,
    failure,
    launchpad,
    logged,
    observations,
    shown,
    values,
)

CORPUS = dg.AssetKey(["common_crawl", "web_corpus"])
HOSTS = ["a.example", "b.example", "c.example"]


@pytest.fixture
def define(origin, project):
    for crawl in (CRAWL, NEW):
        origin.add_indexed_crawl(crawl, [Page(f"https://{host}/{crawl}") for host in HOSTS], files=1)

    def build(corpus=None, **query):
        corpora = {"web": {"documents": "site_documents", "dedup": "none", **(corpus or {})}}
        return project(subsets=[], queries={"site": {"extractor": "fast"} | query}, corpora=corpora)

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


def said(built, key=CORPUS):
    return observations(built.instance, key)[-1]["out_of_date"]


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


def staleness_of(built, name):
    """What the check in the lineage says of stale partitions, or None if it passes."""
    evaluation = checks_in_the_lineage(built, dg.AssetKey(["common_crawl", name]))["partitions_are_current"]
    return None if evaluation.passed else values(evaluation)["summary"]


@pytest.mark.slow
def test_other_options_of_a_query_stop_the_corpus_and_a_newer_extractor_does_not(define, monkeypatch):
    built = define(domains=HOSTS)
    fetch(built, CRAWL, NEW)
    assert hosts(built) == HOSTS and staleness_of(built, "site_documents") is None

    for change, reason in [
        ({"min_length": 5}, "`min_length` is now 5, and was 0."),
        ({"extractor": "main"}, "`extractor` is now main, and was fast."),
    ]:
        changed = define(domains=HOSTS, **change)
        assert causes(changed) == {"web_corpus_inputs"} and reason in said(changed)
        assert staleness_of(changed, "site_documents").endswith(f"{CRAWL}, {NEW}: {reason}")
        assert f"{reason} Materialize site_documents again for {CRAWL}, {NEW}." in failure(
            changed.run("web_corpus")
        )
    assert causes(built) == set() and staleness_of(built, "site_documents") is None

    built.materialize("site_documents", NEW, config=launchpad("site_documents", min_length=5))
    assert (
        f"{NEW}: Its options were set in the launchpad."
        in shown(built.materialize("web_corpus", None)["warnings"])[0]
    )

    built.materialize("site_documents", NEW)
    monkeypatch.setitem(names.CURRENT, "fast", "fast/99")
    newer = define(domains=HOSTS)
    assert (
        "The extractor has a newer version, fast/99"
        in shown(newer.materialize("web_corpus", None)["warnings"])[0]
    )
    monkeypatch.setitem(names.CURRENT, "fast", "fast/0")
    assert "The extractor has an older version" in failure(define(domains=HOSTS).run("web_corpus"))


@pytest.fixture
def publishers(origin):
    """One WET file with a page of each host."""
    (key,) = origin.add_crawl(CRAWL, files=1)
    origin.put(key, make_wet(key, [{"url": f"https://{host}/", "text": f"On {host}."} for host in HOSTS]))


def test_a_removed_publisher_or_a_lost_exclusion_stops_the_corpus(publishers, project, tmp_path):
    (listed := tmp_path / "publishers.txt").write_text("\n".join([*HOSTS, "exmaple.org"]))
    (excluded := tmp_path / "not.txt").write_text("c.example\n")

    def reload():
        return project(domains_from=listed, exclude=excluded, corpora={"web": {"dedup": "none"}})

    built = reload()
    assert f"the domains in `{listed}`" in built.defs.resolve_asset_graph().get(DOCUMENTS).description
    built.materialize("wet", CRAWL)
    warnings = shown(built.materialize("documents", CRAWL)["warnings"])
    assert warnings == [f"Domains without a page in {CRAWL}: c.example, exmaple.org."]
    assert hosts(built) == HOSTS[:2]

    excluded.write_text("")
    assert "`exclude` has lost lines." in failure(reload().run("web_corpus"))
    excluded.write_text("c.example\na.example\n")
    assert hosts(reload()) == HOSTS[1:2]

    excluded.write_text("c.example\n")
    listed.write_text("a.example\nc.example\nexmaple.org")
    changed = reload()
    assert causes(changed) == {"web_corpus_inputs"}
    assert said(changed, DOCUMENTS) == "The domains have lost b.example."
    assert f"lost b.example. Materialize documents again for {CRAWL}." in failure(changed.run("web_corpus"))
    changed.materialize("documents", CRAWL)
    assert staleness_of(changed, "documents") is None
    assert hosts(changed) == HOSTS[:1] and causes(changed) == set()


def test_no_new_preview_shows_a_page_that_a_corpus_excludes(publishers, project, tmp_path):
    (excluded := tmp_path / "not.txt").write_text("https://a.example/\n")
    table = {"rows": "matches", "subset": "wet", "grep": "On"}
    built = project(corpora={"web": {"exclude": excluded}}, tables={"on": table})
    built.materialize("wet", CRAWL)
    for name in ("documents", "on_table"):
        preview = built.materialize(name, CRAWL)["preview"]
        assert [entry.split()[0] for entry in shown(preview)] == ["https://b.example/", "https://c.example/"]
    excluded.unlink()
    found = built.materialize("documents", CRAWL)
    assert "preview" not in found and shown(found["warnings"])[0].startswith("There is no preview")


@pytest.mark.slow
def test_a_takedown_makes_the_corpus_stale_and_is_mended_without_a_download(origin, define, dest):
    built = define(domains=HOSTS)
    fetch(built, CRAWL, NEW)
    assert hosts(built) == HOSTS
    takedown(dest, [f"https://b.example/{CRAWL}"])
    asked = len(origin.data_requests)
    assert causes(built) == {"web_corpus_inputs"} and "takedowns have changed" in said(built)
    assert staleness_of(built, "site_documents").endswith(f". {CRAWL}: A takedown has taken pages out of it.")

    corpus = built.materialize("web_corpus", None)
    assert corpus["documents_kept"] == 5
    built.materialize("site_pages", CRAWL)
    mended = built.materialize("site_documents", CRAWL)
    assert mended["documents_kept"] == 2 and len(shown(mended["preview"])) == 2
    assert f"b.example/{CRAWL}" not in corpus["preview"] + mended["preview"]
    assert staleness_of(built, "site_documents") is None
    assert built.materialize("web_corpus", None)["data_version"] == corpus["data_version"]
    assert causes(built) == set() and len(origin.data_requests) == asked


@pytest.mark.slow
def test_unchecked_hosts_and_an_empty_split_warn_on_the_page_and_in_the_lineage(origin, define):
    pages = [Page(f"https://{host}/") for host in HOSTS]
    ban = Page("https://a.example/robots.txt", "User-agent: GPTBot\nDisallow: /", mime="text/plain")
    origin.add_indexed_crawl(CRAWL, [*pages, ban], files=1)
    built = define({"opt_outs": CRAWL, "validation": "0.01%"}, domains=HOSTS)
    fetch(built, CRAWL)
    found = built.materialize("web_corpus", None)
    warnings = " ".join(shown(found["warnings"]))
    assert "2 documents on 2 hosts unchecked" in warnings and "split validation" in warnings
    assert "`opt_outs`" in warnings and "--" not in warnings
    assert shown(found["dropped_preview"]) == ["opted_out: robots.txt: GPTBot https://a.example/"]
    assert found["chart"].startswith("![Kept and dropped]")  # though the build has downloaded records
    checks = checks_in_the_lineage(built, CORPUS)
    assert {name: (one.passed, one.severity.value) for name, one in checks.items()} == {
        "opt_outs_are_checked": (False, "WARN"),
        "splits_have_documents": (False, "WARN"),
    }

    allowed = [
        Page(f"https://{host}/robots.txt", "User-agent: *\nAllow: /", mime="text/plain") for host in HOSTS
    ]
    origin.add_indexed_crawl("CC-MAIN-2024-10", allowed, files=1)
    sound = define({"opt_outs": "CC-MAIN-2024-10", "validation": "50%"}, domains=HOSTS)
    assert "warnings" not in sound.materialize("web_corpus", None)
    assert all(one.passed for one in checks_in_the_lineage(sound, CORPUS).values())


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
    assert words in shown(built.materialize("site_pages", CRAWL)["warnings"])
    assert shown(built.materialize("site_documents", CRAWL)["warnings"]) == [words]
    assert words in failure(built.run("web_corpus"))

    result = define(domains=["www.a.example", "exmaple.org"]).run("site_pages", partition=CRAWL)
    assert logged(instance, result, logging.WARNING) == [f"Domains without a page in {CRAWL}: exmaple.org."]
